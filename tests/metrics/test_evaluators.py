"""The evaluators agree with scikit-learn and MLlib, and name the rows that they cannot use."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import classification as mllib
from pyspark.ml import evaluation as mllib_evaluation
from pyspark.sql import functions as F
from sklearn import calibration, metrics

from sparkml_course import evaluation
from sparkml_course.classification import DecisionTreeClassifier, LinearSVC, LogisticRegression
from sparkml_course.data.columns.raw import Categorical
from sparkml_course.errors import InputError
from sparkml_course.evaluation import ClassificationEvaluator, RegressionEvaluator
from sparkml_course.metrics.classification import ClassificationMetric
from sparkml_course.metrics.predictions import PredictionBatch
from sparkml_course.regression import RidgeRegression
from tests.support import assert_example_runs, column_of, counting_jobs, frame, problem

W = np.random.default_rng(1).integers(4, size=400) * 0.7


@pytest.mark.parametrize("kind", [ClassificationEvaluator, RegressionEvaluator])
def test_the_docstring_example_runs(spark, kind):
    assert_example_runs(spark, kind)


@pytest.mark.parametrize(
    ("labels", "kind"),
    [(["no", "yes"], LogisticRegression), ([False, True], DecisionTreeClassifier)],
)
def test_two_classes_agree_with_scikit_learn_in_one_job(spark, tmp_path, labels, kind):
    x, y = problem()
    data = frame(spark, x, np.array(labels)[y.astype(int)], partitions=3, w=W)
    kind().fit(data).transform(data).write.parquet(str(tmp_path / "scored"))
    scored = spark.read.parquet(str(tmp_path / "scored"))
    p = column_of(scored, "probability")[:, 1]
    with counting_jobs(spark) as jobs:
        report = ClassificationEvaluator(weightCol="w", costMatrix=[[0, 1], [5, 0]]).report(scored)
    assert (len(jobs), report.rows, report.positiveLabel) == (1, 400, labels[1])
    by_score = {
        "areaUnderROC": metrics.roc_auc_score,
        "averagePrecision": metrics.average_precision_score,
        "brierScore": metrics.brier_score_loss,
        "logLoss": metrics.log_loss,
    }
    by_class = {
        "accuracy": metrics.accuracy_score,
        "balancedAccuracy": metrics.balanced_accuracy_score,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
        "fMeasure": metrics.f1_score,
    }
    for table, output in (by_score, p), (by_class, p > 0.5):
        for name, metric in table.items():
            assert report.metrics[name] == pytest.approx(metric(y, output, sample_weight=W)), name
    confusion = metrics.confusion_matrix(y, p > 0.5, sample_weight=W)
    assert_allclose(report.confusionMatrix, confusion)
    assert report.metrics["bayesRisk"] == pytest.approx(
        (confusion[0, 1] + 5 * confusion[1, 0]) / W.sum()
    )
    assert_allclose(
        report.roc.T, metrics.roc_curve(y, p, sample_weight=W, drop_intermediate=False)[:2]
    )
    precision, recall, _ = metrics.precision_recall_curve(y, p, sample_weight=W)
    assert_allclose(report.pr.T, [recall[-2::-1], precision[-2::-1]])
    bins = ClassificationEvaluator().report(scored).calibration
    assert_allclose(
        bins[["observed", "probability"]].T,
        calibration.calibration_curve(y, p, n_bins=10, strategy="uniform"),
    )


def test_three_classes_and_a_label_that_training_lacked(spark):
    x, y = problem(classes=3)
    y = np.array([2.0, 5.0, 1e6])[y.astype(int)]
    scored = LogisticRegression().fit(frame(spark, x, y)).transform(frame(spark, x, y, w=W)).cache()
    p, predicted = column_of(scored, "probability"), column_of(scored)
    actual = ClassificationEvaluator(weightCol="w").metrics(scored)
    assert actual["logLoss"] == pytest.approx(metrics.log_loss(y, p, sample_weight=W))
    assert actual["brierScore"] == pytest.approx(metrics.brier_score_loss(y, p, sample_weight=W))
    for name, average in ("f1", "weighted"), ("fMeasure", "macro"):
        assert actual[name] == pytest.approx(
            metrics.f1_score(y, predicted, average=average, sample_weight=W)
        )
    area = ClassificationEvaluator(metricName="areaUnderROC")
    with pytest.raises(InputError, match="two classes or a positiveLabel"):
        area.evaluate(scored)
    assert area.setPositiveLabel(5).evaluate(scored) == pytest.approx(
        metrics.roc_auc_score(y == 5, p[:, 1])
    )
    unseen = ClassificationEvaluator().report(scored.withColumn("label", F.lit(7)))
    assert (unseen.metrics["accuracy"], list(unseen.byClass.index)) == (0, [2, 5, 1e6, 7])
    assert unseen.metrics["logLoss"] == pytest.approx(-np.log(1e-15))
    scored.unpersist()


def test_mllibs_models_and_its_areas(spark):
    data = frame(spark, *problem(), w=W + 1)
    for model in mllib.LogisticRegression().fit(data), LinearSVC(regParam=0.1).fit(data):
        for name in "areaUnderROC", "areaUnderPR":
            ours = ClassificationEvaluator(metricName=name, weightCol="w")
            theirs = evaluation.BinaryClassificationEvaluator(
                metricName=name, weightCol="w", numBins=0
            )
            assert ours.evaluate(model.transform(data)) == pytest.approx(
                theirs.evaluate(model.transform(data))
            )
    with pytest.raises(InputError, match="needs probabilities"):
        ClassificationEvaluator(metricName="logLoss").evaluate(model.transform(data))


@pytest.mark.parametrize(
    "warp", [np.positive, lambda s: s**9, lambda s: 1e6 + s, lambda s: s / 1e12]
)
def test_the_area_of_more_scores_than_bins_is_within_a_hundred_thousandth(warp):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200_000)
    score, labels = warp(rng.normal(size=len(y)) + y), Categorical(y, pa.array([0.0, 1.0]))
    metric = ClassificationMetric((0.0, 1.0), "areaUnderROC")
    totals = metric.totals([PredictionBatch(labels, np.ones(len(y)), labels, np.c_[-score, score])])
    assert not totals.scores.is_exact
    assert metric.value(totals) == pytest.approx(metrics.roc_auc_score(y, score), abs=1e-5)


def test_numbers_agree_with_scikit_learn_and_mllib(spark):
    x, y = problem(classes=0)
    data = frame(spark, x, y + 1e6, w=W)
    scored = RidgeRegression().fit(data).transform(data)
    actual, pair = RegressionEvaluator(weightCol="w").metrics(scored), (y + 1e6, column_of(scored))
    for name, metric in [
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ]:
        assert actual[name] == pytest.approx(metric(*pair, sample_weight=W))
    near = scored.select(*((F.col(name) - 1e6).alias(name) for name in ("label", "prediction")))
    for params in {"metricName": "var"}, {"metricName": "r2", "throughOrigin": True}:
        theirs = mllib_evaluation.RegressionEvaluator(**params)
        assert RegressionEvaluator(**params).evaluate(near) == pytest.approx(theirs.evaluate(near))


@pytest.mark.parametrize("kind", [ClassificationEvaluator, RegressionEvaluator])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(None, 1.0, 1.0)], "label is null"),
        ([(1.0, 1.0, -1.0)], "weight is negative"),
        ([], "no rows"),
    ],
)
def test_bad_rows_are_named(spark, kind, rows, message):
    with pytest.raises(InputError, match=message):
        kind(weightCol="w").evaluate(
            spark.createDataFrame(rows, "label double, prediction double, w double")
        )
