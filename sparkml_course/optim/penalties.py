"""This module defines the whole penalty on a point: a smooth part, a non-smooth part and bounds.

A point is outputs x parameters, and so is every array that a method takes or returns unless it says
otherwise.
"""

from dataclasses import dataclass, replace

import numpy as np

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.nonsmooth import NonSmoothPenalty


@dataclass(frozen=True)
class Penalty:
    """A penalty adds up these terms over each output's parameters `b`, within the bounds in `box`.

    smooth:      sum(l2 * b**2) / 2 + b @ matrix @ b / 2
    non-smooth:  sum(l1 * abs(b)), or else nonsmooth.value(b)
    """

    l1: Array  # a strength for each parameter, as in `l2`
    l2: Array
    matrix: Array | None = None  # parameters x parameters
    nonsmooth: NonSmoothPenalty | None = None  # never with `l1` or a box
    box: Array | None = None  # the lower and the upper bounds: 2 x outputs x parameters

    @property
    def is_smooth(self) -> bool:
        """Whether the penalty has neither a non-smooth part nor bounds."""
        return self.nonsmooth is None and self.box is None and not self.l1.any()

    @property
    def is_convex(self) -> bool:
        """Whether the penalty is convex, as all are but some `NonSmoothPenalty` classes."""
        return self.nonsmooth is None or self.nonsmooth.convex

    def for_outputs(self, outputs: slice) -> Penalty:
        """Return the penalty on some of the outputs."""
        return self if self.box is None else replace(self, box=self.box[:, outputs])

    def smooth_gradient(self, point: Array) -> Array:
        """Return the gradient of the smooth part."""
        return self.l2 * point if self.matrix is None else self.l2 * point + point @ self.matrix

    def smooth_diagonal(self) -> Array:
        """Return the diagonal of `smooth_hessian`."""
        return self.l2 if self.matrix is None else self.l2 + self.matrix.diagonal()

    def smooth_hessian(self) -> Array:
        """Return the smooth part's Hessian for any one output, parameters x parameters."""
        return np.diag(self.l2) + (0 if self.matrix is None else self.matrix)

    def nonsmooth_value(self, point: Array) -> float:
        """Return the value of the non-smooth part."""
        if self.nonsmooth:
            return self.nonsmooth.value(point)
        return float((self.l1 * np.abs(point)).sum()) if self.l1.any() else 0.0

    def value(self, point: Array) -> float:
        """Return the value of both parts. The bounds are not checked."""
        return self.nonsmooth_value(point) + float(np.vdot(self.smooth_gradient(point), point)) / 2

    def project(self, point: Array) -> Array:
        """Return the nearest point within the bounds."""
        return point if self.box is None else point.clip(self.box[0], self.box[1])

    def prox(self, point: Array, step: Array) -> Array:
        """Return the prox of the non-smooth part, with a step size for each parameter.

        It is the `b` within the bounds that minimises
        `nonsmooth_value(b) + sum((b - point)**2 / step) / 2`.
        """
        if self.nonsmooth:
            return self.nonsmooth.scaled_prox(point, step)
        threshold = step * self.l1
        return self.project(point - np.minimum(np.maximum(point, -threshold), threshold))

    def pseudo_gradient(self, point: Array, gradient: Array) -> Array:
        """Return the objective's subgradient of least norm under L1 and the bounds.

        It is zero at an optimum. `gradient` is that of the objective's smooth part.
        """
        result = gradient
        if self.l1.any():
            at_zero = gradient - np.clip(gradient, -self.l1, self.l1)
            result = np.where(point == 0, at_zero, gradient + self.l1 * np.sign(point))
        if self.box is not None:
            result = result * np.where(result > 0, point > self.box[0], point < self.box[1])
        return result

    def is_active(self, point: Array) -> Array:
        """Return a mask of the parameters that sit on the L1 term's kink at zero, or on a bound."""
        at_kink = (point == 0) & (self.l1 > 0)
        return at_kink if self.box is None else at_kink | (point == self.box).any(axis=0)
