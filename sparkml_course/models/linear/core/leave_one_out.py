"""Each row's prediction by the ridge fit to the other rows, from its leverage.

The encoding and the penalty's scaling are those of all the rows, and a row counts as being of the
mean weight where the penalty is set against the rest.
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
from sparkml_course.numerics.matrices import Array, in_form

_TILE_VALUES = 1 << 20


@dataclass(frozen=True)
class Leverage:
    origin: Array
    root: Array  # of the inverse of the penalised products
    of_intercept: float

    def __call__(self, state: Any, block: RawBlock) -> list[Array]:
        x, step = state.encoding.encode(block.features), max(1, _TILE_VALUES // len(self.root))
        tiles = (in_form(False, x[start : start + step]) for start in range(0, len(block), step))
        reach = np.concatenate([(((t - self.origin) @ self.root) ** 2).sum(axis=1) for t in tiles])
        spare = 1 - block.w * (reach + self.of_intercept)
        if (spare < 1e-9).any():
            raise InputError(
                "Some row alone decides a coefficient, as the only one of its level does, so it "
                "cannot be left out. Set regParam above zero."
            )
        label = np.asarray(block.label)
        return [label - (label - state.raw(block.features)) / spare[:, None]]


def ridge_without_each(
    training: TrainingData, settings: LinearSettings
) -> tuple[LinearState, Leverage]:
    if settings.l1 or settings.bounds or settings.penalty not in ("elasticNet", "mahalanobis"):
        raise InputError("Leave-one-out takes a ridge penalty or none, and no bounds. Use folds.")
    data_stats = training.data_stats
    settings = settings.times(1 - 1 / data_stats.rows)
    solver = LeastSquares(training, settings)
    state, equations = solver.solve(settings)[0].state, solver.equations
    assert isinstance(state, LinearState)
    penalty = equations.penalty(solver.regularization(settings))
    values, vectors = np.linalg.eigh(
        (equations.gram + penalty.smooth_hessian()) * data_stats.weight
    )
    kept = values > 1e-12 * values[-1]
    root = equations.inverse_scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    return state, Leverage(
        equations.origin[: len(root)], root, settings.fit_intercept / data_stats.weight
    )
