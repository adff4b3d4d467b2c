"""Any loss, by passes over staged rows: a pilot fit on the sample, then a solver on all."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sparkml_course.algorithms.linear.basis import standardise
from sparkml_course.algorithms.linear.objective import LinearObjective
from sparkml_course.algorithms.linear.settings import LinearFit, LinearSettings
from sparkml_course.algorithms.linear.sgd import SGD
from sparkml_course.algorithms.linear.solve import (
    MOST_NEWTON_PARAMETERS,
    Solution,
    Stopping,
    hessian_cost,
    minimise,
)
from sparkml_course.errors import InputError
from sparkml_course.inputs.raw import RawBlock
from sparkml_course.inputs.training import Training
from sparkml_course.numerics.blocks import Block, concatenate
from sparkml_course.numerics.descent import Solver
from sparkml_course.numerics.lbfgs import LBFGS
from sparkml_course.numerics.losses import Logistic, Loss, SmoothedLoss, Softmax
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.numerics.newton import Newton
from sparkml_course.numerics.penalties import ElasticNet
from sparkml_course.numerics.rows import LocalRows

MOST_COEFFICIENTS = 1 << 26
_PILOT_ROWS_PER_PARAMETER = 10
_DEAREST_HESSIAN = 8  # in passes: about what Newton's method saves for each one
_THRIFTY_ROWS = 100_000


def fit_iteratively(
    training: Training,
    encode: Callable[[RawBlock], Block],
    moments: ColumnMoments,
    spread: Array,
    loss: Loss,
    constant: Array,
    constant_loss: float,
    settings: LinearSettings,
) -> LinearFit:
    """`constant` is the best `raw` without features; standardization divides by `spread`."""
    preparation, basis, mean_squares = standardise(moments, settings.fit_intercept)
    penalty = settings.penalty(spread[preparation.kept], basis.inverse_scale[:-1])
    penalty = ElasticNet(np.append(penalty.l1, 0), np.append(penalty.l2, 0))
    rows = training.rows.derive(lambda block: preparation(encode(block)))
    objective = LinearObjective(rows, training.survey.weight, loss, penalty, basis, mean_squares)
    name, solver = _choose_solver(training, loss, len(constant), len(penalty.l1), settings)
    start = np.zeros((len(constant), len(penalty.l1)))
    start[:, -1] = constant * settings.fit_intercept

    slack = 100 if name == "newton" else 1000
    stopping = Stopping(settings.max_iter, settings.tol, slack * settings.tol, 1e-3 * constant_loss)
    if name != "sgd" and settings.max_iter and training.sample.rate < 1:
        sample = [preparation(encode(block)) for block in training.sample.blocks]
        if pilot := _fit_pilot(objective, solver, sample, start, stopping):
            start, objective = pilot.point, replace(objective, loss=pilot.loss)
    solution = minimise(objective, solver, start, stopping)
    weights, intercepts = preparation.restore(*basis.weights(solution.point))
    trouble = _trouble(solution, constant_loss, settings)
    return LinearFit(weights, intercepts, name, solution.history, trouble)


def _choose_solver(
    training: Training, loss: Loss, outputs: int, size: int, settings: LinearSettings
) -> tuple[str, Solver]:
    if outputs * size > MOST_COEFFICIENTS:
        raise InputError(
            f"{outputs:,} outputs of {size - 1:,} features are more than the "
            f"{MOST_COEFFICIENTS:,} coefficients allowed. Use fewer features."
        )
    survey, shards, name = training.survey, training.rows.shard_count, settings.solver
    work = survey.rows / shards, survey.stored_values / survey.rows, shards
    cost = hessian_cost(loss, outputs, size, *work)
    if name == "auto":
        name = "newton" if cost < _DEAREST_HESSIAN else "l-bfgs"
    if name == "newton" and cost == np.inf:
        raise InputError(
            f"solver='newton' holds a Hessian, for up to {MOST_NEWTON_PARAMETERS:,} coefficients "
            f"and 1 GiB; here there are {outputs * size:,}. Use solver='l-bfgs'."
        )
    if name == "sgd":
        return name, SGD(survey.rows, settings.seed)
    if name == "l-bfgs":
        return name, LBFGS()
    # A rounded corner's curvature changes too fast for either economy.
    thrifty = survey.rows >= _THRIFTY_ROWS and not isinstance(loss, SmoothedLoss)
    return name, Newton(thrifty, min(round(2 * cost), 8) * thrifty)


def _fit_pilot(
    objective: LinearObjective, solver: Solver, sample: list[Block], start: Array, full: Stopping
) -> Solution | None:
    """Fit the sample, as finely as a sample can tell, if it is large enough to be a guide."""
    count = sum(np.count_nonzero(block.w) for block in sample)
    if count < _PILOT_ROWS_PER_PARAMETER * start.shape[1]:
        return None
    block = concatenate(sample)
    # A little ridge, on the intercepts too, for the levels and classes that the sample lacks.
    penalty = replace(objective.penalty, l2=objective.penalty.l2 + 1 / count)
    pilot = replace(objective, rows=LocalRows([[block]]), weight=block.w.sum(), penalty=penalty)
    noise = start.shape[1] / count
    return minimise(pilot, solver, start, Stopping(50, noise / 10, noise, full.least_objective))


def _trouble(solution: Solution, constant_loss: float, settings: LinearSettings) -> str | None:
    unbounded = isinstance(solution.loss, Logistic | Softmax) and not settings.is_penalised
    if unbounded and solution.history[-1] < 1e-6 * constant_loss:
        return (
            "the classes are separable, so the coefficients have no finite optimum and the "
            "probabilities are extreme. Set regParam above zero."
        )
    if solution.converged:
        return None
    if len(solution.history) <= settings.max_iter:
        return "no step lowers the objective any further. Raise tol or regParam."
    return f"it took all maxIter={settings.max_iter} steps. Raise maxIter, tol or regParam."
