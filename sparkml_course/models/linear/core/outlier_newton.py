"""Newton's method for data with outliers, whose loss it takes exactly.

An outlier's loss is flat on one side of a plane through the coefficients and very steep on the
other, and a quadratic describes it only within a tiny distance. So each step minimises the other
rows' quadratic model plus the outliers' own loss, by Newton steps with an exact line search. That
takes many passes over the outliers, which as a rule are few and on the driver.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg

from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.models.linear.core.objective import LinearObjective
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.optim.losses import Softmax
from sparkml_course.optim.newton import Newton, damped
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.quadratic import Quadratic
from sparkml_course.optim.solver import Curvature, Evaluation

_MAX_INNER_STEPS = 200
_IDLE_STEPS = 3  # an outlier's curvature can hide the gain from a step or two
_COARSE_STEPS = np.append(0, 4.0 ** np.arange(-30, 31))
_MAX_REFINEMENTS = 18
_RANK_TOLERANCE = 1e-13


@dataclass(frozen=True)
class OutlierNewton(Newton):
    def _propose(
        self, objective: Any, here: Evaluation, damping: float, precision: float
    ) -> tuple[Array, float]:
        outliers, penalty = objective.of_outliers(), objective.penalty
        hessians = np.array([damped(hessian, damping) for hessian in here.hessian])
        if objective.loss.coupled and penalty.is_smooth:
            # The loss ignores what all classes share, and an outlier's rounding would drive it.
            outputs, size = here.point.shape
            hessians += np.kron(np.full((outputs, outputs), 1 / outputs), np.eye(size))
        # The softmax's loss is the logarithm of a sum near one, and is rounded as that sum is.
        rounding = 1e-14 * (here.value + isinstance(objective.loss, Softmax))
        model = _Model(here, hessians, penalty, outliers, max(1e-4 * precision, rounding))
        target, settled = model.minimize()
        before, after = (outliers.evaluate(at, Curvature.NONE).value for at in (here.point, target))
        promised = here.promise(target, penalty) + before - after
        return target, promised if settled else max(promised, 4 * precision)


@dataclass(frozen=True)
class _Model:
    """The inliers' quadratic about `center`, the penalty's cornered part and the outliers' loss."""

    center: Evaluation
    hessians: Array
    penalty: Penalty
    outliers: LinearObjective
    precision: float

    def minimize(self) -> tuple[Array, bool]:
        """Also say whether the optimum was reached."""
        point = self.center.point
        # Independent outputs meet their outliers' planes at different steps, so each goes alone.
        outputs, settled = len(point) // len(self.hessians), True
        for group in range(len(self.hessians)):
            own, idle = slice(group * outputs, (group + 1) * outputs), 0
            for _ in range(_MAX_INNER_STEPS):
                point, gain, is_blocked = self._step(point, group, own)
                idle = 0 if gain > 10 * self.precision else idle + (not is_blocked)
                if self._max_gain(point, group, own) <= 10 * self.precision:
                    idle = _IDLE_STEPS
                if idle == _IDLE_STEPS:
                    break
            settled &= idle == _IDLE_STEPS
        return point, settled

    @cached_property
    def _factors(self) -> list[Array]:
        return [_cholesky(hessian) for hessian in self.hessians]

    @cached_property
    def _few_outliers(self) -> Block | None:
        """Return the outliers if their rows are much smaller than the Hessian that they make."""
        if self.outliers.loss.coupled or self.outliers.rows.execution != "local":
            return None
        blocks: list[Block] = self.outliers.rows.reduce(list)
        are_few = 4 * sum(len(block.w) for block in blocks) <= self.hessians.shape[1]
        return concatenate(blocks) if are_few else None

    def _max_gain(self, point: Array, group: int, own: slice) -> float:
        """Bound the gain that is left, by leaving out the outliers' curvature, which lowers it."""
        if not (self.penalty.is_smooth and self.outliers.loss.convex):
            return np.inf
        gradient = self._gradient(point, group, own).ravel()
        step = linalg.cho_solve((self._factors[group], False), gradient, check_finite=False)
        return float(gradient @ step) / 2

    def _step(self, point: Array, group: int, own: slice) -> tuple[Array, float, bool]:
        """Return the next point, the gain, and whether an outlier cut the step short."""
        penalty, hessian, gain = self.penalty.for_outputs(own), self.hessians[group], 0.0
        is_blocked = False
        if not penalty.is_smooth:  # this finds the coefficients that a corner or a bound holds
            gradient, steep = self._derivatives(point, group, own)
            quadratic = Quadratic(hessian + steep, gradient, point[own])
            move = quadratic.minimize(penalty, self.precision)[0] - point[own]
            point, gain, is_blocked = self._search(point, group, own, move, 1.0)
        at, move = point[own], np.zeros_like(point[own])
        is_free = ~penalty.is_held(at) & (at != 0 if penalty.nonsmooth else True)
        if is_free.any():
            free = np.ix_(is_free.ravel(), is_free.ravel())
            if self._few_outliers is None:
                gradient, steep = self._derivatives(point, group, own)
                root = _square_root(steep[free], hessian.diagonal()[is_free.ravel()])
            else:
                gradient = self._gradient(point, group, own)
                root = self.outliers.hessian_root(self._few_outliers, point, group)[:, is_free[0]]
            factor = self._factors[group] if is_free.all() else _cholesky(hessian[free])
            slope = penalty.steepest_slope(at, gradient) + _corner_gradient(penalty, at)
            move[is_free] = -_solve_sum(factor, root, slope[is_free])
        point, more, is_short = self._search(point, group, own, move, _reach(penalty, at, move))
        return point, gain + more, is_short and (is_blocked or penalty.is_smooth)

    def _inlier_gradient(self, point: Array, group: int, own: slice) -> Array:
        move = (point - self.center.point)[own]
        return self.center.gradient[own] + (self.hessians[group] @ move.ravel()).reshape(move.shape)

    def _gradient(self, point: Array, group: int, own: slice) -> Array:
        found = self.outliers.evaluate(point, Curvature.NONE)
        return self._inlier_gradient(point, group, own) + found.gradient[own]

    def _derivatives(self, point: Array, group: int, own: slice) -> tuple[Array, Array]:
        """Return the gradient of the smooth part, and the outliers' Hessian."""
        found = self.outliers.evaluate(point, Curvature.FULL)
        return self._inlier_gradient(point, group, own) + found.gradient[own], found.hessian[group]

    def _search(
        self, point: Array, group: int, own: slice, move: Array, reach: float
    ) -> tuple[Array, float, bool]:
        direction = np.zeros_like(point)
        direction[own] = move
        slope = float(np.vdot(self._inlier_gradient(point, group, own), move))
        curvature = float(move.ravel() @ self.hessians[group] @ move.ravel())
        values_at = partial(self._values_along, point, direction, slope, curvature)
        step, gain = _exact_step(values_at, reach, self.precision)
        return self.penalty.inside(point + step * direction), gain, step < min(reach, 1) / 2

    def _values_along(
        self, point: Array, direction: Array, slope: float, curvature: float, steps: Array
    ) -> Array:
        values = self.outliers.values_along(point, direction, steps)
        if not self.penalty.is_smooth:
            values += [self.penalty.corner_value(point + step * direction) for step in steps]
        return values + steps * (slope + steps * curvature / 2)


def _corner_gradient(penalty: Penalty, point: Array) -> Array:
    """A corner is known by its proximal step, and a short one follows its gradient."""
    if penalty.nonsmooth is None:
        return np.zeros_like(point)
    step = penalty.nonsmooth.even(np.full_like(point, 1e-6))
    return (point - penalty.nonsmooth.proximal(point, step)) / step


def _reach(penalty: Penalty, point: Array, move: Array) -> float:
    """Return the multiple of `move` at which it meets a bound."""
    if penalty.box is None:
        return np.inf
    room = np.abs(np.where(move < 0, *penalty.box) - point)
    return float((room[move != 0] / np.abs(move[move != 0])).min(initial=np.inf))


def _exact_step(
    values_at: Callable[[Array], Array], reach: float, precision: float
) -> tuple[float, float]:
    """Return the best step up to `reach` and its gain, narrowing the range with each pass."""
    whole = min(1.0, reach)
    steps = np.unique(np.minimum(_COARSE_STEPS, reach))
    values = values_at(steps)
    start, at_whole = values[0], values[np.searchsorted(steps, whole)]
    best = int(values.argmin())
    if steps[best] == whole and at_whole < start - precision:
        return whole, float(start - at_whole)
    for _ in range(_MAX_REFINEMENTS):
        low, high = max(best - 1, 0), min(best + 1, len(steps) - 1)
        if max(values[low], values[high]) <= values[best] + precision:
            break
        steps = np.linspace(steps[low], steps[high], 17)
        values = values_at(steps)
        best = int(values.argmin())
    least, step = values[best], float(steps[best])
    if at_whole <= least + precision:
        return whole, float(start - at_whole)
    if step > whole:
        return step, float(start - least)
    # An outlier blocks the step. Ending a trifle up its slope lets the next step see its curvature.
    steps = step + (whole - step) * _COARSE_STEPS[_COARSE_STEPS <= 1]
    for _ in range(_MAX_REFINEMENTS):
        rises = values_at(steps) - least
        last = int(np.flatnonzero(rises[:-1] <= precision).max(initial=0))
        if rises[last] > precision / 20:
            break
        steps, last = np.linspace(steps[last], steps[last + 1], 17), 0
    return float(steps[last]), float(start - least)


def _cholesky(definite: Array) -> Array:
    return linalg.cholesky(definite, check_finite=False)


def _square_root(steep: Array, other_diagonal: Array) -> Array:
    """Return rows whose Gram matrix is `steep`, but for what vanishes beside `other_diagonal`."""
    size = np.sqrt(steep.diagonal() * (steep.diagonal() > 1e-20 * other_diagonal))
    scaled = steep * np.outer(*[ratio(1, size)] * 2)
    factor, order, rank, _ = linalg.lapack.dpstrf(scaled, tol=_RANK_TOLERANCE)
    return np.triu(factor[:rank])[:, np.argsort(order)] * size


def _solve_sum(triangle: Array, root: Array, right: Array) -> Array:
    """Solve `(triangle.T @ triangle + root.T @ root) @ x = right`. Forming the sum loses digits."""
    if len(root):
        triangle = linalg.lapack.dtpqrt(0, min(32, len(right)), triangle, root)[0]
    return linalg.cho_solve((triangle, False), right, check_finite=False)
