"""This module fits MLlib's Huber regression, which learns the errors' scale with the weights.

The objective is `mean(scale / 2 + huber(error, epsilon * scale) / scale) + penalty`, which is
convex. The weights and the scale are minimised in turn. The scale takes one pass, in which
executors bin the errors, and the driver reads the best scale from the bins.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from sparkml_course.data.rows.base import merge
from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.linear.core.objective import LinearObjective
from sparkml_course.numerics.matrices import Array, product
from sparkml_course.optim.losses import Huber
from sparkml_course.optim.minimize import Solution, Stopping, minimize
from sparkml_course.optim.solver import Solver

# Candidates for the next scale, as logarithms of its ratio to the last: fine near it, coarse afar.
_STEPS = np.geomspace(1e-6, 5, 60)
_LOG_RATIOS = np.concatenate([-_STEPS[::-1], [0], _STEPS])
_MIN_SCALE = 1e-9  # as a fraction of the first scale, since a perfect fit's scale is zero


def minimize_with_scale(
    objective: LinearObjective, solver: Solver, start: Array, stopping: Stopping
) -> Solution:
    """Minimise over the point and the scale. The solution's loss holds the scale."""
    loss = objective.loss
    assert isinstance(loss, Huber)
    epsilon, min_scale = loss.threshold / loss.scale, _MIN_SCALE * loss.scale
    history: tuple[float, ...] = ()
    while True:
        remaining = replace(stopping, max_steps=stopping.max_steps - len(history))
        solution = minimize(objective.with_loss(loss), solver, start, remaining)
        history += tuple(value + loss.scale / 2 for value in solution.history)
        scale = _best_scale(objective, solution.point, loss.scale, epsilon)
        is_stable = abs(np.log(scale / loss.scale)) < stopping.tolerance**0.5 / 10
        loss, start = Huber(epsilon * scale, epsilon * scale, scale), solution.point
        if is_stable or scale < min_scale or not solution.converged:
            return Solution(start, loss, history, solution.converged)


def _best_scale(objective: LinearObjective, point: Array, scale: float, epsilon: float) -> float:
    """Return the scale at which the mean of `min(error**2 / scale**2, epsilon**2)` is one."""
    scales = scale * np.exp(_LOG_RATIOS)
    task = partial(_bin_errors, *objective.basis.weights(point), epsilon * scales)
    parts = (rows for rows in (objective.rows, objective.outliers) if rows is not None)
    weights, squares = merge(rows.reduce(task) for rows in parts).cumsum(axis=1)
    means = (squares[:-1] / scales**2 + epsilon**2 * (weights[-1] - weights[:-1])) / weights[-1]
    return float(scale * np.exp(np.interp(-1, -means, _LOG_RATIOS)))


def _bin_errors(weights: Array, intercepts: Array, edges: Array, blocks: Iterable[Block]) -> Array:
    """Return the weight and the weighted squared error in each bin of absolute error, 2 x bins."""
    sums = np.zeros((2, len(edges) + 1))
    for block in blocks:
        errors = np.abs(product(block.x, weights) + intercepts - block.y).ravel()
        bins, w = np.searchsorted(edges, errors), np.repeat(block.w, len(intercepts))
        sums += [np.bincount(bins, values, len(edges) + 1) for values in (w, w * errors**2)]
    return sums
