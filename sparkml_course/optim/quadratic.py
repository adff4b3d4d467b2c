"""Minimise a convex quadratic plus the cornered part of a penalty, on the driver."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sparkml_course.numerics.jit import jit
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.nonsmooth import NonSmoothPenalty
from sparkml_course.optim.penalties import Penalty

# Below this share of the largest eigenvalue, a direction of a Gram matrix is rounding error.
_RANK_TOLERANCE = 1e-14
_SWEEPS_PER_TRY = 50
_SOLVES_PER_TRY = 20
_TRIES = 200
_BLOCK_SWEEPS = 3000


def solve_semidefinite(matrix: Array, right: Array) -> Array:
    """The solution of least norm once the diagonal is scaled to one. `right` is size x outputs."""
    solution = np.zeros_like(right)
    used = np.flatnonzero(matrix.diagonal() > 0)
    if not len(used):
        return solution
    scale = 1 / np.sqrt(matrix.diagonal()[used])[:, None]
    scaled, target = matrix[np.ix_(used, used)] * scale * scale.T, right[used] * scale
    factor, failed = linalg.lapack.dpotrf(scaled)
    if not failed and factor.diagonal().min() ** 2 > 1e-11:
        solution[used] = scale * linalg.cho_solve((factor, False), target, check_finite=False)
    else:
        values, vectors = np.linalg.eigh(scaled)
        kept = values > _RANK_TOLERANCE * values[-1]
        vectors = vectors[:, kept]
        solution[used] = scale * (vectors @ (vectors.T @ target / values[kept, None]))
    return solution


@dataclass(frozen=True)
class Quadratic:
    """`gradient @ d + d @ hessian @ d / 2`, where `d` is the flattened move from `point`."""

    hessian: Array
    gradient: Array  # outputs x parameters, like `point`
    point: Array

    def minimize(
        self, penalty: Penalty, precision: float, by_coordinates: bool = False
    ) -> tuple[Array, bool]:
        """Also says whether no coordinate can gain more than `precision`."""
        target, slope, shape = self.point.flatten(), self.gradient.flatten(), self.point.shape
        if penalty.is_smooth and not by_coordinates:
            target -= solve_semidefinite(self.hessian, slope[:, None])[:, 0]
            return target.reshape(shape), True
        if penalty.nonsmooth:
            settled = _descend_blocks(self.hessian, slope, target, penalty.nonsmooth, precision)
            return target.reshape(shape), settled
        l1, box = np.tile(penalty.l1, shape[0]), np.outer([-1, 1], np.full(len(target), np.inf))
        box = box if penalty.box is None else penalty.box.reshape(2, -1).copy()
        # Coordinate descent finds which coefficients are held; a linear solve on the others
        # spares the thousands of sweeps that correlated features would take.
        for _ in range(_TRIES):
            settled = _sweep(self.hessian, slope, target, l1, box, precision)
            for _ in range(_SOLVES_PER_TRY):
                if _solve_on_support(self.hessian, slope, target, l1, box):
                    break
            if settled:
                break
        return target.reshape(shape), settled


def _solve_on_support(hessian: Array, slope: Array, target: Array, l1: Array, box: Array) -> bool:
    """Move to the optimum for the present signs; say False if a corner or bound came first."""
    free = np.flatnonzero(((target != 0) | (l1 == 0)) & (target != box).all(axis=0))
    at, cornered = target[free], l1[free] > 0
    pull = slope[free] + l1[free] * np.sign(at)
    # Along collinear features only the L1 term slopes; a trace of ridge follows it to a corner.
    block = hessian[np.ix_(free, free)]
    block.flat[:: len(free) + 1] *= 1 + 1e-10
    move = -solve_semidefinite(block, pull[:, None])[:, 0]
    low = np.maximum(box[0, free], np.where(cornered & (at > 0), 0, -np.inf))
    high = np.minimum(box[1, free], np.where(cornered & (at < 0), 0, np.inf))
    with np.errstate(divide="ignore"):
        reach = np.abs((np.where(move < 0, low, high) - at) / move).min(initial=1)
    target[free] = (at + move * min(1, reach * (1 + 1e-12))).clip(low, high)
    slope += (target[free] - at) @ hessian[free]
    return bool(reach >= 1)


@jit
def _sweep(
    hessian: Array, slope: Array, target: Array, l1: Array, box: Array, precision: float
) -> bool:
    for _ in range(_SWEEPS_PER_TRY):
        best_gain = 0.0
        for j in range(len(target)):
            curvature = hessian[j, j]
            if curvature > 0:
                free = target[j] - slope[j] / curvature
                shrunk = max(abs(free) - l1[j] / curvature, 0.0)
                best = min(max(shrunk if free > 0 else -shrunk, box[0, j]), box[1, j])
                move, target[j] = best - target[j], best
                if move != 0:
                    for k in range(len(slope)):
                        slope[k] += move * hessian[j, k]
                    best_gain = max(best_gain, curvature * move * move)
        if best_gain <= precision:
            return True
    return False


def _descend_blocks(
    hessian: Array, slope: Array, target: Array, corner: NonSmoothPenalty, precision: float
) -> bool:
    """Block coordinate descent through the penalty's own proximal step."""
    size, steps, blocks = len(corner.unit), np.zeros(len(target)), []
    for block in corner.blocks():
        part = corner.on(block)
        unit = np.where(part.unit > 0, part.unit, 1)
        for places in (first + block for first in range(0, len(target), size)):
            top = np.linalg.eigvalsh(hessian[np.ix_(places, places)] / np.outer(unit, unit))[-1]
            if top > 0:
                steps[places] = 1 / (top * unit**2)
                blocks.append((places, part))
    for _ in range(_BLOCK_SWEEPS):
        # One step for all at once shows which few blocks are worth a visit.
        tried = corner.proximal((target - steps * slope).reshape(-1, size), steps.reshape(-1, size))
        restless = (tried.ravel() - target) ** 2 > np.maximum(precision * steps, 1e-28 * target**2)
        if not restless.any():
            return True
        for places, part in blocks:
            if restless[places].any():
                step = steps[places]
                best = part.proximal((target[places] - step * slope[places])[None], step)[0]
                slope += (best - target[places]) @ hessian[places]
                target[places] = best
    return False
