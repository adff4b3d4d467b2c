"""What a loss must give."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from sparkml_course.numerics.matrices import Array


class Terms(NamedTuple):
    value: Array  # per row
    gradient: Array  # per row and output
    hessian: Array  # per row and output; of a non-convex loss, a positive bound on it


class Loss(ABC):
    convex: ClassVar[bool] = True
    # Whether the loss depends only on differences between outputs, as the softmax does.
    coupled: ClassVar[bool] = False
    # Diagonal scaling takes no feature to be flatter than this share of the average. It is high
    # where curvature comes and goes with a small step.
    min_curvature_share: ClassVar[float] = 1e-2

    @abstractmethod
    def terms(self, y: Array, raw: Array) -> Terms: ...

    def gradient(self, y: Array, raw: Array) -> Array:
        return self.terms(y, raw).gradient

    def pair_curvatures(self, y: Array, raw: Array) -> Iterable[Array]:
        """For a coupled loss, minus the Hessian's entry for each pair of outputs, in order."""
        raise NotImplementedError


@dataclass(frozen=True)
class SmoothedLoss(Loss):
    """A loss whose corner is rounded over `width`; `terms` describes the rounded one."""

    min_curvature_share = 1.0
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
    def gradient(self) -> Array:
        return (self.excess / (2 * self.width) + 0.5).clip(0, 1)

    def terms(self) -> tuple[Array, Array, Array]:
        slope = self.gradient
        curvature = (np.abs(self.excess) <= self.width) / (2 * self.width)
        return slope * (self.excess + self.width * (1 - slope)), slope, curvature

    def gap(self) -> Array:
        return np.maximum(self.excess, 0) - self.gradient * self.excess
