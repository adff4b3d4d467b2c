"""Any loss, by passes over staged rows: a pilot fit on the sample, then a solver on all."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.base import LocalRows, itself
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.basis import Preparation
from sparkml_course.models.linear.core.combinations import supported_solvers
from sparkml_course.models.linear.core.convergence import (
    hidden_gain,
    hiding_message,
    outliers_matter,
    outliers_pin_their_columns,
    separation_message,
    shortfall_message,
)
from sparkml_course.models.linear.core.objective import LinearObjective
from sparkml_course.models.linear.core.outlier_newton import OutlierNewton
from sparkml_course.models.linear.core.outliers import Fences, collected, refilling
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.settings import LinearFit, LinearSettings
from sparkml_course.models.linear.core.sgd import OPTIMIZERS, SGD
from sparkml_course.models.linear.core.solve import (
    MAX_NEWTON_PARAMETERS,
    Solution,
    Stopping,
    hessian_cost,
    hessian_fits,
    minimize,
)
from sparkml_course.numerics.matrices import Array, Matrix, in_form_of
from sparkml_course.optim.lbfgs import LBFGS
from sparkml_course.optim.losses import ClassificationLoss, Logistic, Loss, SmoothedLoss, Softmax
from sparkml_course.optim.newton import Newton
from sparkml_course.optim.proximal import ProximalGradient
from sparkml_course.optim.solver import Solver

MAX_COEFFICIENTS = 1 << 26
_PILOT_ROWS_PER_PARAMETER, _PILOT_BYTES = 10, 8 << 20
_DEAREST_HESSIAN = 8  # in passes: about what Newton's method saves for each one
_THRIFTY_ROWS, _THRIFTY_VALUES = 100_000, 10_000_000
_ROWS_FOR_A_CORNER = 100  # for each parameter
_AMPLE_STEPS = 50
_WIDE_FEATURES = 200
_MAX_OUTLIER_PARAMETERS = 2048  # for which Newton's method takes over from another solver

type Minimizer = Callable[[LinearObjective, Solver, Array, Stopping], Solution]


def fit_iteratively(problem: Problem, minimizer: Minimizer = minimize) -> LinearFit:
    encoding, mapping = problem.training.encoding, None
    # Without a penalty the indicators make up for any fill, so the model stays the same.
    if problem.regularization.settings.is_free and len(encoding.indicated) and problem.few_rows:
        mapping = refilling(encoding, problem.few_rows.x)
    if mapping is None:
        return _fit(problem, minimizer)
    fit = _fit(replace(problem, encode=partial(_mapped, mapping, problem.encode)), minimizer)
    return replace(fit, weights=mapping @ fit.weights)


def _mapped(mapping: Matrix, encode: Callable[[RawBlock], Block], raw: RawBlock) -> Block:
    block = encode(raw)
    return replace(block, x=in_form_of(block.x, block.x @ mapping))


def _fit(problem: Problem, minimizer: Minimizer) -> LinearFit:
    # Setting outliers apart takes Hessians. Where those are dear, the usual fit is tried first.
    is_wide = problem.training.encoding.width >= _WIDE_FEATURES
    fences = Fences.none() if is_wide and problem.ridge_may_suffice else problem.fences
    return _fit_within(fences, problem, minimizer)


def _fit_within(fences: Fences, problem: Problem, minimizer: Minimizer) -> LinearFit:
    settings, training = problem.regularization.settings, problem.training
    view = fences.inliers if fences else itself
    objective, preparation = problem.objective(fences, view)
    start = _start(problem, objective)
    name, solver = _choose_solver(training, problem.loss, len(start), start.shape[1], settings)
    stopping = _stopping(problem, solver)

    # Along a path of penalties on the same rows, each fit starts where the last one got to.
    path = repr((problem.loss, settings.times(0))), hash(objective.basis.inverse_scale.tobytes())
    notes = training.notes if _may_start_anywhere(problem, objective) else {}
    start = notes.get(path, start)
    if not problem.loss.convex:
        start = _convex_start(objective, start, stopping)
    elif name != "sgd" and settings.max_iter and (blocks := _pilot_blocks(problem)):
        sample = [preparation(view(problem.encode(block))) for block in blocks]
        if pilot := _fit_pilot(objective, solver, sample, problem.inlier_share, start, stopping):
            start, objective = pilot.point, replace(objective, loss=pilot.loss)
            notes[path] = start

    apart = problem.objective(fences, fences.outliers)[0].rows if fences else None
    outliers = collected(apart) if apart else None
    are_many = outliers is apart
    if outliers and isinstance(solver, Newton) and not are_many:
        # The other rows' Hessian changes no faster than usual, so it may be reused as usual.
        solver = OutlierNewton(reuse=solver.reuse)
        objective = replace(objective, outliers=outliers)
    solution = minimizer(objective, solver, start, stopping)
    notes[path] = solution.point
    if problem.fences and not fences:
        allowed = (
            stopping.gap_tolerance if isinstance(problem.loss, SmoothedLoss) else 100 * settings.tol
        )
        hidden = hidden_gain(problem, objective, preparation, solution)
        if hidden > allowed * stopping.scale(solution.history[-1]):
            return _fit_within(problem.fences, problem, minimizer)
    if not outliers or objective.outliers or not settings.max_iter:
        return _fit_of(problem, objective, preparation, name, solution)

    # The solver saw the other rows alone.
    objective = replace(objective, outliers=outliers)
    if outliers_matter(objective, solution, stopping):
        is_too_wide = not (isinstance(solver, Newton) or _can_afford_newton(problem.loss, start))
        is_pinned = (is_too_wide or are_many) and outliers_pin_their_columns(problem)
        if is_too_wide or is_pinned:
            return _fit_in_plain_scale(problem, minimizer, name, solver, is_pinned)
        name, solver = name if isinstance(solver, Newton) else "newton", OutlierNewton()
        objective = replace(objective, loss=solution.loss)
        solution = minimizer(objective, solver, solution.point, _stopping(problem, solver))
    return _fit_of(problem, objective, preparation, name, solution)


def _fit_in_plain_scale(
    problem: Problem, minimizer: Minimizer, name: str, solver: Solver, is_pinned: bool
) -> LinearFit:
    """Fit all the rows under the scales that the outliers set, which suit pinned coefficients."""
    objective, preparation = problem.objective(Fences.none())
    stopping = _stopping(problem, solver)
    solution = minimizer(objective, solver, _start(problem, objective), stopping)
    fit = _fit_of(problem, objective, preparation, name, solution)
    if is_pinned or fit.convergence_message:
        return fit
    return replace(
        fit, convergence_message=hiding_message(problem, objective, preparation, solution, stopping)
    )


def _start(problem: Problem, objective: LinearObjective) -> Array:
    start = np.zeros((len(problem.constant), len(objective.penalty.l1)))
    start[:, -1] = problem.constant * problem.regularization.settings.fit_intercept / problem.gain
    return objective.penalty.inside(start)


def _fit_of(
    problem: Problem,
    objective: LinearObjective,
    preparation: Preparation,
    solver: str,
    solution: Solution,
) -> LinearFit:
    found = preparation.restore(*objective.basis.weights(solution.point))
    settings, convergence_message = problem.regularization.settings, None
    if isinstance(solution.loss, Logistic | Softmax) and settings.is_free:
        step = 0 * solution.point if solution.last_step is None else solution.last_step
        last_step = preparation.restore(*objective.basis.weights(step))[0]
        convergence_message = separation_message(problem, solution, found[0], last_step)
    return LinearFit(
        *problem.regularization.within_bounds(*found, problem.moments.mean),
        solver,
        solution.history,
        convergence_message or shortfall_message(solution, settings),
        getattr(solution.loss, "scale", 1.0),
    )


def _stopping(problem: Problem, solver: Solver) -> Stopping:
    settings = problem.regularization.settings
    noisy = isinstance(solver, SGD) and solver.optimizer.reference == "block"
    return Stopping(
        settings.max_iter,
        settings.tol * (30 if noisy else 1),
        settings.tol * (100 if isinstance(solver, Newton) else 1000),
        min(1e-3 * problem.constant_loss, problem.median_loss),
        problem.constant_loss,
    )


def _can_afford_newton(loss: Loss, point: Array) -> bool:
    outputs, size = point.shape
    solved = size * outputs if loss.coupled else size
    return solved <= _MAX_OUTLIER_PARAMETERS and hessian_fits(loss, outputs, size)


def _may_start_anywhere(problem: Problem, objective: LinearObjective) -> bool:
    """Whether there is one optimum, and there are steps enough to reach it."""
    settings = problem.regularization.settings
    is_convex = problem.loss.convex and objective.penalty.is_convex and not settings.is_free
    return is_convex and settings.solver != "sgd" and settings.max_iter >= _AMPLE_STEPS


def _choose_solver(
    training: TrainingData, loss: Loss, outputs: int, size: int, settings: LinearSettings
) -> tuple[str, Solver]:
    if outputs * size > MAX_COEFFICIENTS:
        raise InputError(
            f"{outputs:,} outputs of {size - 1:,} features are more than the "
            f"{MAX_COEFFICIENTS:,} coefficients allowed. Use fewer features."
        )
    data_stats, shards, name = training.data_stats, training.rows.shard_count, settings.solver
    work = data_stats.rows / shards, data_stats.stored_values / data_stats.rows, shards
    cost = hessian_cost(loss, outputs, size, *work)
    able = supported_solvers(loss, settings)
    first_order = next(solver for solver in able if solver in ("l-bfgs", "proximal"))
    if name == "auto":
        second_order = (solver for solver in able if solver in ("newton", "cd"))
        # With few rows near a corner the Hessian tells little, and saves no passes.
        is_thin = isinstance(loss, SmoothedLoss) and data_stats.rows < _ROWS_FOR_A_CORNER * size
        is_worth_it = cost < (1 if is_thin else _DEAREST_HESSIAN)
        name = next(second_order, first_order) if is_worth_it else first_order
    if name == "sgd":
        return name, SGD(OPTIMIZERS[settings.optimizer], data_stats.rows, settings.seed)
    if name not in ("newton", "cd"):
        return name, LBFGS() if name == "l-bfgs" else ProximalGradient()
    if cost == np.inf:
        raise InputError(
            f"solver='{name}' holds a Hessian, for up to {MAX_NEWTON_PARAMETERS:,} coefficients "
            f"and 1 GiB; here there are {outputs * size:,}. Use solver='{first_order}'."
        )
    # A rounded corner's curvature changes too fast for either economy.
    is_large = data_stats.rows >= _THRIFTY_ROWS or data_stats.stored_values >= _THRIFTY_VALUES
    thrifty = is_large and not isinstance(loss, SmoothedLoss)
    return name, Newton(thrifty, min(round(2 * cost), 8) * thrifty, name == "cd")


def _convex_start(objective: LinearObjective, start: Array, full: Stopping) -> Array:
    """From a constant, a non-convex loss can settle on predicting the commonest class."""
    convex = replace(objective, loss=Logistic())
    solver = ProximalGradient() if objective.penalty.nonsmooth else LBFGS()
    return minimize(convex, solver, start, replace(full, max_steps=min(10, full.max_steps))).point


def _pilot_blocks(problem: Problem) -> tuple[RawBlock, ...]:
    """Return the rows to fit first. Small data needs none, unless it has too few steps to spare."""
    sample = problem.training.sample
    if sample.rate < 1:
        return sample.blocks
    # A loss with a corner spends its first steps on a wide rounding of it.
    is_short = problem.regularization.settings.max_iter < _AMPLE_STEPS
    is_needed = is_short and isinstance(problem.loss, SmoothedLoss)
    return sample.within(_PILOT_BYTES).blocks if is_needed else ()


def _fit_pilot(
    objective: LinearObjective,
    solver: Solver,
    sample: list[Block],
    share: float,
    start: Array,
    full: Stopping,
) -> Solution | None:
    """Fit the sample, as finely as a sample can tell, if it is large enough to be a guide.

    `share` is that of the weight in the rows that the sample stands for.
    """
    count = sum(np.count_nonzero(block.w) for block in sample)
    if count < _PILOT_ROWS_PER_PARAMETER * start.shape[1]:
        return None
    block = concatenate(sample)
    # A little ridge, for the levels and classes that the sample lacks.
    ridge = np.full(start.shape[1], 1 / count)
    ridge[-1] *= isinstance(objective.loss, ClassificationLoss)
    penalty = replace(objective.penalty, l2=objective.penalty.l2 + ridge)
    pilot = replace(
        objective, rows=LocalRows([[block]]), weight=block.w.sum() / share, penalty=penalty
    )
    noise = start.shape[1] / count
    coarse = replace(full, max_steps=50, tolerance=noise / 10, gap_tolerance=noise)
    return minimize(pilot, solver, start, coarse)
