"""This module defines the penalties that solvers know only by their value and their prox."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from sparkml_course.numerics.matrices import Array, ratio


@dataclass(frozen=True)
class NonSmoothPenalty(ABC):
    """A non-smooth penalty is defined by its value and its proximal operator (prox).

    To add one, write a frozen dataclass that implements `penalty_values` and `prox`, and list it in
    `PENALTIES`. Both methods must apply `self.strength` themselves, and must not change their
    arguments. Any further field needs a default.

    Both take the coefficients `b` as an array of outputs x parameters, which may be only some of
    the model's. With `standardization=True` they are the coefficients of standardised features. The
    intercept appears as a zero, which `prox` cannot move.

    The other methods serve the solvers. They suit a penalty that treats each coefficient
    separately; one that ties coefficients together also overrides `uniform_steps`, `blocks` and
    `restrict`, as `GroupLasso` does.
    """

    # Set this if the penalty is convex. The default is always safe, but it rules out non-convex
    # losses and warm starts, and makes the solvers more cautious.
    convex: ClassVar[bool] = False
    strength: float  # the Param `regParam`
    scales: Array  # turns each solver parameter into a coefficient; zero leaves it unpenalised

    @abstractmethod
    def penalty_values(self, b: Array) -> Array:
        """Return an array whose sum is the penalty on `b`, usually one term for each coefficient.

        For the lasso it would be `self.strength * np.abs(b)`.
        """

    @abstractmethod
    def prox(self, b: Array, step: Array) -> Array:
        """Return the `z`, shaped like `b`, that minimises `(z - b)**2 / 2 + step * penalty(z)`.

        `step` holds a step size for each coefficient. It broadcasts against `b`, and may hold
        zeros. For the lasso the result would be
        `np.sign(b) * np.maximum(np.abs(b) - step * self.strength, 0)`.
        """

    def value(self, point: Array) -> float:
        """Return the penalty on a solver's point, whose coefficients are `point * scales`."""
        return float(self.penalty_values(point * self.scales).sum())

    def scaled_prox(self, point: Array, step: Array) -> Array:
        """Return the prox of a solver's point. `step` must come from `uniform_steps`."""
        shrunk = self.prox(point * self.scales, step * self.scales**2)
        return np.where(self.scales > 0, ratio(shrunk, self.scales), point)

    def uniform_steps(self, step: Array) -> Array:
        """Return the longest steps, none above `step`, for which `scaled_prox` is exact.

        Coefficients that the penalty ties together must share one step size.
        """
        return step

    def blocks(self) -> list[Array]:
        """Return the indices of each set of parameters that the penalty ties together."""
        return list(np.arange(len(self.scales))[:, None])

    def restrict(self, block: Array) -> Self:
        """Return the penalty on the parameters of one of the `blocks`."""
        return replace(self, scales=self.scales[block])


@dataclass(frozen=True)
class GroupLasso(NonSmoothPenalty):
    """The group lasso is the sum of `strength * sqrt(size) * norm` over groups of coefficients."""

    convex = True
    group: Array  # of each parameter, counted from zero; an unpenalised one is a group by itself
    size: Array  # the number of coefficients in each group

    def _norms(self, b: Array) -> Array:
        return np.sqrt([np.bincount(self.group, row * row, len(self.size)) for row in b])

    def penalty_values(self, b: Array) -> Array:
        return self.strength * np.sqrt(self.size) * self._norms(b)

    def prox(self, b: Array, step: Array) -> Array:
        threshold = step * self.strength * np.sqrt(self.size)[self.group]
        return b * np.maximum(1 - ratio(threshold, self._norms(b)[:, self.group]), 0)

    def uniform_steps(self, step: Array) -> Array:
        smallest = np.full((len(self.size), len(step)), np.inf)
        scaled = np.where(self.scales > 0, step * self.scales**2, np.inf)
        np.minimum.at(smallest, self.group, scaled.T)
        return np.where(self.scales > 0, ratio(smallest.T[:, self.group], self.scales**2), step)

    def blocks(self) -> list[Array]:
        order = np.argsort(self.group, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.group[order])) + 1)

    def restrict(self, block: Array) -> Self:
        size = self.size[self.group[block[:1]]]
        return replace(self, scales=self.scales[block], group=np.zeros(len(block), int), size=size)


@dataclass(frozen=True)
class _Piecewise(NonSmoothPenalty):
    """A piecewise penalty is quadratic in `abs(b)` on each of a few intervals.

    Its exact prox is therefore the best of a few candidates.
    """

    @abstractmethod
    def _candidates(self, size: Array, step: Array) -> list[Array]:
        """Return the minimiser on each interval, for coefficients of absolute value `size`."""

    def prox(self, b: Array, step: Array) -> Array:
        size = np.abs(b)
        options = np.array([0 * size, *self._candidates(size, step)])
        costs = (options - size) ** 2 / 2 + step * self.penalty_values(options)
        return np.sign(b) * np.choose(costs.argmin(axis=0), options)


@dataclass(frozen=True)
class L0(_Piecewise):
    """The L0 penalty is `strength` for each coefficient that is not zero."""

    def penalty_values(self, b: Array) -> Array:
        return self.strength * (b != 0)

    def _candidates(self, size: Array, step: Array) -> list[Array]:
        return [size]


@dataclass(frozen=True)
class MCP(_Piecewise):
    """The minimax concave penalty starts as the lasso and flattens evenly.

    It is constant from `concavity * strength` on.
    """

    concavity: float = 3.0

    def penalty_values(self, b: Array) -> Array:
        size = np.minimum(np.abs(b), self.concavity * self.strength)
        return self.strength * size - size**2 / (2 * self.concavity)

    def _candidates(self, size: Array, step: Array) -> list[Array]:
        plateau = self.concavity * self.strength
        quadratic = ratio(size - step * self.strength, 1 - step / self.concavity)
        return [quadratic.clip(0, plateau), np.maximum(size, plateau)]


@dataclass(frozen=True)
class SCAD(_Piecewise):
    """The smoothly clipped absolute deviation is the lasso up to `strength`, and then flattens.

    It is constant from `concavity * strength` on.
    """

    concavity: float = 3.7

    def penalty_values(self, b: Array) -> Array:
        size = np.minimum(np.abs(b), self.concavity * self.strength)
        excess = np.maximum(size - self.strength, 0)
        return self.strength * size - excess**2 / (2 * (self.concavity - 1))

    def _candidates(self, size: Array, step: Array) -> list[Array]:
        plateau, shrink = self.concavity * self.strength, step / (self.concavity - 1)
        linear = (size - step * self.strength).clip(0, self.strength)
        quadratic = ratio(size - shrink * plateau, 1 - shrink).clip(self.strength, plateau)
        return [linear, quadratic, np.maximum(size, plateau)]


# The choices of the Param `penalty`. None marks the quadratic and L1 penalties, which `Penalty`
# implements itself. A class is instantiated with `strength` and `scales`, and is also given the
# Param `concavity` if that is set and the class has a field of that name with a default.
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
