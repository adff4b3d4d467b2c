"""This module implements Newton's method for data with outliers, whose loss it takes exactly.

An outlier's loss is flat on one side of a plane through the coefficients and very steep on the
other, so a quadratic describes it only within a tiny distance. Each step therefore minimises the
inliers' quadratic model plus the outliers' exact loss, by inner Newton steps with an exact line
search. That takes one pass over the inliers and many over the outliers, which are usually few and
held on the driver.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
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
from sparkml_course.optim.solver import Evaluation, HessianMode

_MAX_INNER_STEPS = 200
_IDLE_STEPS = 3  # an outlier's large hessian can keep a step or two from making progress
_COARSE_STEPS = np.append(0, 4.0 ** np.arange(-30, 31))
_MAX_REFINEMENTS = 18
_RANK_TOLERANCE = 1e-13


@dataclass(frozen=True)
class OutlierNewton(Newton):
    """This solver is `Newton` for a `LinearObjective` whose outliers have been set apart."""

    def _propose(
        self, objective: Any, current: Evaluation, damping: float, tolerance: float
    ) -> tuple[Array, float]:
        outliers, penalty = objective.of_outliers(), objective.penalty
        hessians = np.array([damped(hessian, damping) for hessian in current.hessian])
        if objective.loss.coupled and penalty.is_smooth:
            # The loss ignores what all classes share, and an outlier's rounding would drive it.
            outputs, size = current.point.shape
            hessians += np.kron(np.full((outputs, outputs), 1 / outputs), np.eye(size))
        # The softmax's loss is the logarithm of a sum near one, and is rounded as that sum is.
        rounding = 1e-14 * (current.value + isinstance(objective.loss, Softmax))
        inner_tolerance, target, converged = max(1e-4 * tolerance, rounding), current.point, True
        # Independent outputs meet their outliers' planes at different steps, so each goes alone.
        for group, hessian in enumerate(hessians):
            subproblem = _Subproblem(current, group, hessian, penalty, outliers, inner_tolerance)
            target, done = subproblem.minimize(target)
            converged &= done
        before = outliers.evaluate(current.point, HessianMode.NONE).value
        after = outliers.evaluate(target, HessianMode.NONE).value
        predicted = current.predicted_decrease(target, penalty) + before - after
        return target, predicted if converged else max(predicted, 4 * tolerance)


@dataclass(frozen=True)
class _Subproblem:
    """A subproblem is what one outer step minimises, over one group of outputs.

    It is the inliers' quadratic model about `center`, plus the penalty's non-smooth part and the
    outliers' loss. Points have all the outputs, but gradients and moves have only the group's.
    """

    center: Evaluation
    group: int  # an index into `center.groups`
    hessian: Array  # the inliers' Hessian for this group, damped
    penalty: Penalty
    outliers: LinearObjective
    tolerance: float

    def minimize(self, point: Array) -> tuple[Array, bool]:
        """Return `point` with this group's outputs at their optimum, and whether it converged."""
        idle, negligible = 0, 10 * self.tolerance
        for _ in range(_MAX_INNER_STEPS):
            point, decrease, is_blocked = self._step(point)
            idle = 0 if decrease > negligible else idle + (not is_blocked)
            if self._max_decrease(point) <= negligible or idle == _IDLE_STEPS:
                return point, True
        return point, False

    @cached_property
    def _outputs(self) -> slice:
        return self.center.groups[self.group]

    @cached_property
    def _factor(self) -> Array:
        return _cholesky(self.hessian)

    @cached_property
    def _few_outliers(self) -> Block | None:
        """The outliers, if their rows are much smaller than the Hessian that they make."""
        if self.outliers.loss.coupled or self.outliers.rows.execution != "local":
            return None
        blocks: list[Block] = self.outliers.rows.reduce(list)
        are_few = 4 * sum(len(block.w) for block in blocks) <= len(self.hessian)
        return concatenate(blocks) if are_few else None

    def _max_decrease(self, point: Array) -> float:
        """Bound the decrease that is left, by ignoring the outliers' Hessian, which lowers it."""
        if not (self.penalty.is_smooth and self.outliers.loss.convex):
            return np.inf
        gradient = self._derivatives(point, HessianMode.NONE)[0].ravel()
        step = linalg.cho_solve((self._factor, False), gradient, check_finite=False)
        return float(gradient @ step) / 2

    def _step(self, point: Array) -> tuple[Array, float, bool]:
        """Return the next point, the decrease, and whether an outlier cut the step short."""
        outputs, decrease, is_blocked = self._outputs, 0.0, False
        penalty = self.penalty.for_outputs(outputs)
        if not penalty.is_smooth:  # this finds the coefficients that a kink or a bound holds
            gradient, hessians = self._derivatives(point, HessianMode.FULL)
            quadratic = Quadratic(self.hessian + hessians[self.group], gradient, point[outputs])
            move = quadratic.minimize(penalty, self.tolerance)[0] - point[outputs]
            point, decrease, is_blocked = self._search(point, move, 1.0)
        at, move = point[outputs], np.zeros_like(point[outputs])
        is_free = ~penalty.is_active(at) & (at != 0 if penalty.nonsmooth else True)
        if is_free.any():
            free, few = np.ix_(is_free.ravel(), is_free.ravel()), self._few_outliers
            mode = HessianMode.FULL if few is None else HessianMode.NONE
            gradient, hessians = self._derivatives(point, mode)
            if few is None:
                diagonal = self.hessian.diagonal()[is_free.ravel()]
                root = _square_root(hessians[self.group][free], diagonal)
            else:
                root = self.outliers.hessian_root(few, point, self.group)[:, is_free[0]]
            factor = self._factor if is_free.all() else _cholesky(self.hessian[free])
            gradient = penalty.pseudo_gradient(at, gradient) + _nonsmooth_gradient(penalty, at)
            move[is_free] = -_solve_sum(factor, root, gradient[is_free])
        point, further, is_short = self._search(point, move, _max_step(penalty, at, move))
        return point, decrease + further, is_short and (is_blocked or penalty.is_smooth)

    def _inlier_gradient(self, point: Array) -> Array:
        move, gradient = (point - self.center.point)[self._outputs], self.center.gradient
        return gradient[self._outputs] + (self.hessian @ move.ravel()).reshape(move.shape)

    def _derivatives(self, point: Array, mode: HessianMode) -> tuple[Array, Array]:
        """Return the gradient of the smooth part, and the outliers' Hessians for all groups."""
        outliers = self.outliers.evaluate(point, mode)
        return self._inlier_gradient(point) + outliers.gradient[self._outputs], outliers.hessian

    def _search(self, point: Array, move: Array, max_step: float) -> tuple[Array, float, bool]:
        """Search along `move`, up to `max_step` times its length, and return what `_step` does."""
        direction = np.zeros_like(point)
        direction[self._outputs] = move
        linear = float(np.vdot(self._inlier_gradient(point), move))
        quadratic = float(move.ravel() @ self.hessian @ move.ravel())

        def values_at(steps: Array) -> Array:
            values = self.outliers.values_along(point, direction, steps)
            if not self.penalty.is_smooth:
                values += [self.penalty.nonsmooth_value(point + step * direction) for step in steps]
            return values + steps * (linear + steps * quadratic / 2)

        step, decrease = _exact_line_search(values_at, max_step, self.tolerance)
        return self.penalty.project(point + step * direction), decrease, step < min(max_step, 1) / 2


def _nonsmooth_gradient(penalty: Penalty, point: Array) -> Array:
    """Return the gradient of a `NonSmoothPenalty`, which its prox follows for a short step."""
    if penalty.nonsmooth is None:
        return np.zeros_like(point)
    step = penalty.nonsmooth.uniform_steps(np.full_like(point, 1e-6))
    return (point - penalty.nonsmooth.scaled_prox(point, step)) / step


def _max_step(penalty: Penalty, point: Array, move: Array) -> float:
    """Return the multiple of `move` at which it meets a bound."""
    if penalty.box is None:
        return np.inf
    room = np.abs(np.where(move < 0, *penalty.box) - point)
    return float((room[move != 0] / np.abs(move[move != 0])).min(initial=np.inf))


def _exact_line_search(
    values_at: Callable[[Array], Array], max_step: float, tolerance: float
) -> tuple[float, float]:
    """Return the best step up to `max_step` and its decrease, narrowing the range each pass."""
    full = min(1.0, max_step)
    steps = np.unique(np.minimum(_COARSE_STEPS, max_step))
    values = values_at(steps)
    start, at_full = values[0], values[np.searchsorted(steps, full)]
    best = int(values.argmin())
    if steps[best] == full and at_full < start - tolerance:
        return full, float(start - at_full)
    for _ in range(_MAX_REFINEMENTS):
        low, high = max(best - 1, 0), min(best + 1, len(steps) - 1)
        if max(values[low], values[high]) <= values[best] + tolerance:
            break
        steps = np.linspace(steps[low], steps[high], 17)
        values = values_at(steps)
        best = int(values.argmin())
    minimum, step = values[best], float(steps[best])
    if at_full <= minimum + tolerance:
        return full, float(start - at_full)
    if step > full:
        return step, float(start - minimum)
    # An outlier blocks the step. Ending just inside its steep side lets the next see its hessian.
    steps = step + (full - step) * _COARSE_STEPS[_COARSE_STEPS <= 1]
    for _ in range(_MAX_REFINEMENTS):
        rises = values_at(steps) - minimum
        last = int(np.flatnonzero(rises[:-1] <= tolerance).max(initial=0))
        if rises[last] > tolerance / 20:
            break
        steps, last = np.linspace(steps[last], steps[last + 1], 17), 0
    return float(steps[last]), float(start - minimum)


def _cholesky(definite: Array) -> Array:
    return linalg.cholesky(definite, check_finite=False)


def _square_root(hessian: Array, other_diagonal: Array) -> Array:
    """Return rows whose Gram matrix is `hessian`, but for entries that `other_diagonal` dwarfs."""
    size = np.sqrt(hessian.diagonal() * (hessian.diagonal() > 1e-20 * other_diagonal))
    scaled = hessian * np.outer(*[ratio(1, size)] * 2)
    factor, order, rank, _ = linalg.lapack.dpstrf(scaled, tol=_RANK_TOLERANCE)
    return np.triu(factor[:rank])[:, np.argsort(order)] * size


def _solve_sum(triangle: Array, root: Array, right: Array) -> Array:
    """Solve `(triangle.T @ triangle + root.T @ root) @ x = right`. Forming the sum loses digits."""
    if len(root):
        triangle = linalg.lapack.dtpqrt(0, min(32, len(right)), triangle, root)[0]
    return linalg.cho_solve((triangle, False), right, check_finite=False)
