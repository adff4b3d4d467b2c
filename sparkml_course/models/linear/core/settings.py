"""This module defines the settings of a linear fit, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class Bounds:
    """Bounds are outputs x features for the coefficients, and one for each output's intercept.

    They are false if none is set.
    """

    lower: Any = None
    upper: Any = None
    lower_intercepts: Any = None
    upper_intercepts: Any = None

    @property
    def on_intercepts(self) -> bool:
        """Whether any intercept is bounded."""
        return self.lower_intercepts is not None or self.upper_intercepts is not None

    def __bool__(self) -> bool:
        return any(bound is not None for bound in vars(self).values())


@dataclass(frozen=True)
class LinearSettings:
    """The settings hold a linear estimator's Params, apart from its loss."""

    l1: float = 0.0
    l2: float = 0.0
    penalty: str = "elasticNet"  # "elasticNet" uses `l1` and `l2`, and any other `strength`
    strength: float = 0.0
    groups: Sequence[int] | None = None  # each feature's group, for "groupLasso"
    concavity: float | None = None  # for "mcp" and "scad"
    matrix: Sequence[Sequence[float]] | None = None  # for "mahalanobis"
    bounds: Bounds = Bounds()
    fit_intercept: bool = True
    standardization: bool = True
    solver: str = "auto"
    optimizer: str = "svrg"  # for the solver "sgd"
    max_iter: int = 100
    tol: float = 1e-6
    seed: int = 0
    bounded_features: bool = False  # whether the features are known to have no outliers

    def scale_penalty(self, factor: float) -> LinearSettings:
        """Return the settings with the penalty's strength multiplied by `factor`."""
        return replace(
            self, l1=self.l1 * factor, l2=self.l2 * factor, strength=self.strength * factor
        )

    @property
    def is_unregularized(self) -> bool:
        """Whether there is no penalty and no bound, so that the loss alone decides the fit."""
        return not (self.l1 or self.l2 or self.strength or self.bounds)


@dataclass(frozen=True)
class LinearFit:
    """A linear fit holds the coefficients that a solver found, and how it got there."""

    weights: Array  # features x outputs
    intercepts: Array
    solver: str
    history: tuple[float, ...]  # the objective at the start and after each step
    convergence_message: str | None = None  # why this is not the optimum
    scale: float = 1.0  # of the errors, where Huber's loss learns it

    @classmethod
    def constant(cls, width: int, intercepts: Array) -> LinearFit:
        """Return the fit of a model that has intercepts only."""
        return cls(np.zeros((width, len(intercepts))), intercepts, "none", (0.0,))
