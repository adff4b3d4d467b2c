"""Standard errors and likelihoods of an unpenalised least-squares or logistic fit. One pass."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from sparkml_course.data.rows.base import Additive
from sparkml_course.data.rows.blocks import Block
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.basis import Preparation
from sparkml_course.models.linear.core.objective import LinearObjective, LossSums, loss_sums
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.solve import MAX_NEWTON_PARAMETERS, hessian_fits
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.optim.losses import Loss, Squared
from sparkml_course.optim.solver import Curvature

_RANK_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Inference:
    """Arrays are outputs x coefficients, the intercept last. What the data cannot tell is NaN."""

    estimates: Array
    errors: Array
    rows: int  # that have weight
    rank: int  # the parameters that the data can tell apart; for least squares, of one output
    log_likelihood: float
    noise_variances: Array | None  # per output, for least squares

    @property
    def statistics(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimates / self.errors

    @property
    def p_values(self) -> Array:
        tails = -np.abs(self.statistics)
        if self.noise_variances is None:
            return 2 * special.ndtr(tails)
        return 2 * special.stdtr(self.rows - self.rank, tails)

    def criterion(self, cost_per_parameter: float) -> float:
        """As in R and MLlib, a noise variance counts as a parameter."""
        count = self.rank
        if self.noise_variances is not None:
            count = (count + 1) * len(self.noise_variances)
        return cost_per_parameter * count - 2 * self.log_likelihood


@dataclass(frozen=True)
class _Totals(Additive):
    sums: LossSums
    extras: Array  # rows with weight, their log weights, and the squared errors per output


def _totals(loss: Loss, weights: Array, offsets: Array, blocks: Iterable[Block]) -> _Totals:
    extras = np.zeros(2 + len(offsets))

    def noted(block: Block) -> Block:
        counted = block.w[block.w > 0]
        extras[:2] += len(counted), np.log(counted).sum()
        if isinstance(loss, Squared):
            extras[2:] += block.w @ (block.x @ weights + offsets - block.y) ** 2
        return block

    return _Totals(loss_sums(loss, Curvature.FULL, weights, offsets, map(noted, blocks)), extras)


def _look(problem: Problem, state: LinearState) -> tuple[LinearObjective, Preparation, _Totals]:
    objective, preparation = problem.objective(problem.fences)
    size, outputs = len(objective.basis.inverse_scale), state.weights.shape[1]
    if not hessian_fits(problem.loss, outputs, size):
        raise InputError(
            f"Standard errors, AIC and BIC take up to {MAX_NEWTON_PARAMETERS:,} coefficients."
        )
    if len(state.means) != preparation.width or outputs != len(problem.constant):
        raise InputError("Standard errors need the training rows as they were, with every class.")
    weights = state.weights[preparation.kept]
    offsets = state.intercepts + preparation.shift @ weights[preparation.shifted]
    task = partial(_totals, problem.loss, weights, offsets)
    return objective, preparation, objective.rows.reduce(task, 8 * (outputs * size) ** 2)


def _log_likelihood(loss: Loss, totals: _Totals) -> float:
    if not isinstance(loss, Squared):
        return -float(totals.sums.value)
    rows, log_weights, squares = totals.extras[0], totals.extras[1], totals.extras[2:]
    with np.errstate(divide="ignore"):
        return float((log_weights - rows * (np.log(2 * np.pi * squares / rows) + 1)).sum() / 2)


def information_criterion(problem: Problem, state: Any, name: str) -> float:
    """AIC or BIC. Under a penalty, the parameters are the non-zero ones, less what L2 shrinks."""
    objective, preparation, totals = _look(problem, state)
    outputs, count = state.weights.shape[1], 0.0
    penalised = objective.hessian(totals.sums.grams / objective.weight, outputs)
    ridge = np.kron(np.eye(outputs // len(penalised)), objective.penalty.smooth_hessian())
    is_free = np.vstack([state.weights[preparation.kept] != 0, np.ones(outputs, bool)]).T
    is_free |= objective.penalty.is_smooth
    for hessian, free in zip(penalised, is_free.reshape(len(penalised), -1), strict=True):
        own = np.ix_(free, free)
        units = np.outer(*[_to_unit_diagonal(hessian[own])] * 2)
        inverse = units * np.linalg.pinv(hessian[own] * units, _RANK_TOLERANCE, hermitian=True)
        count += np.vdot(inverse, hessian[own] - ridge[own])
    count += outputs * isinstance(problem.loss, Squared)  # the noise variances
    cost = 2 if name == "aic" else np.log(totals.extras[0])
    return float(cost * count - 2 * _log_likelihood(problem.loss, totals))


def infer(problem: Problem, state: LinearState) -> Inference:
    objective, preparation, totals = _look(problem, state)
    loss, basis, (width, outputs) = problem.loss, objective.basis, state.weights.shape
    size, has_intercept = len(basis.inverse_scale), bool(basis.inverse_scale[-1])

    # Each coefficient as a combination of the standardised parameters.
    combinations = np.zeros((width + 1, size))
    combinations[preparation.kept, np.arange(size - 1)] = 1
    combinations[-1] = np.append(-basis.center, 1)
    combinations[-1, preparation.shifted] -= preparation.shift
    for columns in state.encoding.level_columns if has_intercept else ():
        combinations[-1] += combinations[columns.start]
        combinations[columns] -= combinations[columns.start].copy()
    combinations = (combinations * basis.inverse_scale)[: width + has_intercept]
    if loss.coupled:
        combinations = np.kron(np.eye(outputs) - 1 / outputs, combinations)
    variances, rank = _variances(objective.hessian(totals.sums.grams, outputs)[0], combinations)
    variances = variances.reshape(-1, width + has_intercept)

    rows, noise = int(totals.extras[0]), None
    if isinstance(loss, Squared):
        squares = totals.extras[2:]
        noise = squares / (rows - rank) if rows > rank else np.full(outputs, np.nan)
        variances = variances * noise[:, None]
    estimates = np.vstack([state.weights, state.intercepts]).T[:, : width + has_intercept]
    return Inference(
        estimates, np.sqrt(variances), rows, rank, _log_likelihood(loss, totals), noise
    )


def _to_unit_diagonal(hessian: Array) -> Array:
    """Return the scales under which no outlier's curvature sets the cut-off for the rank."""
    diagonal = hessian.diagonal()
    return 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))


def _variances(information: Array, combinations: Array) -> tuple[Array, int]:
    """A combination that leans on a direction with no information has none that can be told."""
    units = _to_unit_diagonal(information)
    values, vectors = np.linalg.eigh(information * np.outer(units, units))
    informed = values > _RANK_TOLERANCE * values[-1]
    leanings = (combinations * units @ vectors) ** 2
    known = leanings[:, ~informed].sum(axis=1) < 1e-10 * leanings.sum(axis=1)
    return np.where(known, leanings @ (informed * ratio(1, values)), np.nan), int(informed.sum())
