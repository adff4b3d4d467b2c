"""Minimise `g @ d + d @ H @ d / 2 + sum(l1 * |b + d|)` for a positive semi-definite `H`."""

import numpy as np
from scipy import linalg

from sparkml_course.numerics.compiled import kernel
from sparkml_course.numerics.matrices import Array

# Below this share of the largest eigenvalue, a direction of a Gram matrix is rounding error.
_RANK_TOLERANCE = 1e-14
_SWEEPS_PER_TRY = 50
_TRIES = 200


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


def minimise_quadratic(
    hessian: Array, gradient: Array, point: Array, l1: Array, precision: float
) -> tuple[Array, bool]:
    """Return `b + d`, and whether no coordinate can lower the value by more than `precision`.

    Coordinate descent finds which coefficients are zero; a linear solve on the others spares the
    thousands of sweeps that correlated features would take.
    """
    if not l1.any():
        return point - solve_semidefinite(hessian, gradient[:, None])[:, 0], True
    target, slope = point.copy(), gradient.copy()
    for _ in range(_TRIES):
        settled = _sweep(hessian, slope, target, l1, precision)
        _solve_on_support(hessian, slope, target, l1)
        if settled:
            return target, True
    return target, False


def _solve_on_support(hessian: Array, slope: Array, target: Array, l1: Array) -> None:
    """Move towards the optimum for the present signs, as far as they stay the same."""
    free = np.flatnonzero((target != 0) | (l1 == 0))
    pull = slope[free] + l1[free] * np.sign(target[free])
    move = -solve_semidefinite(hessian[np.ix_(free, free)], pull[:, None])[:, 0]
    crossing = np.flatnonzero((l1[free] > 0) & (target[free] * (target[free] + move) < 0))
    if len(crossing):
        reach = -target[free[crossing]] / move[crossing]
        move *= reach.min()
        first = crossing[reach.argmin()]
        move[first] = -target[free[first]]
    target[free] += move
    slope += move @ hessian[free]


@kernel
def _sweep(hessian: Array, slope: Array, target: Array, l1: Array, precision: float) -> bool:
    for _ in range(_SWEEPS_PER_TRY):
        best_gain = 0.0
        for j in range(len(target)):
            curvature = hessian[j, j]
            if curvature > 0:
                free = target[j] - slope[j] / curvature
                shrunk = max(abs(free) - l1[j] / curvature, 0.0)
                move = (shrunk if free > 0 else -shrunk) - target[j]
                if move != 0:
                    target[j] += move
                    for k in range(len(slope)):
                        slope[k] += move * hessian[j, k]
                    best_gain = max(best_gain, curvature * move * move)
        if best_gain <= precision:
            return True
    return False
