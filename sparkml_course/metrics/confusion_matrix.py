"""This module computes metrics from a weighted confusion matrix, under MLlib's definitions."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.matrices import Array, ratio


def f_measure(precision: Array, recall: Array, beta: float = 1.0) -> Array:
    """Return the harmonic mean of precision and recall, with recall weighted by `beta` squared."""
    return ratio((1 + beta**2) * precision * recall, beta**2 * precision + recall)


@dataclass(frozen=True)
class ConfusionMatrix:
    """A confusion matrix holds the weight of the rows by true class and predicted class.

    Its per-class metrics are shaped (classes,), and are zero where their denominator is zero.
    """

    # (true classes, predicted classes)
    weights: Array

    @property
    def accuracy(self) -> float:
        """The fraction of the weight that is predicted correctly."""
        return float(np.trace(self.weights) / self.weights.sum())

    @property
    def precision(self) -> Array:
        """For each class, the fraction of the weight predicted as it that belongs to it."""
        return ratio(self.weights.diagonal(), self.weights.sum(axis=0))

    @property
    def recall(self) -> Array:
        """For each class, the fraction of its weight that is predicted as it."""
        return ratio(self.weights.diagonal(), self.weights.sum(axis=1))

    def f_measure(self, beta: float = 1.0) -> Array:
        """Return the F-measure of each class."""
        return f_measure(self.precision, self.recall, beta)

    def weighted(self, per_class: Array) -> float:
        """Return the mean of a per-class metric, weighted by each true class's weight."""
        return float(per_class @ self.weights.sum(axis=1) / self.weights.sum())

    @property
    def false_positive_rate(self) -> Array:
        """For each class, the fraction of the other classes' weight that is predicted as it."""
        others = self.weights.sum() - self.weights.sum(axis=1)
        return ratio(self.weights.sum(axis=0) - self.weights.diagonal(), others)
