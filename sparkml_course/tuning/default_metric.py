"""This module finds the metric that matches a regressor's loss, for when no evaluator is given."""

from collections.abc import Sequence
from typing import Any

from pyspark.ml import regression as mllib

from sparkml_course.base.nesting import stages_of, value_of
from sparkml_course.models.ensemble.members import members_of
from sparkml_course.models.neural.params import NetworkLossParams
from sparkml_course.regression import LinearRegression, LinearRegressionModel

_RMSE, _MAE = {"metricName": "rmse"}, {"metricName": "mae"}
_ROBUST = ("mae", "huberLoss", "logCoshLoss", "epsilonInsensitiveLoss")
# The Huber threshold of these stages is in units that each fit takes from its rows.
_SCALED = (
    NetworkLossParams,
    LinearRegression,
    LinearRegressionModel,
    mllib.LinearRegression,
    mllib.LinearRegressionModel,
)


def metric_params(regressors: Sequence[Any]) -> dict[str, Any]:
    """Return the Params of a `RegressionEvaluator` that can compare all these regressors.

    That is their loss if they share one, the absolute error if all are robust, and else RMSE.
    """
    metrics = [_metric_of_loss(stages_of(regressor)[-1]) for regressor in regressors]
    if all(metric == metrics[0] for metric in metrics):
        return metrics[0]
    return _MAE if all(metric["metricName"] in _ROBUST for metric in metrics) else _RMSE


def _metric_of_loss(stage: Any) -> dict[str, Any]:
    if members := members_of(stage):
        return metric_params(members)
    loss = value_of(stage, "lossType") or value_of(stage, "loss") or value_of(stage, "family")
    if not loss and stage.hasParam("epsilon"):  # KernelSVR has no other loss
        loss = "epsilonInsensitive"
    epsilon = value_of(stage, "huberDelta") or value_of(stage, "epsilon")
    if loss == "huber" and epsilon and not isinstance(stage, _SCALED):
        return {"metricName": "huberLoss", "epsilon": epsilon}
    if loss == "epsilonInsensitive" and epsilon:
        return {"metricName": "epsilonInsensitiveLoss", "epsilon": epsilon}
    if loss == "logCosh" and not isinstance(stage, NetworkLossParams):
        return {"metricName": "logCoshLoss"}
    if loss == "quantile":
        return {"metricName": "pinballLoss", "quantile": value_of(stage, "quantile")}
    if loss == "poisson":
        return {"metricName": "poissonDeviance"}
    # Without a threshold that all folds share, the absolute error is the nearest of these losses.
    return _MAE if loss in ("absolute", "huber", "logCosh", "epsilonInsensitive") else _RMSE
