"""This module defines the losses for regression, where `y` is rows x outputs like `raw`.

They all depend only on the error, `raw - y`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparkml_course.numerics.matrices import Array, row_sums
from sparkml_course.optim.losses.base import Loss, Ramp, SmoothedLoss, Terms


@dataclass(frozen=True)
class Squared(Loss):
    """The squared loss is `error**2 / 2`."""

    def terms(self, y: Array, raw: Array) -> Terms:
        error = raw - y
        return Terms(row_sums(error * error) / 2, error, np.ones_like(error))

    def gradient(self, y: Array, raw: Array) -> Array:
        return raw - y


@dataclass(frozen=True)
class Quantile(SmoothedLoss):
    """The pinball loss is least where a fraction `level` of the labels lie below `raw`."""

    level: float = 0.5

    def terms(self, y: Array, raw: Array) -> Terms:
        error = raw - y
        value, gradient, hessian = Ramp(error, self.width).terms()
        return Terms(row_sums(value - self.level * error), gradient - self.level, hessian)

    def duality_gap(self, y: Array, raw: Array) -> Array:
        return row_sums(Ramp(raw - y, self.width).duality_gap())


@dataclass(frozen=True)
class EpsilonInsensitive(SmoothedLoss):
    """This loss is `max(abs(error) - epsilon, 0)`. With no epsilon it is the absolute loss."""

    epsilon: float = 0.0

    def _ramps(self, y: Array, raw: Array) -> tuple[Ramp, Ramp]:
        return Ramp(raw - y - self.epsilon, self.width), Ramp(y - raw - self.epsilon, self.width)

    def terms(self, y: Array, raw: Array) -> Terms:
        over, under = (ramp.terms() for ramp in self._ramps(y, raw))
        return Terms(row_sums(over[0] + under[0]), over[1] - under[1], over[2] + under[2])

    def duality_gap(self, y: Array, raw: Array) -> Array:
        over, under = self._ramps(y, raw)
        return row_sums(over.duality_gap() + under.duality_gap())


@dataclass(frozen=True)
class Huber(SmoothedLoss):
    """Huber's loss is `error**2 / 2` up to `threshold` and linear beyond, all divided by `scale`.

    Next to large errors the quadratic part is as sharp as a kink, so this loss also starts wider.
    It is exact at a width of `threshold`.
    """

    threshold: float = 1.0
    scale: float = 1.0

    def with_width(self, width: float) -> Self:
        return super().with_width(max(width, self.threshold))

    def terms(self, y: Array, raw: Array) -> Terms:
        error, max_gradient = raw - y, self.threshold / self.scale
        clipped = (error / self.width).clip(-1, 1)
        value = max_gradient * clipped * (error - clipped * self.width / 2)
        hessian = (np.abs(error) <= self.width) * (max_gradient / self.width)
        return Terms(row_sums(value), max_gradient * clipped, hessian)

    def duality_gap(self, y: Array, raw: Array) -> Array:
        error = raw - y
        true, smoothed = ((error / width).clip(-1, 1) for width in (self.threshold, self.width))
        gap = (true - smoothed) * (error - (true + smoothed) * self.threshold / 2)
        return row_sums(gap) * self.threshold / self.scale


def _log_cosh(z: Array) -> Array:
    size = np.abs(z)
    near = np.minimum(size, 20)
    return np.log1p(2 * np.sinh(near / 2) ** 2) + (size - near)


@dataclass(frozen=True)
class LogCosh(SmoothedLoss):
    """This loss is `log(cosh(error))`. It is exact at a width of one."""

    min_hessian_fraction = 0.3

    def with_width(self, width: float) -> Self:
        return super().with_width(max(width, 1.0))

    def terms(self, y: Array, raw: Array) -> Terms:
        z = (raw - y) / self.width
        gradient = np.tanh(z)
        return Terms(row_sums(_log_cosh(z)) * self.width, gradient, (1 - gradient**2) / self.width)

    def duality_gap(self, y: Array, raw: Array) -> Array:
        error = raw - y
        z = error / self.width
        return row_sums(_log_cosh(error) - _log_cosh(z) - np.tanh(z) * (error - z))


# The choices of the linear regressors' Param `loss`. Each is called with the Param `epsilon`.
REGRESSION_LOSSES: dict[str, Callable[[float], Loss]] = {
    "squaredError": lambda _: Squared(),
    "absolute": lambda _: EpsilonInsensitive(),
    "epsilonInsensitive": lambda epsilon: EpsilonInsensitive(epsilon=epsilon),
    "huber": lambda epsilon: Huber(threshold=epsilon),
    "logCosh": lambda _: LogCosh(),
}
