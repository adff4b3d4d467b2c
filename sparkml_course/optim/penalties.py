"""The penalty on a point, outputs x parameters: a smooth part, a cornered part and a box."""

from dataclasses import dataclass, replace

import numpy as np

from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.nonsmooth import NonSmoothPenalty


@dataclass(frozen=True)
class Penalty:
    """For each output, `sum(l1 * |b| + l2 * b**2 / 2) + b @ matrix @ b / 2 + corner(b)`."""

    l1: Array
    l2: Array
    matrix: Array | None = None
    nonsmooth: NonSmoothPenalty | None = None  # never with `l1` or a box
    box: Array | None = None  # the lower and the upper bounds: 2 x outputs x parameters

    @property
    def is_smooth(self) -> bool:
        return self.nonsmooth is None and self.box is None and not self.l1.any()

    @property
    def is_convex(self) -> bool:
        return self.nonsmooth is None or self.nonsmooth.convex

    def for_outputs(self, outputs: slice) -> Penalty:
        return self if self.box is None else replace(self, box=self.box[:, outputs])

    def smooth_gradient(self, point: Array) -> Array:
        return self.l2 * point if self.matrix is None else self.l2 * point + point @ self.matrix

    def smooth_diagonal(self) -> Array:
        return self.l2 if self.matrix is None else self.l2 + self.matrix.diagonal()

    def smooth_hessian(self) -> Array:
        return np.diag(self.l2) + (0 if self.matrix is None else self.matrix)

    def corner_value(self, point: Array) -> float:
        if self.nonsmooth:
            return self.nonsmooth.value(point)
        return float((self.l1 * np.abs(point)).sum()) if self.l1.any() else 0.0

    def value(self, point: Array) -> float:
        return self.corner_value(point) + float(np.vdot(self.smooth_gradient(point), point)) / 2

    def inside(self, point: Array) -> Array:
        return point if self.box is None else point.clip(self.box[0], self.box[1])

    def proximal(self, point: Array, step: Array) -> Array:
        """The minimiser, in the box, of the cornered part plus `sum((b - point)**2 / step) / 2`."""
        if self.nonsmooth:
            return self.nonsmooth.proximal(point, step)
        reach = step * self.l1
        return self.inside(point - np.minimum(np.maximum(point, -reach), reach))

    def steepest_slope(self, point: Array, gradient: Array) -> Array:
        """The smallest subgradient under L1 and the box, given the smooth part's gradient."""
        slope = gradient
        if self.l1.any():
            at_zero = gradient - np.clip(gradient, -self.l1, self.l1)
            slope = np.where(point == 0, at_zero, gradient + self.l1 * np.sign(point))
        if self.box is not None:
            slope = slope * np.where(slope > 0, point > self.box[0], point < self.box[1])
        return slope

    def is_held(self, point: Array) -> Array:
        """Which parameters sit on a corner or a bound."""
        held = (point == 0) & (self.l1 > 0)
        return held if self.box is None else held | (point == self.box).any(axis=0)
