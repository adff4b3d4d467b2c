"""Errors of predicted numbers. Several outputs are pooled, each about its own mean."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import kl_div

from sparkml_course.data.rows.base import Additive
from sparkml_course.errors import InputError
from sparkml_course.metrics.predictions import Predicted
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import ColumnAccumulator, ColumnMoments, CrossMoments
from sparkml_course.optim import losses

OF_MOMENTS = ("rmse", "mse", "r2", "var")
# Each of these is measured only when it is the metric.
LOSSES = ("pinballLoss", "poissonDeviance", "huberLoss", "logCoshLoss", "epsilonInsensitiveLoss")
METRICS = ("rmse", "mse", "mae", "r2", "var", *LOSSES)
_NO_SMOOTHING = 1e-150


@dataclass(frozen=True)
class RegressionTotals(Additive):
    rows: int
    squared: float
    absolute: float
    labels: ColumnMoments
    predictions: ColumnMoments
    loss: float = np.nan

    @classmethod
    def of_linear(
        cls, rows: int, moments: CrossMoments, weights: Array, intercepts: Array
    ) -> RegressionTotals:
        """From the moments of the features and then the labels; `absolute` cannot be told."""
        eye = np.eye(len(intercepts))
        mapping = np.block([[0 * weights, weights, weights], [eye, 0 * eye, -eye]])
        found = moments.mapped(mapping, np.concatenate([0 * intercepts, intercepts, intercepts]))
        means, squares = found.mean.reshape(3, -1), found.products.diagonal().reshape(3, -1)
        weight = np.full(len(eye), moments.weight)
        labels, predictions = (ColumnMoments(weight, means[i], squares[i]) for i in range(2))
        squared = float(squares[2].sum() + weight @ means[2] ** 2)
        return cls(rows, squared, np.nan, labels, predictions)


@dataclass(frozen=True)
class RegressionMetric:
    metric: str = "rmse"
    through_origin: bool = False
    quantile: float = 0.5
    epsilon: float = 1.0
    result_bytes = 0

    def totals(self, runs: Iterable[Predicted]) -> RegressionTotals:
        rows, squared, absolute, loss = 0, 0.0, 0.0, 0.0
        sides: list[ColumnAccumulator] = []
        for run in runs:
            if run.label.shape != run.prediction.shape:
                raise InputError("The labels and the predictions differ in size.")
            sides = sides or [ColumnAccumulator(run.label.shape[1]) for _ in range(2)]
            for side, name in zip(sides, ("label", "prediction"), strict=True):
                if not side.add(np.ascontiguousarray(getattr(run, name)), run.w):
                    raise InputError(f"A {name} is null, NaN or infinite. Filter those rows out.")
            errors = np.abs(run.prediction - run.label)
            rows += len(run.w)
            squared += float((run.w @ errors**2).sum())
            absolute += float((run.w @ errors).sum())
            if self.metric in LOSSES:
                loss += float(run.w @ self._row_losses(run.label, run.prediction))
        labels, predictions = (side.result() for side in sides or [ColumnAccumulator(1)] * 2)
        return RegressionTotals(rows, squared, absolute, labels, predictions, loss)

    def _row_losses(self, label: Array, prediction: Array) -> Array:
        if self.metric == "poissonDeviance":
            deviances = 2 * kl_div(label, prediction).sum(axis=1)
            if not np.isfinite(deviances).all():
                raise InputError(
                    "poissonDeviance needs labels of zero or more, and predictions above zero."
                )
            return deviances
        loss = {
            "pinballLoss": losses.Quantile(_NO_SMOOTHING, self.quantile),
            "huberLoss": losses.Huber(self.epsilon, self.epsilon),
            "logCoshLoss": losses.LogCosh(),
            "epsilonInsensitiveLoss": losses.EpsilonInsensitive(_NO_SMOOTHING, self.epsilon),
        }[self.metric]
        return loss.terms(label, prediction).value

    def figures(self, totals: RegressionTotals) -> dict[str, float]:
        """Without `r2` where the label is constant."""
        labels, predictions, weight = totals.labels, totals.predictions, totals.labels.weight.sum()
        if not weight > 0:
            raise InputError("There are no rows with weight to measure on.")
        mse = float(totals.squared / weight)
        explained = (predictions.variance + (predictions.mean - labels.mean) ** 2).mean()
        figures = {"rmse": mse**0.5, "mse": mse, "mae": float(totals.absolute / weight)}
        if spread := float((labels.variance + self.through_origin * labels.mean**2).mean()):
            figures["r2"] = 1 - mse / spread
        if self.metric in LOSSES:
            figures[self.metric] = float(totals.loss / weight)
        return figures | {"var": float(explained)}

    def value(self, totals: RegressionTotals) -> float:
        return self.figures(totals).get(self.metric, np.nan)
