"""What a linear fit is asked for, and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class Bounds:
    """Outputs x features for the coefficients, one for each output for the intercepts."""

    lower: Any = None
    upper: Any = None
    lower_intercepts: Any = None
    upper_intercepts: Any = None

    @property
    def on_intercepts(self) -> bool:
        return self.lower_intercepts is not None or self.upper_intercepts is not None

    def __bool__(self) -> bool:
        return any(bound is not None for bound in vars(self).values())


@dataclass(frozen=True)
class LinearSettings:
    l1: float = 0.0
    l2: float = 0.0
    penalty: str = "elasticNet"  # which is `l1` and `l2`; any other has `strength`
    strength: float = 0.0
    groups: Sequence[int] | None = None
    concavity: float | None = None
    matrix: Sequence[Sequence[float]] | None = None
    bounds: Bounds = Bounds()
    fit_intercept: bool = True
    standardization: bool = True
    solver: str = "auto"
    optimizer: str = "svrg"
    max_iter: int = 100
    tol: float = 1e-6
    seed: int = 0
    bounded_features: bool = False  # if so, none is searched for outliers

    def times(self, factor: float) -> LinearSettings:
        """With the penalty that much stronger."""
        return replace(
            self, l1=self.l1 * factor, l2=self.l2 * factor, strength=self.strength * factor
        )

    @property
    def is_free(self) -> bool:
        """Whether nothing but the loss decides the coefficients."""
        return not (self.l1 or self.l2 or self.strength or self.bounds)


@dataclass(frozen=True)
class LinearFit:
    weights: Array  # features x outputs
    intercepts: Array
    solver: str
    history: tuple[float, ...]
    convergence_message: str | None = None  # why this is not the optimum
    scale: float = 1.0  # of the errors, where Huber's loss learns it

    @classmethod
    def constant(cls, width: int, intercepts: Array) -> LinearFit:
        return cls(np.zeros((width, len(intercepts))), intercepts, "none", (0.0,))
