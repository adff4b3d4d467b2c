"""Losses of numbers `y`, rows x outputs; all but Poisson's depend only on `raw - y`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparkml_course.numerics.matrices import Array, row_sums
from sparkml_course.optim.losses.base import Loss, Ramp, SmoothedLoss, Terms


@dataclass(frozen=True)
class Squared(Loss):
    def terms(self, y: Array, raw: Array) -> Terms:
        error = raw - y
        return Terms(row_sums(error * error) / 2, error, np.ones_like(error))

    def gradient(self, y: Array, raw: Array) -> Array:
        return raw - y


@dataclass(frozen=True)
class Poisson(Loss):
    """The negative log-likelihood of counts whose mean is `exp(raw)`, less a constant."""

    def terms(self, y: Array, raw: Array) -> Terms:
        mean = np.exp(raw)
        return Terms(row_sums(mean - y * raw), mean - y, mean)


@dataclass(frozen=True)
class Quantile(SmoothedLoss):
    """The pinball loss, which is least where a share `level` of the labels lie below `raw`."""

    level: float = 0.5

    def terms(self, y: Array, raw: Array) -> Terms:
        error = raw - y
        value, slope, curvature = Ramp(error, self.width).terms()
        return Terms(row_sums(value - self.level * error), slope - self.level, curvature)

    def gap(self, y: Array, raw: Array) -> Array:
        return row_sums(Ramp(raw - y, self.width).gap())


@dataclass(frozen=True)
class EpsilonInsensitive(SmoothedLoss):
    """`max(|error| - epsilon, 0)`; with no epsilon, the absolute loss."""

    epsilon: float = 0.0

    def _ramps(self, y: Array, raw: Array) -> tuple[Ramp, Ramp]:
        return Ramp(raw - y - self.epsilon, self.width), Ramp(y - raw - self.epsilon, self.width)

    def terms(self, y: Array, raw: Array) -> Terms:
        over, under = (ramp.terms() for ramp in self._ramps(y, raw))
        return Terms(row_sums(over[0] + under[0]), over[1] - under[1], over[2] + under[2])

    def gap(self, y: Array, raw: Array) -> Array:
        over, under = self._ramps(y, raw)
        return row_sums(over.gap() + under.gap())


@dataclass(frozen=True)
class Huber(SmoothedLoss):
    """Half the squared error up to `threshold`, straight beyond, all divided by `scale`.

    Beside large errors that bend is a corner, so it too starts wider. It is exact at a width of
    `threshold`.
    """

    threshold: float = 1.0
    scale: float = 1.0

    def with_width(self, width: float) -> Self:
        return super().with_width(max(width, self.threshold))

    def terms(self, y: Array, raw: Array) -> Terms:
        error, steepest = raw - y, self.threshold / self.scale
        pull = (error / self.width).clip(-1, 1)
        value = steepest * pull * (error - pull * self.width / 2)
        curvature = (np.abs(error) <= self.width) * (steepest / self.width)
        return Terms(row_sums(value), steepest * pull, curvature)

    def gap(self, y: Array, raw: Array) -> Array:
        error = raw - y
        true, rounded = ((error / width).clip(-1, 1) for width in (self.threshold, self.width))
        lost = (true - rounded) * (error - (true + rounded) * self.threshold / 2)
        return row_sums(lost) * self.threshold / self.scale


def _log_cosh(z: Array) -> Array:
    size = np.abs(z)
    near = np.minimum(size, 20)
    return np.log1p(2 * np.sinh(near / 2) ** 2) + (size - near)


@dataclass(frozen=True)
class LogCosh(SmoothedLoss):
    """`log(cosh(error))`, exact at a width of one."""

    min_curvature_share = 0.3

    def with_width(self, width: float) -> Self:
        return super().with_width(max(width, 1.0))

    def terms(self, y: Array, raw: Array) -> Terms:
        z = (raw - y) / self.width
        slope = np.tanh(z)
        return Terms(row_sums(_log_cosh(z)) * self.width, slope, (1 - slope**2) / self.width)

    def gap(self, y: Array, raw: Array) -> Array:
        error = raw - y
        z = error / self.width
        return row_sums(_log_cosh(error) - _log_cosh(z) - np.tanh(z) * (error - z))


# The linear regressors' choices, each given their `epsilon`.
REGRESSION_LOSSES: dict[str, Callable[[float], Loss]] = {
    "squaredError": lambda _: Squared(),
    "absolute": lambda _: EpsilonInsensitive(),
    "epsilonInsensitive": lambda epsilon: EpsilonInsensitive(epsilon=epsilon),
    "huber": lambda epsilon: Huber(threshold=epsilon),
    "logCosh": lambda _: LogCosh(),
}
