"""This module computes the ROC and precision-recall curves of two classes, and their areas."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.metrics.confusion_matrix import f_measure
from sparkml_course.numerics.matrices import Array, ratio

# A curve is cut down to about this many points, as in MLlib's summaries.
CURVE_POINTS = 1000


@dataclass(frozen=True)
class Ranking:
    """A ranking holds the weight of two classes in runs of consecutive scores, highest first.

    Every array is shaped (runs,). Adding a ranking of lower scores appends its runs.
    """

    thresholds: Array  # each run's lowest score
    positives: Array  # the weight of the positive rows in each run
    negatives: Array
    # Within each run, the weight of the positive-negative pairs in the right order. A tie is half.
    concordant: Array

    @classmethod
    def of_runs(cls, scores: Array, positives: Array, negatives: Array, length: int) -> Ranking:
        """Return runs of `length` scores, from the weights at each score, highest first."""
        starts = np.arange(0, len(scores), length)
        above = np.cumsum(positives) - positives
        above -= np.repeat(above[starts], length)[: len(scores)]
        parts = positives, negatives, negatives * (above + positives / 2)
        thresholds = np.minimum.reduceat(scores, starts)
        return cls(thresholds, *(np.add.reduceat(part, starts) for part in parts))

    def __add__(self, lower: Ranking) -> Ranking:
        return Ranking(*map(np.append, vars(self).values(), vars(lower).values(), strict=True))

    @property
    def area_under_roc(self) -> float:
        """The area under the ROC curve, which is exact however long the runs are."""
        above = np.cumsum(self.positives) - self.positives
        pairs = self.positives.sum() * self.negatives.sum()
        return float(ratio(self.concordant.sum() + above @ self.negatives, pairs))

    @property
    def area_under_pr(self) -> float:
        """The area under the precision-recall curve, by trapezoids.

        As in MLlib, the curve starts from the precision at the first threshold.
        """
        precision = self.precision
        heights = (precision + np.append(precision[:1], precision[:-1])) / 2
        return float(np.diff(self.recall, prepend=0) @ heights)

    @property
    def average_precision(self) -> float:
        """The mean of the precisions, each weighted by its step in recall, as in scikit-learn."""
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    @property
    def recall(self) -> Array:
        """The recall, or true positive rate, at each threshold."""
        return ratio(np.cumsum(self.positives), self.positives.sum())

    @property
    def false_positive_rate(self) -> Array:
        """The false positive rate at each threshold."""
        return ratio(np.cumsum(self.negatives), self.negatives.sum())

    @property
    def precision(self) -> Array:
        """The precision at each threshold."""
        return ratio(np.cumsum(self.positives), np.cumsum(self.positives + self.negatives))

    @property
    def f1(self) -> Array:
        """The F1 score at each threshold."""
        return f_measure(self.precision, self.recall)

    def thinned_curve(self) -> tuple[Array, Array, Array]:
        """Return the false positive rate, recall and precision at about `CURVE_POINTS` thresholds.

        The thresholds are evenly spaced along the ROC curve, and the last one is always kept.
        """
        steps = (self.false_positive_rate + self.recall) * CURVE_POINTS // 2
        is_kept = (np.diff(steps, append=np.inf) > 0) | (len(steps) <= CURVE_POINTS)
        return self.false_positive_rate[is_kept], self.recall[is_kept], self.precision[is_kept]
