"""Inputs that no stage can use get one quick error that names the cause."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline
from pyspark.sql import functions as F

from sparkml_course import feature, inspection, plot
from sparkml_course.classification import (
    GBTClassifier,
    NaiveBayes,
    QuadraticDiscriminantAnalysis,
)
from sparkml_course.errors import InputError
from sparkml_course.evaluation import ClassificationEvaluator, RegressionEvaluator
from sparkml_course.regression import RidgeRegression
from sparkml_course.tuning import CrossValidator, TrainValidationSplit
from sparkml_course.workflow.command import main
from tests.conformance.test_conformance import CLASSIFIERS, ESTIMATORS
from tests.support import counting_jobs, frame, problem

TABLE = pd.DataFrame({"features": [[1.0], [2.0]], "label": [0.0, 1.0]})
NOT_SPARK = r"must be a Spark DataFrame, not pandas\.DataFrame.*createDataFrame"


@pytest.mark.parametrize(
    "stage_type", [*ESTIMATORS, feature.Nystroem, feature.RandomFourierFeatures]
)
def test_a_pandas_table_cannot_be_fitted(stage_type):
    with pytest.raises(InputError, match=NOT_SPARK):
        stage_type().fit(TABLE)


def test_nothing_else_takes_a_pandas_table(spark):
    data = frame(spark, *problem(60, 2))
    bayes, boosted = NaiveBayes().fit(data), GBTClassifier(maxIter=1).fit(data)
    validator = TrainValidationSplit(estimator=NaiveBayes())
    for call in (
        Pipeline(stages=[NaiveBayes()]).fit,
        lambda rows: NaiveBayes().fitMultiple(rows, [{}]),
        RidgeRegression().fitPath,
        bayes.transform,
        bayes.evaluate,
        bayes.update,
        boosted.evaluateEachIteration,
        CrossValidator(estimator=NaiveBayes()).fit,
        validator.assignFolds,
        validator.fit(data).transform,
        ClassificationEvaluator().evaluate,
        ClassificationEvaluator().report,
        RegressionEvaluator().evaluate,
        RegressionEvaluator().metrics,
        feature.PolynomialFeatures().transform,
        feature.WordHasher().transform,
        feature.LagFeatures().transform,
        feature.RandomFourierFeatures().fit(data).transform,
        lambda rows: inspection.permutation_importance(bayes, rows),
        lambda rows: inspection.partial_dependence(bayes, rows, "features_0"),
        lambda rows: inspection.learning_curve(NaiveBayes(), rows),
        lambda rows: plot.decision_regions(bayes, rows),
        plot.predicted_against_true,
    ):
        with pytest.raises(InputError, match=NOT_SPARK):
            call(TABLE)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (np.ones((2, 2)), "not numpy.ndarray"),
        (pa.table({"label": [1]}), "not pyarrow.Table"),
        ([(1, 2)], "not list"),
        (None, "not NoneType"),
        ("rows.csv", "not str. Read a file"),
    ],
)
def test_what_is_given_instead_of_a_dataframe_is_named(dataset, message):
    with pytest.raises(InputError, match=message):
        NaiveBayes().fit(dataset)


def labelled(spark, rows, classes):
    features = F.array(F.col("id") % classes + F.sin("id") / 100, F.cos("id"))
    return spark.range(rows, numPartitions=2).select(
        features.alias("features"), (F.col("id") % classes).alias("label")
    )


@pytest.mark.parametrize("stage_type", CLASSIFIERS)
def test_a_label_that_looks_like_an_id_is_refused_after_one_pass(spark, stage_type):
    data = labelled(spark, 9000, 9000)
    with (
        counting_jobs(spark) as jobs,
        pytest.raises(InputError, match="'label' looks like an id: it has 9,000 distinct values"),
    ):
        stage_type(execution="jobs").fit(data)
    assert len(jobs) <= 3


def test_no_statistics_are_gathered_for_the_classes_of_an_id(spark):
    wide = F.transform(F.sequence(F.lit(1), F.lit(400)), lambda i: F.sin(i * F.col("label")))
    data = labelled(spark, 2000, 1900).withColumn("features", wide)
    with pytest.raises(InputError, match="looks like an id"):  # not that they are too large
        QuadraticDiscriminantAnalysis().fit(data)


def test_validators_and_jobs_refuse_an_id_too(spark, tmp_path, capsys):
    with pytest.raises(InputError, match="looks like an id"):
        CrossValidator(estimator=NaiveBayes()).fit(labelled(spark, 500, 500))
    table = pd.DataFrame({"x": np.sin(range(500)), "name": [f"row{i}" for i in range(500)]})
    table.to_csv(tmp_path / "rows.csv", index=False)
    line = f"compare --input {tmp_path}/rows.csv --label name --output {tmp_path}/out"
    assert main(line.split()) == 2
    assert "'name' looks like an id" in capsys.readouterr().err


def test_many_classes_of_a_few_rows_are_fitted_validated_and_updated(spark):
    data = labelled(spark, 900, 300)  # no partition has two rows of most classes
    model = NaiveBayes(modelType="gaussian", execution="jobs").fit(data.repartition(8))
    assert (model.numClasses, model.predict([17.0, np.cos(17)])) == (300, 17)
    assert CrossValidator(estimator=NaiveBayes(), numFolds=2).fit(data).bestModel.numClasses == 300
    assert model.update(labelled(spark, 300, 300)).fitReport.rows == 1200
