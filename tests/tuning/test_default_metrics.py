"""Without an evaluator, a regressor is scored by the metric that matches its loss."""

import numpy as np
import pytest
from pyspark.ml import Pipeline
from pyspark.ml import regression as mllib
from pyspark.ml.feature import StandardScaler
from scipy import special
from sklearn import metrics

from sparkml_course import classification as C
from sparkml_course import regression as R
from sparkml_course.errors import InputError
from sparkml_course.evaluation import RegressionEvaluator
from sparkml_course.metrics.predictions import PredictionBatch
from sparkml_course.tuning import CrossValidator, TrainValidationSplit, TrainValidationSplitModel
from tests.support import frame

QUANTILE = R.GBTRegressor(lossType="quantile", quantile=0.95)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        (
            {"metricName": "pinballLoss", "quantile": 0.9},
            lambda y, p, w: metrics.mean_pinball_loss(y, p, sample_weight=w, alpha=0.9),
        ),
        (
            {"metricName": "poissonDeviance"},
            lambda y, p, w: metrics.mean_poisson_deviance(y, p, sample_weight=w),
        ),
        (
            {"metricName": "huberLoss", "epsilon": 0.7},
            lambda y, p, w: np.average(special.huber(0.7, y - p), weights=w),
        ),
        (
            {"metricName": "logCoshLoss"},
            lambda y, p, w: np.average(np.log(np.cosh(y - p)), weights=w),
        ),
        (
            {"metricName": "epsilonInsensitiveLoss", "epsilon": 0.7},
            lambda y, p, w: np.average((abs(y - p) - 0.7).clip(0), weights=w),
        ),
    ],
)
def test_losses_as_metrics(params, expected):
    rng = np.random.default_rng(0)
    y, (p, w) = 1.0 * rng.poisson(2, 100), rng.lognormal(size=(2, 100))
    metric = RegressionEvaluator(**params)._make_metric()
    halves = (PredictionBatch(y[h, None], w[h], p[h, None]) for h in (slice(30), slice(30, None)))
    first, second = (metric.totals([half]) for half in halves)
    assert metric.value(first + second) == pytest.approx(expected(y, p, w))


def test_poisson_deviance_refuses_negative_predictions():
    metric = RegressionEvaluator(metricName="poissonDeviance")._make_metric()
    with pytest.raises(InputError, match="predictions above zero"):
        metric.totals([PredictionBatch(np.ones((1, 1)), np.ones(1), -np.ones((1, 1)))])


def default_of(estimator, grid=None):
    evaluator = CrossValidator(estimator=estimator, estimatorParamMaps=grid)._plan().evaluator
    given = (name for name in ("quantile", "epsilon") if evaluator.hasParam(name))
    return [evaluator.getMetricName(), *map(evaluator.getOrDefault, filter(evaluator.isSet, given))]


def test_the_default_metric_follows_the_loss(spark):
    cases = [
        (R.GBTRegressor(), "rmse"),
        (R.KNNRegressor(), "rmse"),
        (R.AdaBoostRegressor(), "rmse"),
        (R.StackingRegressor(), "rmse"),
        (QUANTILE, "pinballLoss", 0.95),
        (R.GBTRegressor(lossType="absolute"), "mae"),
        (R.GBTRegressor(lossType="poisson"), "poissonDeviance"),
        (R.GBTRegressor(lossType="logCosh"), "logCoshLoss"),
        (R.GBTRegressor(lossType="huber"), "mae"),
        (R.GBTRegressor(lossType="huber", huberDelta=3.0), "huberLoss", 3.0),
        (R.RidgeRegression(), "rmse"),
        (R.RidgeRegression(loss="huber"), "huberLoss", 1.35),
        (R.LinearRegression(loss="huber"), "mae"),
        (R.LassoRegression(loss="epsilonInsensitive", epsilon=0.2), "epsilonInsensitiveLoss", 0.2),
        (R.KernelRidge(), "rmse"),
        (R.KernelSVR(), "mae"),
        (R.KernelSVR(epsilon=0.2), "epsilonInsensitiveLoss", 0.2),
        (R.MultilayerPerceptronRegressor(loss="logCosh"), "mae"),
        (R.BaggingRegressor(estimator=QUANTILE), "pinballLoss", 0.95),
        (R.VotingRegressor(estimators=[QUANTILE, R.KNNRegressor()]), "rmse"),
        (Pipeline(stages=[StandardScaler(), QUANTILE]), "pinballLoss", 0.95),
        (mllib.GBTRegressor(lossType="absolute"), "mae"),
        (mllib.LinearRegression(), "rmse"),
        (mllib.LinearRegression(loss="huber"), "mae"),
        (mllib.GeneralizedLinearRegression(family="poisson"), "poissonDeviance"),
    ]
    for estimator, *expected in cases:
        assert default_of(estimator) == expected, estimator


def test_a_grid_over_the_loss_gets_one_metric_that_suits_every_setting():
    ridge, svc = R.RidgeRegression(), C.KernelSVC(loss="logistic")
    assert default_of(ridge, [{ridge.loss: "absolute"}]) == ["mae"]
    assert default_of(ridge, [{ridge.loss: "huber", ridge.epsilon: e} for e in (1, 9)]) == ["mae"]
    assert default_of(ridge, [{}, {ridge.loss: "absolute"}]) == ["rmse"]
    assert default_of(svc, [{}, {svc.loss: "hinge"}]) == ["accuracy"]


@pytest.mark.parametrize("execution", ["auto", "jobs"])
def test_a_quantile_model_is_tuned_by_the_pinball_loss(spark, execution, tmp_path):
    """Each round can find one more group with a wide spread, which takes it away from the mean."""
    rng = np.random.default_rng(0)
    x = 1.0 * (rng.integers(20, size=(4000, 1)) == np.arange(3))
    data = frame(spark, x, rng.normal(size=4000) * (1 + 19 * x.sum(axis=1)))
    boosting = QUANTILE.copy().setParams(execution=execution, maxDepth=1, stepSize=1.0)
    grid = [{boosting.maxIter: rounds} for rounds in (1, 6)]
    validator = TrainValidationSplit(estimator=boosting, estimatorParamMaps=grid)
    model = validator.fit(data)
    assigned = validator.assignFolds(data)
    scored = model.bestModel.transform(assigned.where("fold = 0"))
    assert model.bestParams == {"maxIter": 6}
    pinball = RegressionEvaluator(metricName="pinballLoss", quantile=0.95).evaluate(scored)
    assert model.validationMetrics[1] == pytest.approx(pinball, rel=0.1)
    if execution == "auto":
        assert validator.setEvaluator(RegressionEvaluator()).fit(data).bestParams == {"maxIter": 1}
        model.save(str(tmp_path / "model"))
        loaded = TrainValidationSplitModel.load(str(tmp_path / "model"))
        assert "pinballLoss" in loaded.results
        loaded.clear(loaded.evaluator)  # as in a model that 0.3.0 tuned
        assert "rmse" in loaded.results
