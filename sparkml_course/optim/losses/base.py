"""This module defines the interface that a loss implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from sparkml_course.numerics.matrices import Array


class Terms(NamedTuple):
    """The terms of a loss are its value and its first two derivatives, for each row."""

    value: Array  # rows: the loss, summed over the outputs
    gradient: Array  # rows x outputs: the first derivative with respect to `raw`
    hessian: Array  # rows x outputs: the second derivative, or if not convex a positive bound on it


class Loss(ABC):
    """A loss scores raw predictions against labels, row by row.

    To add one, write a frozen dataclass that implements `terms`. It is pickled and sent to the
    executors, which must be able to import it. Its `repr` must tell different settings apart, as a
    dataclass's does. The linear solvers assume that its value is never negative.

    A loss for class labels derives from `ClassificationLoss`. A loss with a kink, such as the
    absolute error, derives from `SmoothedLoss`.
    """

    # A loss that is not convex sets this to False, which limits it to the first-order solvers.
    convex: ClassVar[bool] = True
    # Whether the loss depends only on differences between outputs, as the softmax does. Such a
    # loss also implements `pair_hessians`.
    coupled: ClassVar[bool] = False
    # Solvers that scale by the Hessian's diagonal raise each entry to at least this fraction of
    # the rows' mean hessian. Make it high if a small step can switch a row's hessian on or off.
    min_hessian_fraction: ClassVar[float] = 1e-2

    @abstractmethod
    def terms(self, y: Array, raw: Array) -> Terms:
        """Return each row's loss and its derivatives with respect to `raw`.

        `raw` is rows x outputs. For regression `y` has the same shape, and for classification it
        holds one class index for each row. The caller applies the rows' weights. The arguments must
        not be changed.
        """

    def gradient(self, y: Array, raw: Array) -> Array:
        """Return `terms(y, raw).gradient`. Override this where the gradient alone is cheaper."""
        return self.terms(y, raw).gradient

    def pair_hessians(self, y: Array, raw: Array) -> Iterable[Array]:
        """Return minus the mixed second derivative of a coupled loss, for each pair of outputs.

        Each array has one value for each row. The pairs come in the order of
        `itertools.combinations(range(outputs), 2)`.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class SmoothedLoss(Loss):
    """A smoothed loss stands in for a loss with a kink, which it smooths over `width`.

    A subclass implements `terms` for the smoothed loss at `self.width`, and `duality_gap`. The
    solvers start with a large width, and shrink it until the gap is within their tolerance. As
    `width` is the first field, give a subclass's other fields defaults and pass them by keyword.
    """

    min_hessian_fraction = 1.0
    width: float = 1.0

    def with_width(self, width: float) -> Self:
        """Return the loss smoothed over `width`. A loss that is exact at some width stops there."""
        return replace(self, width=width)

    @abstractmethod
    def duality_gap(self, y: Array, raw: Array) -> Array:
        """Return, for each row, the true loss less its best linear lower bound of a given gradient.

        That gradient is the smoothed loss's at `raw`. The result is never negative, and at the
        smoothed optimum its mean bounds how far the true objective is above its minimum.
        """


class Ramp(NamedTuple):
    """A ramp is `max(excess, 0)`, with a parabola in place of the kink within `width` of zero."""

    excess: Array
    width: float

    @property
    def gradient(self) -> Array:
        """The derivative with respect to `excess`, which runs from zero to one."""
        return (self.excess / (2 * self.width) + 0.5).clip(0, 1)

    def terms(self) -> tuple[Array, Array, Array]:
        """Return the value, gradient and hessian, each shaped like `excess`."""
        gradient = self.gradient
        hessian = (np.abs(self.excess) <= self.width) / (2 * self.width)
        return gradient * (self.excess + self.width * (1 - gradient)), gradient, hessian

    def duality_gap(self) -> Array:
        """Return each element's gap, as `SmoothedLoss.duality_gap` defines it."""
        return np.maximum(self.excess, 0) - self.gradient * self.excess
