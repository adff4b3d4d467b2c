"""What a loss must give."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from sparkml_course.numerics.compiled import kernel
from sparkml_course.numerics.matrices import Array


class Terms(NamedTuple):
    value: Array  # per row
    slope: Array  # per row and output
    curvature: Array  # per row and output; of a non-convex loss, a positive bound on it


class Loss(ABC):
    convex: ClassVar[bool] = True
    # Whether the loss depends only on differences between outputs, as the softmax does.
    coupled: ClassVar[bool] = False
    # Diagonal scaling takes no feature to be flatter than this share of the average. It is high
    # where curvature comes and goes with a small step.
    least_curvature_share: ClassVar[float] = 1e-2

    @abstractmethod
    def terms(self, y: Array, raw: Array) -> Terms: ...

    def slope(self, y: Array, raw: Array) -> Array:
        return self.terms(y, raw).slope

    def pair_curvatures(self, y: Array, raw: Array) -> Iterable[Array]:
        """For a coupled loss, minus the Hessian's entry for each pair of outputs, in order."""
        raise NotImplementedError


@dataclass(frozen=True)
class SmoothedLoss(Loss):
    """A loss whose corner is rounded over `width`; `terms` describes the rounded one."""

    least_curvature_share = 1.0
    width: float = 1.0

    def with_width(self, width: float) -> Self:
        return replace(self, width=width)

    @abstractmethod
    def gap(self, y: Array, raw: Array) -> Array:
        """Per row, the true loss less its lower bound with the rounded slope.

        At the rounded optimum the mean of this bounds the distance to the true optimum.
        """


class Ramp(NamedTuple):
    """`max(excess, 0)`, with a parabola within `width` of the corner."""

    excess: Array
    width: float

    @property
    def slope(self) -> Array:
        return (self.excess / (2 * self.width) + 0.5).clip(0, 1)

    def terms(self) -> tuple[Array, Array, Array]:
        slope = self.slope
        curvature = (np.abs(self.excess) <= self.width) / (2 * self.width)
        return slope * (self.excess + self.width * (1 - slope)), slope, curvature

    def gap(self) -> Array:
        return np.maximum(self.excess, 0) - self.slope * self.excess


def row_sums(values: Array) -> Array:
    """Not by BLAS, whose rounding depends on a row's place in the block."""
    return values[:, 0] if values.shape[1] == 1 else _row_sums(np.ascontiguousarray(values))


@kernel
def _row_sums(values: Array) -> Array:
    sums = np.empty(len(values))
    for row in range(len(values)):
        total = 0.0
        for column in range(values.shape[1]):
            total += values[row, column]
        sums[row] = total
    return sums
