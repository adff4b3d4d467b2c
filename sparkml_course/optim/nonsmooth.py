"""Penalties that are known by their value and their proximal step alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from sparkml_course.numerics.matrices import Array, ratio


@dataclass(frozen=True)
class NonSmoothPenalty(ABC):
    """Penalises `b = unit * point`, so a unit of zero leaves a parameter free."""

    convex: ClassVar[bool] = False
    strength: float
    unit: Array

    @abstractmethod
    def _values(self, b: Array) -> Array:
        """Terms that add up to the penalty."""

    @abstractmethod
    def _prox(self, b: Array, step: Array) -> Array:
        """The `z` that minimises `(z - b)**2 / 2 + step * penalty(z)`."""

    def value(self, point: Array) -> float:
        return float(self._values(point * self.unit).sum())

    def proximal(self, point: Array, step: Array) -> Array:
        """`step` must be one that `even` leaves as it is."""
        shrunk = self._prox(point * self.unit, step * self.unit**2)
        return np.where(self.unit > 0, ratio(shrunk, self.unit), point)

    def even(self, step: Array) -> Array:
        """The longest steps, none above `step`, for which `proximal` is exact."""
        return step

    def blocks(self) -> list[Array]:
        """The sets of parameters that the penalty ties together."""
        return list(np.arange(len(self.unit))[:, None])

    def on(self, block: Array) -> Self:
        return replace(self, unit=self.unit[block])


@dataclass(frozen=True)
class GroupLasso(NonSmoothPenalty):
    """`strength * sqrt(size) * norm` for each group."""

    convex = True
    group: Array  # of each parameter, counted from zero; free parameters have their own
    size: Array  # of each group

    def _norms(self, b: Array) -> Array:
        return np.sqrt([np.bincount(self.group, row * row, len(self.size)) for row in b])

    def _values(self, b: Array) -> Array:
        return self.strength * np.sqrt(self.size) * self._norms(b)

    def _prox(self, b: Array, step: Array) -> Array:
        reach = step * self.strength * np.sqrt(self.size)[self.group]
        return b * np.maximum(1 - ratio(reach, self._norms(b)[:, self.group]), 0)

    def even(self, step: Array) -> Array:
        least = np.full((len(self.size), len(step)), np.inf)
        np.minimum.at(least, self.group, np.where(self.unit > 0, step * self.unit**2, np.inf).T)
        return np.where(self.unit > 0, ratio(least.T[:, self.group], self.unit**2), step)

    def blocks(self) -> list[Array]:
        order = np.argsort(self.group, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.group[order])) + 1)

    def on(self, block: Array) -> Self:
        size = self.size[self.group[block[:1]]]
        return replace(self, unit=self.unit[block], group=np.zeros(len(block), int), size=size)


@dataclass(frozen=True)
class _Piecewise(NonSmoothPenalty):
    """Quadratic in `|b|` on each of a few pieces, so the best of a few candidates is exact."""

    @abstractmethod
    def _candidates(self, size: Array, step: Array) -> list[Array]: ...

    def _prox(self, b: Array, step: Array) -> Array:
        size = np.abs(b)
        options = np.array([0 * size, *self._candidates(size, step)])
        costs = (options - size) ** 2 / 2 + step * self._values(options)
        return np.sign(b) * np.choose(costs.argmin(axis=0), options)


@dataclass(frozen=True)
class L0(_Piecewise):
    """`strength` for each coefficient that is not zero."""

    def _values(self, b: Array) -> Array:
        return self.strength * (b != 0)

    def _candidates(self, size: Array, step: Array) -> list[Array]:
        return [size]


@dataclass(frozen=True)
class MCP(_Piecewise):
    """Starts as the lasso and flattens evenly, to a constant from `concavity * strength` on."""

    concavity: float = 3.0

    def _values(self, b: Array) -> Array:
        size = np.minimum(np.abs(b), self.concavity * self.strength)
        return self.strength * size - size**2 / (2 * self.concavity)

    def _candidates(self, size: Array, step: Array) -> list[Array]:
        flat = self.concavity * self.strength
        curved = ratio(size - step * self.strength, 1 - step / self.concavity)
        return [curved.clip(0, flat), np.maximum(size, flat)]


@dataclass(frozen=True)
class SCAD(_Piecewise):
    """The lasso up to `strength`, then flattens, to a constant from `concavity * strength` on."""

    concavity: float = 3.7

    def _values(self, b: Array) -> Array:
        size = np.minimum(np.abs(b), self.concavity * self.strength)
        past = np.maximum(size - self.strength, 0)
        return self.strength * size - past**2 / (2 * (self.concavity - 1))

    def _candidates(self, size: Array, step: Array) -> list[Array]:
        flat, bend = self.concavity * self.strength, step / (self.concavity - 1)
        straight = (size - step * self.strength).clip(0, self.strength)
        curved = ratio(size - bend * flat, 1 - bend).clip(self.strength, flat)
        return [straight, curved, np.maximum(size, flat)]


# Every penalty by name. The quadratic and L1 ones are no `NonSmoothPenalty`: `Penalty` has them
# itself.
PENALTIES: dict[str, type[NonSmoothPenalty] | None] = {
    "elasticNet": None,
    "ridge": None,
    "lasso": None,
    "groupLasso": GroupLasso,
    "mahalanobis": None,
    "mcp": MCP,
    "scad": SCAD,
    "l0": L0,
}
