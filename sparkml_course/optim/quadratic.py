"""This module minimises a convex quadratic plus the non-smooth part of a penalty.

It runs on the driver and takes no pass over the rows. A smooth penalty needs one linear solve. L1
and bounds use coordinate descent, and any other penalty uses block coordinate descent.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sparkml_course.numerics.jit import jit
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.nonsmooth import NonSmoothPenalty
from sparkml_course.optim.penalties import Penalty

# Below this fraction of the largest eigenvalue, a direction of a Gram matrix is rounding error.
_RANK_TOLERANCE = 1e-14
_SWEEPS_PER_ROUND = 50
_SOLVES_PER_ROUND = 20
_MAX_ROUNDS = 200
_BLOCK_SWEEPS = 3000


def solve_semidefinite(matrix: Array, right: Array) -> Array:
    """Solve `matrix @ x = right` for a positive semi-definite matrix. `right` is size x outputs.

    Where there are many solutions, return the one of least norm once the diagonal is scaled to one.
    """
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
    """A quadratic is `gradient @ d + d @ hessian @ d / 2`, for the flat move `d` from `point`."""

    hessian: Array
    gradient: Array  # outputs x parameters, like `point`
    point: Array

    def minimize(
        self, penalty: Penalty, tolerance: float, by_coordinates: bool = False
    ) -> tuple[Array, bool]:
        """Return the minimiser of the quadratic plus the penalty's non-smooth part.

        Also return whether it converged: no one coordinate can lower the sum by more than
        `tolerance`.
        """
        target, grad, shape = self.point.flatten(), self.gradient.flatten(), self.point.shape
        if penalty.is_smooth and not by_coordinates:
            target -= solve_semidefinite(self.hessian, grad[:, None])[:, 0]
            return target.reshape(shape), True
        if penalty.nonsmooth:
            converged = _descend_blocks(self.hessian, grad, target, penalty.nonsmooth, tolerance)
            return target.reshape(shape), converged
        l1, box = np.tile(penalty.l1, shape[0]), np.outer([-1, 1], np.full(len(target), np.inf))
        box = box if penalty.box is None else penalty.box.reshape(2, -1).copy()
        # Coordinate descent finds the coefficients at zero or a bound. A linear solve for the rest
        # spares the thousands of sweeps that correlated features would take.
        for _ in range(_MAX_ROUNDS):
            converged = _sweep(self.hessian, grad, target, l1, box, tolerance)
            for _ in range(_SOLVES_PER_ROUND):
                if _solve_on_support(self.hessian, grad, target, l1, box):
                    break
            if converged:
                break
        return target.reshape(shape), converged


def _solve_on_support(hessian: Array, grad: Array, target: Array, l1: Array, box: Array) -> bool:
    """Move `target` towards the optimum for its present signs, and keep `grad` up to date.

    Return False if a kink or a bound stopped it on the way.
    """
    free = np.flatnonzero(((target != 0) | (l1 == 0)) & (target != box).all(axis=0))
    values, has_kink = target[free], l1[free] > 0
    subgradient = grad[free] + l1[free] * np.sign(values)
    # Along collinear features only the L1 term has a gradient. A tiny ridge follows it to a kink.
    block = hessian[np.ix_(free, free)]
    block.flat[:: len(free) + 1] *= 1 + 1e-10
    move = -solve_semidefinite(block, subgradient[:, None])[:, 0]
    low = np.maximum(box[0, free], np.where(has_kink & (values > 0), 0, -np.inf))
    high = np.minimum(box[1, free], np.where(has_kink & (values < 0), 0, np.inf))
    with np.errstate(divide="ignore"):
        max_length = np.abs((np.where(move < 0, low, high) - values) / move).min(initial=1)
    target[free] = (values + move * min(1, max_length * (1 + 1e-12))).clip(low, high)
    grad += (target[free] - values) @ hessian[free]
    return bool(max_length >= 1)


@jit
def _sweep(
    hessian: Array, grad: Array, target: Array, l1: Array, box: Array, tolerance: float
) -> bool:
    """Run coordinate descent on `target` and `grad` in place, and return whether it converged."""
    for _ in range(_SWEEPS_PER_ROUND):
        max_decrease = 0.0
        for j in range(len(target)):
            diagonal = hessian[j, j]
            if diagonal > 0:
                unpenalized = target[j] - grad[j] / diagonal
                shrunk = max(abs(unpenalized) - l1[j] / diagonal, 0.0)
                best = min(max(shrunk if unpenalized > 0 else -shrunk, box[0, j]), box[1, j])
                move, target[j] = best - target[j], best
                if move != 0:
                    for k in range(len(grad)):
                        grad[k] += move * hessian[j, k]
                    max_decrease = max(max_decrease, diagonal * move * move)
        if max_decrease <= tolerance:
            return True
    return False


def _descend_blocks(
    hessian: Array, grad: Array, target: Array, penalty: NonSmoothPenalty, tolerance: float
) -> bool:
    """Run block coordinate descent with the penalty's prox, and return whether it converged."""
    size, steps, blocks = len(penalty.scales), np.zeros(len(target)), []
    for block in penalty.blocks():
        part = penalty.restrict(block)
        scales = np.where(part.scales > 0, part.scales, 1)
        for indices in (first + block for first in range(0, len(target), size)):
            scaled = hessian[np.ix_(indices, indices)] / np.outer(scales, scales)
            if (lipschitz := np.linalg.eigvalsh(scaled)[-1]) > 0:
                steps[indices] = 1 / (lipschitz * scales**2)
                blocks.append((indices, part))
    for _ in range(_BLOCK_SWEEPS):
        # One step for all at once shows which few blocks are worth a visit.
        stepped = (target - steps * grad).reshape(-1, size)
        tried = penalty.scaled_prox(stepped, steps.reshape(-1, size))
        moving = (tried.ravel() - target) ** 2 > np.maximum(tolerance * steps, 1e-28 * target**2)
        if not moving.any():
            return True
        for indices, part in blocks:
            if moving[indices].any():
                step = steps[indices]
                best = part.scaled_prox((target[indices] - step * grad[indices])[None], step)[0]
                grad += (best - target[indices]) @ hessian[indices]
                target[indices] = best
    return False
