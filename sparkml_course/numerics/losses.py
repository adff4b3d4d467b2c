"""Losses as functions of `(y, raw)` alone.

`raw` is rows x outputs. `y` is rows x outputs for regression and class numbers for
classification, where one output means that class 1 stands against class 0.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import expit

from sparkml_course.numerics.matrices import Array


class Terms(NamedTuple):
    value: Array  # per row
    slope: Array  # per row and output
    curvature: Array  # per row and output


class Loss(ABC):
    # Whether the Hessian ties the outputs together, as the softmax does.
    coupled: ClassVar[bool] = False
    # Diagonal scaling takes no feature to be flatter than this share of the average. It is high
    # where curvature comes and goes with a small step.
    least_curvature_share: ClassVar[float] = 1e-2

    @abstractmethod
    def terms(self, y: Array, raw: Array) -> Terms: ...

    @abstractmethod
    def best_constant(self, mean: Array) -> Array:
        """A good `raw` without features, from the label's mean or the classes' shares."""

    def slope(self, y: Array, raw: Array) -> Array:
        return self.terms(y, raw).slope


class SmoothedLoss(Loss):
    """A loss whose corner is rounded over `width`; `terms` describes the rounded one."""

    least_curvature_share = 1.0
    width: float

    @abstractmethod
    def with_width(self, width: float) -> "SmoothedLoss": ...

    @abstractmethod
    def gap(self, y: Array, raw: Array) -> Array:
        """Per row, the true loss less its lower bound with the rounded slope.

        At the rounded optimum the mean of this bounds the distance to the true optimum.
        """


def _signs(y: Array, outputs: int) -> Array:
    positives = np.arange(outputs) if outputs > 1 else 1
    return (y[:, None] == positives) * 2.0 - 1.0


def _positive_shares(shares: Array) -> Array:
    return shares[1:] if len(shares) == 2 else shares


def _row_sums(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else values @ np.ones(values.shape[1])


def softmax(raw: Array) -> Array:
    odds = np.exp(raw - raw.max(axis=1, keepdims=True))
    return odds / _row_sums(odds)[:, None]


@dataclass(frozen=True)
class Squared(Loss):
    def terms(self, y: Array, raw: Array) -> Terms:
        error = raw - y
        return Terms(_row_sums(error * error) / 2, error, np.ones_like(error))

    def best_constant(self, mean: Array) -> Array:
        return mean

    def slope(self, y: Array, raw: Array) -> Array:
        return raw - y


@dataclass(frozen=True)
class Logistic(Loss):
    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        margin = signs * raw
        small = np.exp(-np.abs(margin))
        large = 1 / (1 + small)
        value = np.log1p(small) - np.minimum(margin, 0)
        wrong = np.maximum(small, margin < 0) * large
        return Terms(_row_sums(value), -signs * wrong, small * large * large)

    def best_constant(self, mean: Array) -> Array:
        return np.log(mean[1:] / mean[0])

    def slope(self, y: Array, raw: Array) -> Array:
        return expit(raw) - y[:, None]


@dataclass(frozen=True)
class Softmax(Loss):
    coupled = True

    def terms(self, y: Array, raw: Array) -> Terms:
        truth = np.arange(len(y)), y
        lowered = raw - raw.max(axis=1, keepdims=True)
        slope = np.exp(lowered)
        total = _row_sums(slope)
        slope /= total[:, None]
        curvature = slope * (1 - slope)
        slope[truth] -= 1
        return Terms(np.log(total) - lowered[truth], slope, curvature)

    def best_constant(self, mean: Array) -> Array:
        return np.log(mean) - np.log(mean).mean()

    def slope(self, y: Array, raw: Array) -> Array:
        slope = softmax(raw)
        slope[np.arange(len(y)), y] -= 1
        return slope


@dataclass(frozen=True)
class SquaredHinge(Loss):
    """One class against the rest for each output."""

    least_curvature_share = 0.3

    def terms(self, y: Array, raw: Array) -> Terms:
        signs = _signs(y, raw.shape[1])
        shortfall = np.maximum(1 - signs * raw, 0)
        return Terms(_row_sums(shortfall**2), -2 * signs * shortfall, 2.0 * (shortfall > 0))

    def best_constant(self, mean: Array) -> Array:
        return 2 * _positive_shares(mean) - 1


@dataclass(frozen=True)
class Hinge(SmoothedLoss):
    """One class against the rest for each output; a parabola within `width` of the corner."""

    width: float = 1.0

    def _pull(self, y: Array, raw: Array) -> tuple[Array, Array, Array]:
        signs = _signs(y, raw.shape[1])
        shortfall = 1 - signs * raw
        return signs, shortfall, (shortfall / (2 * self.width) + 0.5).clip(0, 1)

    def terms(self, y: Array, raw: Array) -> Terms:
        signs, shortfall, pull = self._pull(y, raw)
        value = pull * (shortfall + self.width * (1 - pull))
        rounded = np.abs(shortfall) <= self.width
        return Terms(_row_sums(value), -signs * pull, rounded / (2 * self.width))

    def slope(self, y: Array, raw: Array) -> Array:
        signs, _, pull = self._pull(y, raw)
        return -signs * pull

    def gap(self, y: Array, raw: Array) -> Array:
        _, shortfall, pull = self._pull(y, raw)
        return _row_sums(np.maximum(shortfall, 0) - pull * shortfall)

    def best_constant(self, mean: Array) -> Array:
        return 2 * _positive_shares(mean) - 1

    def with_width(self, width: float) -> "Hinge":
        return Hinge(width)
