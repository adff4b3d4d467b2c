"""This module computes the regression metrics, from totals that take one pass.

Several outputs are pooled, each about its own mean.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import kl_div

from sparkml_course.data.rows.base import Additive
from sparkml_course.errors import InputError
from sparkml_course.metrics.predictions import NO_ROWS_MESSAGE, PredictionBatch
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import ColumnAccumulator, ColumnMoments, CrossMoments
from sparkml_course.optim import losses

# These metrics follow from means and covariances alone.
FROM_MOMENTS = ("rmse", "mse", "r2", "var")
# Each of these is computed only when it is the metric that was asked for.
LOSSES = ("pinballLoss", "poissonDeviance", "huberLoss", "logCoshLoss", "epsilonInsensitiveLoss")
METRICS = ("rmse", "mse", "mae", "r2", "var", *LOSSES)
_NO_SMOOTHING = 1e-150


@dataclass(frozen=True)
class RegressionTotals(Additive):
    """Regression totals are the weighted sums from which every regression metric follows."""

    rows: int
    squared: float  # the weighted sum of squared errors
    absolute: float  # the weighted sum of absolute errors
    labels: ColumnMoments
    predictions: ColumnMoments
    loss: float = np.nan  # the weighted sum of the metric's loss, if it is one of `LOSSES`

    @classmethod
    def of_linear(
        cls, rows: int, moments: CrossMoments, weights: Array, intercepts: Array
    ) -> RegressionTotals:
        """Return a linear model's totals from moments alone, without a pass.

        `moments` are those of the features followed by the labels, and `weights` is shaped
        (features, outputs). The absolute error does not follow from moments, so it is NaN.
        """
        eye = np.eye(len(intercepts))
        mapping = np.block([[0 * weights, weights, weights], [eye, 0 * eye, -eye]])
        mapped = moments.mapped(mapping, np.concatenate([0 * intercepts, intercepts, intercepts]))
        means, squares = mapped.mean.reshape(3, -1), mapped.products.diagonal().reshape(3, -1)
        weight = np.full(len(eye), moments.weight)
        labels, predictions = (ColumnMoments(weight, means[i], squares[i]) for i in range(2))
        squared = float(squares[2].sum() + weight @ means[2] ** 2)
        return cls(rows, squared, np.nan, labels, predictions)


@dataclass(frozen=True)
class RegressionMetric:
    """A regression metric computes totals from predictions, and metrics from those totals."""

    name: str = "rmse"
    through_origin: bool = False  # whether r2 is about zero, not about the mean
    quantile: float = 0.5  # for pinballLoss
    epsilon: float = 1.0  # for huberLoss and epsilonInsensitiveLoss
    result_bytes = 0  # the totals are too small to matter

    def totals(self, batches: Iterable[PredictionBatch]) -> RegressionTotals:
        """Return the totals of these batches, which merge with other shards' by `+`."""
        rows, squared, absolute, loss = 0, 0.0, 0.0, 0.0
        moments: list[ColumnAccumulator] = []
        for batch in batches:
            if batch.label.shape != batch.prediction.shape:
                raise InputError("The labels and the predictions differ in size.")
            moments = moments or [ColumnAccumulator(batch.label.shape[1]) for _ in range(2)]
            for each, role in zip(moments, ("label", "prediction"), strict=True):
                if not each.add(np.ascontiguousarray(getattr(batch, role)), batch.w):
                    raise InputError(f"A {role} is null, NaN or infinite. Filter those rows out.")
            errors = np.abs(batch.prediction - batch.label)
            rows += len(batch.w)
            squared += float((batch.w @ errors**2).sum())
            absolute += float((batch.w @ errors).sum())
            if self.name in LOSSES:
                loss += float(batch.w @ self._row_losses(batch.label, batch.prediction))
        labels, predictions = (each.result() for each in moments or [ColumnAccumulator(1)] * 2)
        return RegressionTotals(rows, squared, absolute, labels, predictions, loss)

    def _row_losses(self, label: Array, prediction: Array) -> Array:
        if self.name == "poissonDeviance":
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
        }[self.name]
        return loss.terms(label, prediction).value

    def all_values(self, totals: RegressionTotals) -> dict[str, float]:
        """Return every metric that the totals allow, by name. A constant label has no `r2`."""
        labels, predictions, weight = totals.labels, totals.predictions, totals.labels.weight.sum()
        if not weight > 0:
            raise InputError(NO_ROWS_MESSAGE)
        mse = float(totals.squared / weight)
        explained = (predictions.variance + (predictions.mean - labels.mean) ** 2).mean()
        values = {"rmse": mse**0.5, "mse": mse, "mae": float(totals.absolute / weight)}
        if variance := float((labels.variance + self.through_origin * labels.mean**2).mean()):
            values["r2"] = 1 - mse / variance
        if self.name in LOSSES:
            values[self.name] = float(totals.loss / weight)
        return values | {"var": float(explained)}

    def value(self, totals: RegressionTotals) -> float:
        """Return the value of this metric, or NaN if it is undefined."""
        return self.all_values(totals).get(self.name, np.nan)


def adjusted_r2(r2: float, total_dof: int, residual_dof: int) -> float:
    """Return R² adjusted for the degrees of freedom, or NaN if no residual ones are left."""
    return 1 - (1 - r2) * total_dof / residual_dof if residual_dof > 0 else np.nan
