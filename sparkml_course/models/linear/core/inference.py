"""This module computes standard errors and likelihoods for least squares and logistic regression.

In one pass, executors sum the loss and its Hessian at the fitted coefficients. The driver inverts
the Hessian.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from sparkml_course.data.rows.base import Additive
from sparkml_course.data.rows.blocks import Block
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.objective import LinearObjective, LossSums, loss_sums
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.solver_choice import MAX_NEWTON_PARAMETERS, hessian_fits
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.optim.losses import Loss, Squared
from sparkml_course.optim.solver import HessianMode

_RANK_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Inference:
    """An inference holds the estimates of an unpenalised fit, and their standard errors.

    Both are outputs x coefficients, with the intercept last. A coefficient that the data cannot
    identify has an error of NaN.
    """

    estimates: Array
    errors: Array
    rows: int  # the number that have weight
    rank: int  # the number of identifiable parameters; for least squares, those of one output
    log_likelihood: float
    noise_variances: Array | None  # per output, for least squares

    @property
    def statistics(self) -> Array:
        """The t statistics for least squares, and otherwise the Wald z statistics."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimates / self.errors

    @property
    def p_values(self) -> Array:
        """The two-sided p-values of `statistics`."""
        tails = -np.abs(self.statistics)
        if self.noise_variances is None:
            return 2 * special.ndtr(tails)
        return 2 * special.stdtr(self.rows - self.rank, tails)

    def criterion(self, cost_per_parameter: float) -> float:
        """Return AIC for a cost of 2, or BIC for a cost of `log(rows)`.

        As in R and MLlib, a noise variance counts as a parameter.
        """
        count = self.rank
        if self.noise_variances is not None:
            count = (count + 1) * len(self.noise_variances)
        return cost_per_parameter * count - 2 * self.log_likelihood


@dataclass(frozen=True)
class _Totals(Additive):
    """The totals are the sums over rows that the one pass returns."""

    sums: LossSums
    extras: Array  # the count of rows with weight, their log weights, each output's squared error


def _totals(loss: Loss, weights: Array, intercepts: Array, blocks: Iterable[Block]) -> _Totals:
    extras = np.zeros(2 + len(intercepts))

    def counting(block: Block) -> Block:
        w = block.w[block.w > 0]
        extras[:2] += len(w), np.log(w).sum()
        if isinstance(loss, Squared):
            extras[2:] += block.w @ (block.x @ weights + intercepts - block.y) ** 2
        return block

    sums = loss_sums(loss, HessianMode.FULL, weights, intercepts, map(counting, blocks))
    return _Totals(sums, extras)


def _evaluate(problem: Problem, state: LinearState) -> tuple[LinearObjective, _Totals]:
    """Check that the model suits the problem, and take the pass at its coefficients."""
    objective = problem.objective(problem.outlier_limits)
    preprocessor = objective.preprocessor
    size, outputs = len(objective.basis.inverse_scale), state.weights.shape[1]
    if not hessian_fits(problem.loss, outputs, size):
        raise InputError(
            f"Standard errors, AIC and BIC take up to {MAX_NEWTON_PARAMETERS:,} coefficients."
        )
    if len(state.means) != preprocessor.width or outputs != len(problem.baseline):
        raise InputError("Standard errors need the training rows as they were, with every class.")
    weights = state.weights[preprocessor.kept]
    intercepts = state.intercepts + preprocessor.shift @ weights[preprocessor.shifted]
    task = partial(_totals, problem.loss, weights, intercepts)
    return objective, objective.rows.reduce(task, 8 * (outputs * size) ** 2)


def _log_likelihood(loss: Loss, totals: _Totals) -> float:
    if not isinstance(loss, Squared):
        return -float(totals.sums.value)
    rows, log_weights, squares = totals.extras[0], totals.extras[1], totals.extras[2:]
    with np.errstate(divide="ignore"):
        return float((log_weights - rows * (np.log(2 * np.pi * squares / rows) + 1)).sum() / 2)


def information_criterion(problem: Problem, state: Any, name: str) -> float:
    """Return the "aic" or "bic" of a fitted `LinearState`, which may be penalised.

    The number of parameters is the effective one: those that are not zero, less what L2 shrinks.
    """
    objective, totals = _evaluate(problem, state)
    outputs, count = state.weights.shape[1], 0.0
    hessians = objective.hessian(totals.sums.grams / objective.weight, outputs)
    ridge = np.kron(np.eye(outputs // len(hessians)), objective.penalty.smooth_hessian())
    is_nonzero = state.weights[objective.preprocessor.kept] != 0
    is_counted = np.vstack([is_nonzero, np.ones(outputs, bool)]).T | objective.penalty.is_smooth
    for hessian, free in zip(hessians, is_counted.reshape(len(hessians), -1), strict=True):
        block = np.ix_(free, free)
        scales = np.outer(*[_equilibration(hessian[block])] * 2)
        inverse = scales * np.linalg.pinv(hessian[block] * scales, _RANK_TOLERANCE, hermitian=True)
        count += np.vdot(inverse, hessian[block] - ridge[block])
    count += outputs * isinstance(problem.loss, Squared)  # the noise variances
    cost = 2 if name == "aic" else np.log(totals.extras[0])
    return float(cost * count - 2 * _log_likelihood(problem.loss, totals))


def infer(problem: Problem, state: LinearState) -> Inference:
    """Return the standard errors and likelihood of an unpenalised model, on its training rows."""
    objective, totals = _evaluate(problem, state)
    loss, (width, outputs) = problem.loss, state.weights.shape
    size = width + bool(objective.basis.inverse_scale[-1])  # counts the intercept, if it is fitted
    contrasts = _contrasts(objective, state)
    if loss.coupled:
        contrasts = np.kron(np.eye(outputs) - 1 / outputs, contrasts)
    variances, rank = _variances(objective.hessian(totals.sums.grams, outputs)[0], contrasts)
    variances = variances.reshape(-1, size)

    rows, noise = int(totals.extras[0]), None
    if isinstance(loss, Squared):
        squares = totals.extras[2:]
        noise = squares / (rows - rank) if rows > rank else np.full(outputs, np.nan)
        variances = variances * noise[:, None]
    estimates = np.vstack([state.weights, state.intercepts]).T[:, :size]
    likelihood = _log_likelihood(loss, totals)
    return Inference(estimates, np.sqrt(variances), rows, rank, likelihood, noise)


def _contrasts(objective: LinearObjective, state: LinearState) -> Array:
    """Return each reported coefficient as a linear combination of the solver's parameters."""
    basis, preprocessor = objective.basis, objective.preprocessor
    size, has_intercept = len(basis.inverse_scale), bool(basis.inverse_scale[-1])
    contrasts = np.zeros((preprocessor.width + 1, size))
    contrasts[preprocessor.kept, np.arange(size - 1)] = 1
    contrasts[-1] = np.append(-basis.center, 1)
    contrasts[-1, preprocessor.shifted] -= preprocessor.shift
    for columns in state.encoding.level_columns if has_intercept else ():
        contrasts[-1] += contrasts[columns.start]
        contrasts[columns] -= contrasts[columns.start].copy()
    return (contrasts * basis.inverse_scale)[: preprocessor.width + has_intercept]


def _equilibration(hessian: Array) -> Array:
    """Return the scales that make the diagonal one, so that no outlier sets the rank's cut-off."""
    diagonal = hessian.diagonal()
    return 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))


def _variances(information: Array, contrasts: Array) -> tuple[Array, int]:
    """Return the variance of each contrast, and the rank of the information matrix.

    A contrast with a component in the null space cannot be estimated, and gets NaN.
    """
    scales = _equilibration(information)
    values, vectors = np.linalg.eigh(information * np.outer(scales, scales))
    is_nonzero = values > _RANK_TOLERANCE * values[-1]
    loadings = (contrasts * scales @ vectors) ** 2
    is_estimable = loadings[:, ~is_nonzero].sum(axis=1) < 1e-10 * loadings.sum(axis=1)
    variances = loadings @ (is_nonzero * ratio(1, values))
    return np.where(is_estimable, variances, np.nan), int(is_nonzero.sum())
