"""Classification metrics from a weighted confusion matrix, under MLlib's definitions."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.matrices import Array, ratio


@dataclass(frozen=True)
class Confusion:
    weights: Array  # true class x predicted class

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.weights) / self.weights.sum())

    @property
    def precision(self) -> Array:
        return ratio(self.weights.diagonal(), self.weights.sum(axis=0))

    @property
    def recall(self) -> Array:
        return ratio(self.weights.diagonal(), self.weights.sum(axis=1))

    def f_measure(self, beta: float = 1.0) -> Array:
        precision, recall = self.precision, self.recall
        return ratio((1 + beta**2) * precision * recall, beta**2 * precision + recall)

    def weighted(self, per_class: Array) -> float:
        return float(per_class @ self.weights.sum(axis=1) / self.weights.sum())
