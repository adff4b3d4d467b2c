"""This module minimises a `Problem` under any loss, by repeated passes over the staged rows.

The driver chooses a solver and finds it a start: the end of an earlier fit on the same path,
refined by a pilot fit on the sample. The solver then takes about one pass over all the rows for
each step, in which executors return the sums of `objective`.

Where a few rows are outliers, the solver works in the scales of the other rows, and `OutlierNewton`
accounts for the outliers exactly. A model too wide for that is fitted in the usual scales, and its
convergence message says if it may have stopped short.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.base import LocalRows
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.models.linear.core import convergence
from sparkml_course.models.linear.core.objective import LinearObjective
from sparkml_course.models.linear.core.outlier_newton import OutlierNewton
from sparkml_course.models.linear.core.outliers import OutlierLimits, collect_few, median_imputer
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.settings import LinearFit
from sparkml_course.models.linear.core.sgd import SGD
from sparkml_course.models.linear.core.solver_choice import choose_solver, hessian_fits
from sparkml_course.numerics.matrices import Array, Matrix, to_format_of
from sparkml_course.optim.lbfgs import LBFGS
from sparkml_course.optim.losses import ClassificationLoss, Logistic, SmoothedLoss
from sparkml_course.optim.minimize import Solution, Stopping, minimize
from sparkml_course.optim.newton import Newton
from sparkml_course.optim.proximal import ProximalGradient
from sparkml_course.optim.solver import Solver

_PILOT_ROWS_PER_PARAMETER, _PILOT_BYTES = 10, 8 << 20
_AMPLE_STEPS = 50  # enough to reach the optimum from any start
_WIDE_FEATURES = 200
_MAX_TAKEOVER_SIZE = 2048  # the most parameters for which Newton's method replaces another solver

type Minimizer = Callable[[LinearObjective, Solver, Array, Stopping], Solution]


def fit_iteratively(problem: Problem, minimizer: Minimizer = minimize) -> LinearFit:
    """Fit the problem. `minimizer` runs a solver to convergence, and may be called again."""
    encoding, mapping = problem.training.encoding, None
    # Without a penalty the indicators make up for any imputed value, so the model stays the same.
    if problem.settings.is_unregularized and len(encoding.missing_columns) and problem.subsample:
        mapping = median_imputer(encoding, problem.subsample.x)
    if mapping is None:
        return _fit(problem, minimizer)
    fit = _fit(replace(problem, encode=partial(_mapped, mapping, problem.encode)), minimizer)
    return replace(fit, weights=mapping @ fit.weights)


def _mapped(mapping: Matrix, encode: Callable[[RawBlock], Block], raw: RawBlock) -> Block:
    block = encode(raw)
    return replace(block, x=to_format_of(block.x, block.x @ mapping))


@dataclass(frozen=True)
class _Run:
    """A run is one solver on one objective from one start. It is solved on first use, once."""

    problem: Problem
    minimizer: Minimizer
    objective: LinearObjective
    start: Array
    solver_name: str
    solver: Solver

    @classmethod
    def cold(cls, problem: Problem, minimizer: Minimizer, limits: OutlierLimits) -> _Run:
        """Return the run on the inliers of `limits` that starts from the baseline."""
        objective = problem.objective(limits, limits.inliers)
        start = np.zeros((len(problem.baseline), len(objective.penalty.l1)))
        start[:, -1] = problem.baseline * problem.settings.fit_intercept / problem.scale_factor
        name, solver = choose_solver(problem, len(start), start.shape[1])
        return cls(problem, minimizer, objective, objective.penalty.project(start), name, solver)

    @property
    def stopping(self) -> Stopping:
        """The stopping rule, which is looser for the solvers that converge slowly."""
        problem, settings = self.problem, self.problem.settings
        is_noisy = isinstance(self.solver, SGD) and self.solver.optimizer.reference == "block"
        return Stopping(
            settings.max_iter,
            settings.tol * (30 if is_noisy else 1),
            settings.tol * (100 if isinstance(self.solver, Newton) else 1000),
            min(1e-3 * problem.baseline_loss, problem.median_loss),
            problem.baseline_loss,
        )

    @cached_property
    def solution(self) -> Solution:
        """The solution at which the solver stops."""
        return self.minimizer(self.objective, self.solver, self.start, self.stopping)

    def is_masked(self, tolerance: float) -> bool:
        """Return whether outliers mask a decrease of over `tolerance` times the objective."""
        decrease = convergence.masked_decrease(self.problem, self.objective, self.solution)
        return decrease > tolerance * self.stopping.scale(self.solution.history[-1])

    def result(self) -> LinearFit:
        """Return the solution in the features' units, with any convergence message."""
        problem, solution = self.problem, self.solution
        message = convergence.separation_message(problem, self.objective, solution)
        message = message or convergence.early_stop_message(solution, problem.settings)
        fitted = self.objective.coefficients(solution.point)
        weights, intercepts = problem.regularization.within_bounds(*fitted, problem.moments.mean)
        scale = getattr(solution.loss, "scale", 1.0)
        return LinearFit(weights, intercepts, self.solver_name, solution.history, message, scale)


def _fit(problem: Problem, minimizer: Minimizer) -> LinearFit:
    # Setting outliers apart takes Hessians. Where those are costly, the usual fit is tried first.
    is_wide = problem.training.encoding.width >= _WIDE_FEATURES
    if problem.outlier_limits and not (is_wide and problem.ridge_may_suffice):
        return _fit_with_outliers(problem, minimizer, None)
    cold = _Run.cold(problem, minimizer, OutlierLimits.none())
    run = _warm_started(cold, OutlierLimits.none())
    _warm_starts(run)[_path_key(run)] = run.solution.point
    # The bar for this refit is never higher than the bar for the warning in `_usual_fit`.
    is_smoothed = isinstance(problem.loss, SmoothedLoss)
    tolerance = run.stopping.gap_tolerance if is_smoothed else 100 * problem.settings.tol
    if problem.outlier_limits and run.is_masked(tolerance):
        return _fit_with_outliers(problem, minimizer, cold)
    return run.result()


def _fit_with_outliers(problem: Problem, minimizer: Minimizer, usual: _Run | None) -> LinearFit:
    """Fit in the inliers' scales, with the outliers set apart.

    `usual` is the cold run on all the rows, if there is one. It may have been solved already.
    """
    limits = problem.outlier_limits
    run = _warm_started(_Run.cold(problem, minimizer, limits), limits)
    distributed = problem.objective(limits, limits.outliers).rows
    outliers = collect_few(distributed)
    are_many, objective = outliers is distributed, replace(run.objective, outliers=outliers)
    if outliers and isinstance(run.solver, Newton) and not are_many:
        # The inliers' Hessian changes no faster than usual, so it may be reused as usual.
        run = replace(run, objective=objective, solver=OutlierNewton(reuse=run.solver.reuse))
    _warm_starts(run)[_path_key(run)] = run.solution.point
    is_final = not outliers or run.objective.outliers or not problem.settings.max_iter
    if is_final or not convergence.outliers_matter(objective, run.solution, run.stopping):
        return run.result()

    # The solver saw the inliers alone, and the outliers move the optimum.
    is_newton, (outputs, size) = isinstance(run.solver, Newton), run.start.shape
    is_too_wide = not (is_newton or hessian_fits(problem.loss, outputs, size, _MAX_TAKEOVER_SIZE))
    is_fixed = (is_too_wide or are_many) and convergence.outliers_fix_their_coefficients(problem)
    if is_too_wide or is_fixed:
        return _usual_fit(usual or _Run.cold(problem, minimizer, OutlierLimits.none()), is_fixed)
    name = run.solver_name if is_newton else "newton"
    objective = objective.with_loss(run.solution.loss)
    return _Run(problem, minimizer, objective, run.solution.point, name, OutlierNewton()).result()


def _usual_fit(run: _Run, is_fixed: bool) -> LinearFit:
    """Return the fit in the scales that outliers set, which suit coefficients that they fix."""
    fit = run.result()
    if is_fixed or fit.convergence_message or not run.is_masked(run.stopping.gap_tolerance):
        return fit
    return replace(fit, convergence_message=convergence.masking_message(run.problem))


def _warm_started(run: _Run, limits: OutlierLimits) -> _Run:
    """Return the run from a better start, or `run` itself if there is none."""
    problem, objective = run.problem, run.objective
    if (start := _warm_starts(run).get(_path_key(run))) is not None:
        run = replace(run, start=start)
    if not problem.loss.convex:
        return replace(run, start=_convex_start(run))
    if run.solver_name != "sgd" and problem.settings.max_iter:
        encoded = map(problem.encode, _pilot_blocks(problem))
        if pilot := _fit_pilot(run, [objective.preprocessor(limits.inliers(b)) for b in encoded]):
            _warm_starts(run)[_path_key(run)] = pilot.point
            return replace(run, start=pilot.point, objective=objective.with_loss(pilot.loss))
    return run


def _warm_starts(run: _Run) -> dict[Any, Array]:
    """Return the points that other fits of these rows reached, or a scratch dictionary.

    A fit may share them only if it has one optimum, and enough steps to reach it from anywhere.
    """
    loss, settings = run.problem.loss, run.problem.settings
    is_unique = loss.convex and run.objective.penalty.is_convex and not settings.is_unregularized
    may_share = is_unique and settings.solver != "sgd" and settings.max_iter >= _AMPLE_STEPS
    return run.problem.training.warm_starts if may_share else {}


def _path_key(run: _Run) -> tuple[str, int]:
    """Return the key shared by fits that differ only in the penalty's strength."""
    scales = run.objective.basis.inverse_scale
    return repr((run.problem.loss, run.problem.settings.scale_penalty(0))), hash(scales.tobytes())


def _convex_start(run: _Run) -> Array:
    """Return a rough logistic fit, since from the baseline a non-convex loss can stay constant."""
    solver = ProximalGradient() if run.objective.penalty.nonsmooth else LBFGS()
    stopping = replace(run.stopping, max_steps=min(10, run.stopping.max_steps))
    return minimize(run.objective.with_loss(Logistic()), solver, run.start, stopping).point


def _pilot_blocks(problem: Problem) -> tuple[RawBlock, ...]:
    """Return the rows to fit first. Small data needs none, unless it has too few steps to spare."""
    sample = problem.training.sample
    if sample.rate < 1:
        return sample.blocks
    # A loss with a kink spends its first steps on a widely smoothed version.
    is_short = problem.settings.max_iter < _AMPLE_STEPS
    is_needed = is_short and isinstance(problem.loss, SmoothedLoss)
    return sample.limited_to(_PILOT_BYTES).blocks if is_needed else ()


def _fit_pilot(run: _Run, sample: list[Block]) -> Solution | None:
    """Fit the sample to within its sampling noise, or return None if it is too small to help."""
    objective, size = run.objective, run.start.shape[1]
    count = sum(np.count_nonzero(block.w) for block in sample)
    if count < _PILOT_ROWS_PER_PARAMETER * size:
        return None
    block = concatenate(sample)
    # A little ridge makes up for the levels and classes that the sample lacks.
    ridge = np.full(size, 1 / count)
    ridge[-1] *= isinstance(objective.loss, ClassificationLoss)
    penalty = replace(objective.penalty, l2=objective.penalty.l2 + ridge)
    weight, noise = block.w.sum() / run.problem.inlier_share, size / count
    pilot = replace(objective, rows=LocalRows([[block]]), weight=weight, penalty=penalty)
    coarse = replace(run.stopping, max_steps=50, tolerance=noise / 10, gap_tolerance=noise)
    return minimize(pilot, run.solver, run.start, coarse)
