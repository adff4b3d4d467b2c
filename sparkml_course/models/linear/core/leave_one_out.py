"""This module computes leave-one-out predictions of ridge regression, without refitting.

One fit to all the rows gives each row's leverage `h`, and its leave-one-out residual is its
residual divided by `1 - h`. The driver factors the Gram matrix once, and executors apply the factor
as they score the rows.

The encoding and the penalty's scaling are those of all the rows. In weighing the penalty against
the remaining rows, the row left out counts as having the mean weight.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.regressor import LeastSquares
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.numerics.matrices import Array, to_format

_TILE_VALUES = 1 << 20


@dataclass(frozen=True)
class LeaveOneOut:
    """This predictor gives each training row the prediction of the model fitted without it."""

    origin: Array  # the features' centre
    root: Array  # `root @ root.T` is the inverse of the penalised Gram matrix
    intercept_leverage: float  # the intercept's part of a row's leverage, per unit of weight

    def __call__(self, state: Any, block: RawBlock) -> list[Array]:
        x, step = state.encoding.encode(block.features), max(1, _TILE_VALUES // len(self.root))
        tiles = (to_format(False, x[start : start + step]) for start in range(0, len(block), step))
        norms = np.concatenate([(((t - self.origin) @ self.root) ** 2).sum(axis=1) for t in tiles])
        complement = 1 - block.w * (norms + self.intercept_leverage)
        if (complement < 1e-9).any():
            raise InputError(
                "Some row alone decides a coefficient, as the only one of its level does, so it "
                "cannot be left out. Set regParam above zero."
            )
        label = np.asarray(block.label)
        return [label - (label - state.raw(block.features)) / complement[:, None]]


def ridge_leave_one_out(
    training: TrainingData, settings: LinearSettings
) -> tuple[LinearState, LeaveOneOut]:
    """Fit all the rows, and return the model and its leave-one-out predictor."""
    if settings.l1 or settings.bounds or settings.penalty not in ("elasticNet", "mahalanobis"):
        raise InputError("Leave-one-out takes a ridge penalty or none, and no bounds. Use folds.")
    weight = training.data_stats.weight
    settings = settings.scale_penalty(1 - 1 / training.data_stats.rows)
    solver = LeastSquares(training, settings)
    state, equations = solver.solve(settings)[0].state, solver.equations
    assert isinstance(state, LinearState)
    penalty = equations.penalty(solver.regularization(settings))
    values, vectors = np.linalg.eigh((equations.gram + penalty.smooth_hessian()) * weight)
    kept = values > 1e-12 * values[-1]
    root = equations.inverse_scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    return state, LeaveOneOut(equations.origin[: len(root)], root, settings.fit_intercept / weight)
