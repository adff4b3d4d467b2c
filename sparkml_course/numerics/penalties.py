"""Penalties on a matrix of coefficients, outputs x features."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class ElasticNet:
    """`sum(l1 * |b| + l2 * b**2 / 2)`, with strengths per feature or per coefficient."""

    l1: Array
    l2: Array

    @property
    def is_smooth(self) -> bool:
        return not self.l1.any()

    def corner_value(self, point: Array) -> float:
        return 0.0 if self.is_smooth else float((self.l1 * np.abs(point)).sum())

    def value(self, point: Array) -> float:
        return self.corner_value(point) + float(np.vdot(self.l2 * point, point)) / 2

    def proximal(self, point: Array, step: Array | float) -> Array:
        """The minimiser of `step * penalty(b) + |b - point|**2 / 2`."""
        reach = step * self.l1
        return (point - np.minimum(np.maximum(point, -reach), reach)) / (1 + step * self.l2)

    def steepest_slope(self, point: Array, gradient: Array) -> Array:
        """The smallest subgradient, given the gradient of everything but the L1 term."""
        if self.is_smooth:
            return gradient
        at_zero = gradient - np.clip(gradient, -self.l1, self.l1)
        return np.where(point == 0, at_zero, gradient + self.l1 * np.sign(point))
