"""Any loss, by passes over staged rows: a pilot fit on the sample, then a solver on all."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sparkml_course.algorithms.linear.basis import Preparation, standardise
from sparkml_course.algorithms.linear.combinations import able_solvers
from sparkml_course.algorithms.linear.objective import LinearObjective
from sparkml_course.algorithms.linear.regularisation import Regularisation
from sparkml_course.algorithms.linear.settings import LinearFit, LinearSettings
from sparkml_course.algorithms.linear.sgd import OPTIMIZERS, SGD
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
from sparkml_course.numerics.losses import ClassLoss, Logistic, Loss, SmoothedLoss, Softmax
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.numerics.newton import Newton
from sparkml_course.numerics.proximal import ProximalGradient
from sparkml_course.numerics.rows import LocalRows

MOST_COEFFICIENTS = 1 << 26
_PILOT_ROWS_PER_PARAMETER = 10
_DEAREST_HESSIAN = 8  # in passes: about what Newton's method saves for each one
_THRIFTY_ROWS, _THRIFTY_VALUES = 100_000, 10_000_000
_ROWS_FOR_A_CORNER = 100  # for each parameter
_AMPLE_STEPS = 50

Minimiser = Callable[[LinearObjective, Solver, Array, Stopping], Solution]


@dataclass(frozen=True)
class Problem:
    training: Training
    encode: Callable[[RawBlock], Block]
    moments: ColumnMoments  # of the encoded features
    regularisation: Regularisation
    loss: Loss
    constant: Array  # a good `raw` without features
    constant_loss: float  # its loss, or for a robust loss that of a typical row
    gain: float = 1.0  # see `Basis`

    def objective(self) -> tuple[LinearObjective, Preparation]:
        settings, encode = self.regularisation.settings, self.encode
        # Centring mixes the intercept with the coefficients, so a bound on it would be no box.
        centred = settings.fit_intercept and not settings.bounds.on_intercepts
        preparation, basis, squares = standardise(
            self.moments, settings.fit_intercept, centred, self.gain
        )
        kept = np.append(preparation.kept, preparation.width)
        penalty = self.regularisation.penalty(kept, basis.inverse_scale)
        rows = self.training.rows.derive(lambda block: preparation(encode(block)))
        weight = self.training.survey.weight
        return LinearObjective(rows, weight, self.loss, penalty, basis, squares), preparation


def fit_iteratively(problem: Problem, minimiser: Minimiser = minimise) -> LinearFit:
    settings, training = problem.regularisation.settings, problem.training
    objective, preparation = problem.objective()
    start = np.zeros((len(problem.constant), len(objective.penalty.l1)))
    name, solver = _choose_solver(training, problem.loss, *start.shape, settings)
    start[:, -1] = problem.constant * settings.fit_intercept / problem.gain
    start = objective.penalty.inside(start)

    slack = 100 if isinstance(solver, Newton) else 1000
    noisy = isinstance(solver, SGD) and solver.optimizer.reference == "block"
    stopping = Stopping(
        settings.max_iter,
        settings.tol * (30 if noisy else 1),
        settings.tol * slack,
        1e-3 * problem.constant_loss,
        problem.constant_loss,
    )
    # Along a path of penalties on the same rows, each fit starts where the last one got to.
    path = repr((problem.loss, settings.times(0))), hash(objective.basis.inverse_scale.tobytes())
    notes = training.notes if _may_start_anywhere(problem, objective) else {}
    start = notes.get(path, start)
    if not problem.loss.convex:
        start = _convex_start(objective, start, stopping)
    elif name != "sgd" and settings.max_iter and training.sample.rate < 1:
        sample = [preparation(problem.encode(block)) for block in training.sample.blocks]
        if pilot := _fit_pilot(objective, solver, sample, start, stopping):
            start, objective = pilot.point, replace(objective, loss=pilot.loss)
            notes[path] = start
    solution = minimiser(objective, solver, start, stopping)
    notes[path] = solution.point
    found = preparation.restore(*objective.basis.weights(solution.point))
    return LinearFit(
        *problem.regularisation.within_bounds(*found, problem.moments.mean),
        name,
        solution.history,
        _trouble(solution, problem.constant_loss, settings),
        getattr(solution.loss, "scale", 1.0),
    )


def _may_start_anywhere(problem: Problem, objective: LinearObjective) -> bool:
    """Whether there is one optimum, and there are steps enough to reach it."""
    settings = problem.regularisation.settings
    is_convex = problem.loss.convex and objective.penalty.is_convex and not settings.is_free
    return is_convex and settings.solver != "sgd" and settings.max_iter >= _AMPLE_STEPS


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
    able = able_solvers(loss, settings)
    first_order = next(solver for solver in able if solver in ("l-bfgs", "proximal"))
    if name == "auto":
        second_order = (solver for solver in able if solver in ("newton", "cd"))
        # With few rows near a corner the Hessian tells little, and saves no passes.
        is_thin = isinstance(loss, SmoothedLoss) and survey.rows < _ROWS_FOR_A_CORNER * size
        is_worth_it = cost < (1 if is_thin else _DEAREST_HESSIAN)
        name = next(second_order, first_order) if is_worth_it else first_order
    if name == "sgd":
        return name, SGD(OPTIMIZERS[settings.optimizer], survey.rows, settings.seed)
    if name not in ("newton", "cd"):
        return name, LBFGS() if name == "l-bfgs" else ProximalGradient()
    if cost == np.inf:
        raise InputError(
            f"solver='{name}' holds a Hessian, for up to {MOST_NEWTON_PARAMETERS:,} coefficients "
            f"and 1 GiB; here there are {outputs * size:,}. Use solver='{first_order}'."
        )
    # A rounded corner's curvature changes too fast for either economy.
    is_large = survey.rows >= _THRIFTY_ROWS or survey.stored_values >= _THRIFTY_VALUES
    thrifty = is_large and not isinstance(loss, SmoothedLoss)
    return name, Newton(thrifty, min(round(2 * cost), 8) * thrifty, name == "cd")


def _convex_start(objective: LinearObjective, start: Array, full: Stopping) -> Array:
    """From a constant, a non-convex loss can settle on predicting the commonest class."""
    convex = replace(objective, loss=Logistic())
    solver = ProximalGradient() if objective.penalty.corner else LBFGS()
    return minimise(convex, solver, start, replace(full, most_steps=min(10, full.most_steps))).point


def _fit_pilot(
    objective: LinearObjective, solver: Solver, sample: list[Block], start: Array, full: Stopping
) -> Solution | None:
    """Fit the sample, as finely as a sample can tell, if it is large enough to be a guide."""
    count = sum(np.count_nonzero(block.w) for block in sample)
    if count < _PILOT_ROWS_PER_PARAMETER * start.shape[1]:
        return None
    block = concatenate(sample)
    # A little ridge, for the levels and classes that the sample lacks.
    ridge = np.full(start.shape[1], 1 / count)
    ridge[-1] *= isinstance(objective.loss, ClassLoss)
    penalty = replace(objective.penalty, l2=objective.penalty.l2 + ridge)
    pilot = replace(objective, rows=LocalRows([[block]]), weight=block.w.sum(), penalty=penalty)
    noise = start.shape[1] / count
    coarse = replace(full, most_steps=50, tolerance=noise / 10, gap_tolerance=noise)
    return minimise(pilot, solver, start, coarse)


def _trouble(solution: Solution, constant_loss: float, settings: LinearSettings) -> str | None:
    unbounded = isinstance(solution.loss, Logistic | Softmax) and settings.is_free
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
