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

    @property
    def false_positive_rate(self) -> Array:
        others = self.weights.sum() - self.weights.sum(axis=1)
        return ratio(self.weights.sum(axis=0) - self.weights.diagonal(), others)


@dataclass(frozen=True)
class Ranking:
    """Two classes' weights in runs of falling score."""

    thresholds: Array  # each run's lowest score
    positives: Array
    negatives: Array
    concordant: Array  # within each run, the weight of pairs in the right order; a tie is half

    @classmethod
    def of_runs(cls, scores: Array, positives: Array, negatives: Array, length: int) -> Ranking:
        """From the weights at each distinct score, highest first."""
        starts = np.arange(0, len(scores), length)
        above = np.cumsum(positives) - positives
        above -= np.repeat(above[starts], length)[: len(scores)]
        parts = positives, negatives, negatives * (above + positives / 2)
        return cls(
            np.minimum.reduceat(scores, starts), *(np.add.reduceat(p, starts) for p in parts)
        )

    def __add__(self, lower: Ranking) -> Ranking:
        return Ranking(*map(np.append, vars(self).values(), vars(lower).values(), strict=True))

    @property
    def area_under_roc(self) -> float:
        """Exact, however long the runs."""
        above = np.cumsum(self.positives) - self.positives
        pairs = self.positives.sum() * self.negatives.sum()
        return float(ratio(self.concordant.sum() + above @ self.negatives, pairs))

    @property
    def area_under_pr(self) -> float:
        """By trapezoids from the first precision, as in MLlib."""
        precision = self.precision
        heights = (precision + np.append(precision[:1], precision[:-1])) / 2
        return float(np.diff(self.recall, prepend=0) @ heights)

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    @property
    def recall(self) -> Array:
        return ratio(np.cumsum(self.positives), self.positives.sum())

    @property
    def false_positive_rate(self) -> Array:
        return ratio(np.cumsum(self.negatives), self.negatives.sum())

    @property
    def precision(self) -> Array:
        return ratio(np.cumsum(self.positives), np.cumsum(self.positives + self.negatives))
