"""These tests check importances, partial dependence and learning curves on known models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline
from pyspark.ml import regression as mllib
from pyspark.ml.feature import VectorAssembler
from scipy import sparse

from sparkml_course.classification import DecisionTreeClassifier
from sparkml_course.evaluation import RegressionEvaluator
from sparkml_course.inspection import learning_curve, partial_dependence, permutation_importance
from sparkml_course.regression import LinearRegression
from sparkml_course.tuning import CrossValidator
from tests.support import frame, problem

pytestmark = pytest.mark.usefixtures("leaves_nothing_behind")
MSE = RegressionEvaluator(metricName="mse")


@pytest.fixture(scope="module")
def data(spark):
    """Sorted by `u`, so that no shuffle within a partition would tell its importance."""
    rng = np.random.default_rng(0)
    u = np.sort(rng.normal(size=4000))
    (v, junk) = rng.normal(size=(2, 4000))
    kind = np.arange(4000) % 2
    y = 3 * u + v + 4 * kind
    return frame(
        spark,
        np.c_[u, v, junk],
        y,
        partitions=4,
        u=u,
        v=v,
        junk=junk,
        kind=kind.astype(str),
        n=kind,
    )


def test_importances_are_twice_each_columns_variance_in_the_prediction(data):
    model = LinearRegression(featureCols=["kind", "features"], execution="jobs").fit(data)
    table = permutation_importance(model, data, MSE)
    assert list(table.index) == ["features_0", "kind", "features_1", "features_2"]
    assert_allclose(table["importance"], [18, 8, 2, 0], rtol=0.06, atol=1e-6)
    assembler = VectorAssembler(inputCols=["u", "n", "v"], outputCol="joined")
    piped = Pipeline(stages=[assembler, mllib.LinearRegression(featuresCol="joined")]).fit(data)
    table = permutation_importance(piped, data, MSE, repeats=1)
    assert_allclose(table["importance"][["u", "n", "v"]], [18, 8, 2], rtol=0.1)


def test_importances_of_sparse_rows(spark):
    x = sparse.random_array((3000, 8), density=0.1, rng=0, format="csr")
    data = frame(spark, x, 5 * x.toarray()[:, 2])
    table = permutation_importance(
        LinearRegression().fit(data), data, MSE, ["features_1", "features_2"]
    )
    assert_allclose(table["importance"], [50 * x.toarray()[:, 2].var(), 0], rtol=0.15, atol=1e-9)


def test_partial_dependence_is_a_linear_models_line(data):
    model = CrossValidator(estimator=LinearRegression(featureCols=["kind", "features"])).fit(data)
    table = partial_dependence(model, data, ["features_0", "kind"], numValues=3)[
        "prediction"
    ].unstack()
    assert_allclose(table.index, [-1.645, 0, 1.645], atol=0.1)
    assert_allclose(table["1"] - table["0"], 4)
    assert_allclose(np.diff(table["0"]) / np.diff(table.index), 3)


def test_partial_dependence_takes_missing_values_as_pandas_gives_them(spark):
    rows = spark.sql(
        "SELECT IF(id % 2 = 0, 'a', NULL) k, IF(id % 3 = 0, 1, NULL) n, "
        "nvl2(k, 0d, 10d) + nvl2(n, 0d, 1d) label FROM range(60)"
    )
    model = LinearRegression(featureCols=["k", "n"]).fit(rows)
    table = partial_dependence(model, rows, ["k", "n"], {"k": ["a", np.nan], "n": [1, None]})
    assert_allclose(table["prediction"], [0, 1, 10, 11], atol=1e-6)


def test_partial_dependence_gives_each_class(data):
    data = data.selectExpr("n", "v", "IF(n = 1, 'odd', 'even') AS label")
    table = partial_dependence(
        DecisionTreeClassifier(featureCols=["n", "v"]).fit(data), data, "n", maxRows=500
    )
    assert table.to_dict() == {"even": {0: 1.0, 1: 0.0}, "odd": {0: 0.0, 1: 1.0}}


def test_training_and_held_out_curves_converge_for_our_estimator_and_mllibs(spark):
    data = frame(spark, *problem(600, width=20, classes=0))
    ours, theirs = (
        learning_curve(estimator, data, [0.15, 1.0], numFolds=2)
        for estimator in (LinearRegression(execution="jobs"), mllib.LinearRegression())
    )
    assert_allclose(ours, theirs, rtol=1e-6)
    assert ours["rows"][1.0] == 300
    assert (
        ours["training"][0.15]
        < ours["training"][1.0]
        < ours["heldOut"][1.0]
        < ours["heldOut"][0.15]
    )
