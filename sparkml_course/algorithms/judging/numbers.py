"""Errors of predicted numbers. Several outputs are pooled, each about its own mean."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sparkml_course.algorithms.judging.predicted import Predicted
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import ColumnAccumulator, ColumnMoments, CrossMoments
from sparkml_course.numerics.rows import Sums

METRICS = ("rmse", "mse", "mae", "r2", "var")


@dataclass(frozen=True)
class NumberTotals(Sums):
    rows: int
    squared: float
    absolute: float
    labels: ColumnMoments
    predictions: ColumnMoments

    @classmethod
    def of_linear(
        cls, rows: int, moments: CrossMoments, weights: Array, intercepts: Array
    ) -> "NumberTotals":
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
class NumberJudge:
    metric: str = "rmse"
    through_origin: bool = False
    result_bytes = 0

    def totals(self, runs: Iterable[Predicted]) -> NumberTotals:
        rows, squared, absolute = 0, 0.0, 0.0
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
        moments = (side.result() for side in sides or [ColumnAccumulator(1)] * 2)
        return NumberTotals(rows, squared, absolute, *moments)

    def figures(self, totals: NumberTotals) -> dict[str, float]:
        """Without `r2` where the label is constant."""
        labels, predictions, weight = totals.labels, totals.predictions, totals.labels.weight.sum()
        if not weight > 0:
            raise InputError("There are no rows with weight to measure on.")
        mse = float(totals.squared / weight)
        explained = (predictions.variance + (predictions.mean - labels.mean) ** 2).mean()
        figures = {"rmse": mse**0.5, "mse": mse, "mae": float(totals.absolute / weight)}
        if spread := float((labels.variance + self.through_origin * labels.mean**2).mean()):
            figures["r2"] = 1 - mse / spread
        return figures | {"var": float(explained)}

    def value(self, totals: NumberTotals) -> float:
        return self.figures(totals).get(self.metric, np.nan)
