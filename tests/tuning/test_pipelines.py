"""Pipelines under validation: their lags, and grids that replace their stages."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline
from pyspark.ml.feature import ElementwiseProduct, SQLTransformer, VectorAssembler
from pyspark.ml.linalg import Vectors

from sparkml_course import regression as R
from sparkml_course.errors import InputError
from sparkml_course.feature import LagFeatures
from sparkml_course.inspection import learning_curve, partial_dependence, permutation_importance
from sparkml_course.tuning import CrossValidator, CrossValidatorModel, TrainValidationSplit
from sparkml_course.tuning.grids import stage_groups
from tests.support import frame

pytestmark = pytest.mark.usefixtures("leaves_nothing_behind")
LAGS = LagFeatures(timeCol="week", inputCols=["label"], seriesCols=["shop"], step=1, numLags=2)
RIDGE = R.RidgeRegression(featureCols=["lags"], idCol="row")
LAGGED = Pipeline(stages=[LAGS, RIDGE])


@pytest.fixture(scope="module")
def sales(spark):
    """Each shop has a level of its own, which only its past tells."""
    rng = np.random.default_rng(0)
    shop, week = np.divmod(np.arange(30 * 24), 24)
    label = 30 * rng.normal(size=30)[shop] + rng.normal(size=len(shop))
    table = pa.table({"row": np.arange(len(shop)), "shop": shop, "week": week, "label": label})
    return spark.createDataFrame(table).coalesce(2)


@pytest.mark.parametrize(
    ("validator", "estimator"),
    [
        (CrossValidator(numFolds=2), LAGGED),
        (TrainValidationSplit(), Pipeline(stages=[Pipeline(stages=[LAGS]), RIDGE])),
        (TrainValidationSplit(), R.VotingRegressor(estimators=[LAGGED])),
    ],
    ids=["folds", "nested", "member"],
)
def test_a_held_out_period_keeps_its_past(sales, validator, estimator):
    validator = validator.copy().setTimeCol("week")
    beforehand = validator.setEstimator(RIDGE).fit(LAGS.transform(sales))
    within = validator.setEstimator(estimator).fit(sales)
    assert_allclose(within.results["rmse"], beforehand.results["rmse"])
    assert within.results["rmse"][0] < 2


def test_a_window_in_sql_keeps_its_past_too(sales):
    past = "lag(label) OVER (PARTITION BY shop ORDER BY week) AS lags"

    def error(selected):
        stage = SQLTransformer(statement=f"SELECT {selected}, {past} FROM __THIS__")
        validator = TrainValidationSplit(estimator=Pipeline(stages=[stage, RIDGE]), timeCol="week")
        return validator.fit(sales).validationMetrics[0]

    assert error("*") < 2
    with pytest.raises(InputError, match="SQLTransformer drops columns"):
        error("row, week, label")


def test_training_rows_see_no_held_out_value(sales):
    """The model of the first weeks is the same whatever comes later, though it learns leads."""
    labels = SQLTransformer(
        statement="SELECT *, leads[0] AS next FROM __THIS__ WHERE NOT isnan(leads[0])"
    )
    stages = [LAGS.copy().setNumLeads(1), labels, RIDGE.copy().setLabelCol("next")]
    validator = TrainValidationSplit(
        estimator=Pipeline(stages=stages), timeCol="week", collectSubModels=True
    )
    (model,) = validator.fit(sales).subModels
    alone = Pipeline(stages=stages).fit(sales.where("week < 18"))
    assert_allclose(model.stages[-1].coefficients, alone.stages[-1].coefficients)


def test_a_share_or_a_bag_of_the_rows_keeps_its_lags(sales):
    options = {"fractions": [0.3], "timeCol": "week", "numFolds": 2}
    beforehand = LAGS.transform(sales)
    assert_allclose(
        learning_curve(LAGGED, sales, **options), learning_curve(RIDGE, beforehand, **options)
    )
    bagging = R.BaggingRegressor(numEstimators=1, idCol="row")
    within, expected = (
        bagging.setEstimator(member).fit(rows).models[0]
        for member, rows in ((LAGGED, sales), (RIDGE, beforehand))
    )
    assert_allclose(within.stages[-1].coefficients, expected.coefficients)


def test_inspection_leaves_no_missing_values_in_the_lags(sales):
    sales = sales.selectExpr("*", "label AS sold")
    model = Pipeline(stages=[LAGS.copy().setInputCols(["sold"]), RIDGE]).fit(sales)
    whole, limited = (
        permutation_importance(model, sales, repeats=1, maxRows=rows) for rows in (None, 50)
    )
    assert_allclose(limited, whole)
    with pytest.raises(InputError, match="makes lags"):
        partial_dependence(model, sales, "sold")


@pytest.fixture(scope="module")
def data(spark):
    u, v, noise = np.random.default_rng(0).normal(size=(3, 200))
    return frame(spark, u[:, None], 3 * u + noise, u=u, v=v).drop("features")


@pytest.mark.parametrize(
    "options",
    [{"numFolds": 2}, {"selection": "aic"}, {"leaveOneOut": True}],
    ids=["folds", "aic", "leaveOneOut"],
)
def test_each_list_of_stages_in_a_grid_gets_its_own_score(data, options, tmp_path):
    assembler, ridge = VectorAssembler(outputCol="features"), R.RidgeRegression()
    lists = [
        [assembler.copy({assembler.inputCols: [name]}), ridge.copy({ridge.regParam: strength})]
        for name, strength in (("v", 0.01), ("u", 5.0), ("u", 0.01))
    ]
    inner = Pipeline(stages=[])
    validator = CrossValidator(
        estimator=Pipeline(stages=[inner]) if "selection" in options else inner,
        estimatorParamMaps=[{inner.stages: stages} for stages in lists],
        **options,
    )
    model = validator.fit(data)
    alone = [
        CrossValidator(estimator=Pipeline(stages=stages), **options).fit(data) for stages in lists
    ]
    assert_allclose(model.avgMetrics, [m.avgMetrics[0] for m in alone])
    assert len(set(model.avgMetrics)) == 3
    assert model.bestIndex == 2
    if "numFolds" in options:
        model.save(str(tmp_path / "model"))
        assert CrossValidatorModel.load(str(tmp_path / "model")).bestIndex == 2


def test_only_settings_that_leave_the_earlier_stages_alike_share_them(spark):
    scaler, ridge = ElementwiseProduct(), R.RidgeRegression()
    one, other = (Vectors.dense(np.r_[np.ones(2000), value, np.ones(2000)]) for value in (1, 2))
    grid = [{scaler.scalingVec: v, ridge.regParam: r} for r in (0.1, 1.0) for v in (one, other)]
    groups = stage_groups(Pipeline(stages=[scaler, ridge]), grid)
    assert [group.indices for group in groups] == [[0, 2], [1, 3]]


def test_a_pipeline_without_stages_is_named(data):
    with pytest.raises(InputError, match="has no stages"):
        CrossValidator(estimator=Pipeline(stages=[])).fit(data)
