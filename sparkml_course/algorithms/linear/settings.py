"""What a linear fit is asked for, and the penalty that follows from it."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.penalties import ElasticNet


@dataclass(frozen=True)
class LinearSettings:
    l1: float = 0.0
    l2: float = 0.0
    fit_intercept: bool = True
    standardization: bool = True
    solver: str = "auto"
    max_iter: int = 100
    tol: float = 1e-6
    seed: int = 0

    @property
    def is_penalised(self) -> bool:
        return bool(self.l1 or self.l2)

    def penalty(self, spread: Array, inverse_scale: Array) -> ElasticNet:
        """On coefficients that were multiplied by their features' scale."""
        unit = inverse_scale * spread if self.standardization else inverse_scale
        return ElasticNet(self.l1 * unit, self.l2 * unit**2)


@dataclass(frozen=True)
class LinearFit:
    weights: Array  # features x outputs
    intercepts: Array
    solver: str
    history: tuple[float, ...]
    trouble: str | None = None  # why this is not the optimum

    @classmethod
    def constant(cls, width: int, intercepts: Array) -> "LinearFit":
        return cls(np.zeros((width, len(intercepts))), intercepts, "none", (0.0,))
