"""Losses of class numbers `y`. One output sets class 1 against class 0; with more, a loss that is
not coupled sets each class against the rest."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import ClassVar

import numpy as np
from scipy.special import expit

from sparkml_course.numerics.matrices import Array, row_sums
from sparkml_course.optim.losses.base import Loss, Ramp, SmoothedLoss, Terms


class ClassificationLoss(Loss):
    probabilistic: ClassVar[bool] = False

    def best_constant(self, shares: Array) -> Array:
        """A good `raw` without features, from the classes' shares of the weight."""
        return 2 * (shares[1:] if len(shares) == 2 else shares) - 1


def _signs(y: Array, outputs: int) -> Array:
    positives = np.arange(outputs) if outputs > 1 else 1
    return (y[:, None] == positives) * 2.0 - 1.0


def row_maxima(raw: Array) -> Array:
    """NumPy reduces along a short last axis a row at a time, which is ten times slower."""
    if raw.shape[1] > 16:
        return raw.max(axis=1, keepdims=True)
    return reduce(np.maximum, raw.T)[:, None]


def softmax(raw: Array) -> Array:
    odds = np.exp(raw - row_maxima(raw))
    return odds / row_sums(odds)[:, None]


@dataclass(frozen=True)
class Logistic(ClassificationLoss):
    probabilistic = True

    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        margin = signs * raw
        small = np.exp(-np.abs(margin))
        large = 1 / (1 + small)
        value = np.log1p(small) - np.minimum(margin, 0)
        wrong = np.maximum(small, margin < 0) * large
        return Terms(row_sums(value), -signs * wrong, small * large * large)

    def best_constant(self, shares: Array) -> Array:
        return np.log(shares[1:] / shares[0])

    def gradient(self, y: Array, raw: Array) -> Array:
        return expit(raw) - y[:, None]


@dataclass(frozen=True)
class Softmax(ClassificationLoss):
    coupled = probabilistic = True

    def terms(self, y: Array, raw: Array) -> Terms:
        truth = np.arange(len(y)), y
        lowered = raw - row_maxima(raw)
        slope = np.exp(lowered)
        total = row_sums(slope)
        value = np.log(total) - lowered[truth]
        slope /= total[:, None]
        curvature = slope * (1 - slope)
        slope[truth] -= 1
        return Terms(value, slope, curvature)

    def best_constant(self, shares: Array) -> Array:
        return np.log(shares) - np.log(shares).mean()

    def pair_curvatures(self, y: Array, raw: Array) -> Iterable[Array]:
        return (p * q for p, q in combinations(softmax(raw).T.copy(), 2))

    def gradient(self, y: Array, raw: Array) -> Array:
        slope = softmax(raw)
        slope[np.arange(len(y)), y] -= 1
        return slope


@dataclass(frozen=True)
class Exponential(ClassificationLoss):
    """AdaBoost's loss, `exp(-margin / 2)`; the half makes the best `raw` the log-odds."""

    probabilistic = True

    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        value = np.exp(np.minimum(-signs * raw / 2, 100))
        return Terms(row_sums(value), -signs * value / 2, value / 4)

    def best_constant(self, shares: Array) -> Array:
        return np.log(shares[1:] / shares[0] if len(shares) == 2 else shares / (1 - shares))


@dataclass(frozen=True)
class SquaredHinge(ClassificationLoss):
    min_curvature_share = 0.3

    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        shortfall = np.maximum(1 - signs * raw, 0)
        return Terms(row_sums(shortfall**2), -2 * signs * shortfall, 2.0 * (shortfall > 0))


@dataclass(frozen=True)
class Sigmoid(ClassificationLoss):
    """`1 / (1 + exp(margin))`: a smooth count of errors, which a far outlier cannot sway."""

    convex = False

    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        wrong = expit(-signs * raw)
        steepness = wrong * (1 - wrong)
        return Terms(row_sums(wrong), -signs * steepness, steepness)


@dataclass(frozen=True)
class Hinge(SmoothedLoss, ClassificationLoss):
    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        value, pull, curvature = Ramp(1 - signs * raw, self.width).terms()
        return Terms(row_sums(value), -signs * pull, curvature)

    def gradient(self, y: Array, raw: Array) -> Array:
        signs = _signs(y, raw.shape[1])
        return -signs * Ramp(1 - signs * raw, self.width).gradient

    def gap(self, y: Array, raw: Array) -> Array:
        return row_sums(Ramp(1 - _signs(y, raw.shape[1]) * raw, self.width).gap())


@dataclass(frozen=True)
class WestonWatkins(SmoothedLoss, ClassificationLoss):
    """A hinge on the true class's lead over each other class."""

    coupled = True

    def _ramp(self, y: Array, raw: Array) -> Ramp:
        truth = np.arange(len(y)), y
        excess = 1 + raw - raw[truth][:, None]
        excess[truth] = -2 * self.width
        return Ramp(excess, self.width)

    def terms(self, y: Array, raw: Array) -> Terms:
        truth = np.arange(len(y)), y
        value, slope, curvature = self._ramp(y, raw).terms()
        slope[truth], curvature[truth] = -row_sums(slope), row_sums(curvature)
        return Terms(row_sums(value), slope, curvature)

    def pair_curvatures(self, y: Array, raw: Array) -> Iterable[Array]:
        bends = self._ramp(y, raw).terms()[2].T
        pairs = combinations(range(raw.shape[1]), 2)
        return (bends[one] * (y == other) + bends[other] * (y == one) for one, other in pairs)

    def gap(self, y: Array, raw: Array) -> Array:
        return row_sums(self._ramp(y, raw).gap())

    def best_constant(self, shares: Array) -> Array:
        return shares - shares.mean()


CLASSIFICATION_LOSSES: dict[str, ClassificationLoss] = {
    "logistic": Logistic(),
    "softmax": Softmax(),
    "hinge": Hinge(),
    "squaredHinge": SquaredHinge(),
    "sigmoid": Sigmoid(),
    "westonWatkins": WestonWatkins(),
}


def classification_loss(name: str, classes: int) -> ClassificationLoss:
    return CLASSIFICATION_LOSSES["softmax" if name == "logistic" and classes > 2 else name]
