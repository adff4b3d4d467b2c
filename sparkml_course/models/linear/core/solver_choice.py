"""This module says which solver supports which loss and penalty, and chooses one for a fit."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.objective import gram_count
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.models.linear.core.sgd import OPTIMIZERS, SGD
from sparkml_course.optim.lbfgs import LBFGS
from sparkml_course.optim.losses import Loss, SmoothedLoss, Squared
from sparkml_course.optim.newton import Newton
from sparkml_course.optim.nonsmooth import PENALTIES
from sparkml_course.optim.proximal import ProximalGradient
from sparkml_course.optim.solver import Solver

MAX_COEFFICIENTS = 1 << 26
MAX_NEWTON_PARAMETERS = 8192
_MAX_HESSIAN_BYTES = 1 << 30
_MAX_HESSIAN_COST = 8  # in passes: about what Newton's method saves for each Hessian
_LARGE_ROWS, _LARGE_VALUES = 100_000, 10_000_000
_MIN_ROWS_FOR_KINK = 100  # for each parameter


class Support(NamedTuple):
    """A solver's support says which penalties and losses it can fit, and if it takes bounds."""

    penalties: Container[str]
    bounds: bool
    losses: str = "any"  # or "convex" or "squared"


_SMOOTH = frozenset({"ridge", "mahalanobis"})
_ELASTIC = frozenset({"ridge", "lasso", "elasticNet"})
SOLVERS = {
    "normal": Support(PENALTIES, True, "squared"),
    "newton": Support(_SMOOTH | _ELASTIC, True, "convex"),
    "cd": Support(PENALTIES, True, "convex"),
    "l-bfgs": Support(_SMOOTH | _ELASTIC, True),
    "proximal": Support(PENALTIES, True),
    "gd": Support(_SMOOTH, False),
    "sgd": Support(_ELASTIC, False),
}


def supported_solvers(loss: Loss, settings: LinearSettings) -> list[str]:
    """Return the solvers that can fit this loss and penalty, in the order of `SOLVERS`.

    Raise `InputError` unless the solver in the settings is one of them, or "auto".
    """
    penalty, bounds = settings.penalty, settings.bounds
    if penalty == "elasticNet" and not settings.l1:
        penalty = "ridge"
    if bounds and penalty not in _SMOOTH | _ELASTIC:
        raise InputError(f"Bounds cannot be combined with penalty='{penalty}'.")
    if not loss.convex and (nonsmooth := PENALTIES[penalty]) and not nonsmooth.convex:
        raise InputError(
            f"The {type(loss).__name__} loss has no finite optimum under penalty='{penalty}', "
            "which stops growing. Use a convex penalty."
        )
    losses = {"any", "convex"} if loss.convex else {"any"}
    if isinstance(loss, Squared) and not bounds.on_intercepts:
        losses.add("squared")
    supported = [
        name
        for name, can in SOLVERS.items()
        if penalty in can.penalties and can.losses in losses and (can.bounds or not bounds)
    ]
    if settings.solver not in ("auto", *supported):
        raise InputError(
            f"solver='{settings.solver}' cannot fit the {type(loss).__name__} loss with the "
            f"{penalty} penalty{' and these bounds' * bool(bounds)}. "
            f"Use 'auto' or one of {supported}."
        )
    return supported


def choose_solver(problem: Problem, outputs: int, size: int) -> tuple[str, Solver]:
    """Return the name and the iterative solver for a point of `outputs` x `size` parameters."""
    if outputs * size > MAX_COEFFICIENTS:
        raise InputError(
            f"{outputs:,} outputs of {size - 1:,} features are more than the "
            f"{MAX_COEFFICIENTS:,} coefficients allowed. Use fewer features."
        )
    settings, stats = problem.settings, problem.training.data_stats
    name, cost = settings.solver, _hessian_cost(problem, outputs, size)
    is_smoothed = isinstance(problem.loss, SmoothedLoss)
    supported = supported_solvers(problem.loss, settings)
    first_order = next(solver for solver in supported if solver in ("l-bfgs", "proximal"))
    if name == "auto":
        second_order = (solver for solver in supported if solver in ("newton", "cd"))
        # With few rows near a kink the Hessian tells little, and saves no passes.
        is_thin = is_smoothed and stats.rows < _MIN_ROWS_FOR_KINK * size
        is_worth_it = cost < (1 if is_thin else _MAX_HESSIAN_COST)
        name = next(second_order, first_order) if is_worth_it else first_order
    if name == "sgd":
        return name, SGD(OPTIMIZERS[settings.optimizer], stats.rows, settings.seed)
    if name not in ("newton", "cd"):
        return name, LBFGS() if name == "l-bfgs" else ProximalGradient()
    if cost == np.inf:
        raise InputError(
            f"solver='{name}' holds a Hessian, for up to {MAX_NEWTON_PARAMETERS:,} coefficients "
            f"and 1 GiB; here there are {outputs * size:,}. Use solver='{first_order}'."
        )
    # A smoothed kink's Hessian changes too fast to extrapolate from, or to reuse.
    saves = (stats.rows >= _LARGE_ROWS or stats.stored_values >= _LARGE_VALUES) and not is_smoothed
    return name, Newton(saves, min(round(2 * cost), 8) * saves, name == "cd")


def hessian_fits(loss: Loss, outputs: int, size: int, limit: int = MAX_NEWTON_PARAMETERS) -> bool:
    """Return whether the Hessian fits in memory, and no system has over `limit` unknowns."""
    unknowns = size * outputs if loss.coupled else size
    return unknowns <= limit and 8 * gram_count(loss, outputs) * size**2 <= _MAX_HESSIAN_BYTES


def _hessian_cost(problem: Problem, outputs: int, size: int) -> float:
    """Return the time to compute and solve a Hessian, as a multiple of a first-order pass.

    The rates are one core's, measured roughly; only their ratios matter.
    """
    loss, training = problem.loss, problem.training
    stats, shards = training.data_stats, training.rows.shard_count
    shard_rows, row_values = stats.rows / shards, stats.stored_values / stats.rows
    unknowns, systems = (size * outputs, 1) if loss.coupled else (size, outputs)
    row_seconds = min(size**2 / 25e9 + size / 1e9, row_values**2 / 1e9) + 1e-8
    gram_seconds = shard_rows * row_seconds + 1e-4 + min(shards, 32) * 8 * size**2 / 3e8
    newton = gram_count(loss, outputs) * gram_seconds + systems * unknowns**3 / 3e10
    first_order = 0.12 + shard_rows * (row_values * (2 + outputs / 4) + 30 * outputs) / 1e9
    return newton / first_order if hessian_fits(loss, outputs, size) else np.inf
