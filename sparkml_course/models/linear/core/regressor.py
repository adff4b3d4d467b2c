"""This module fits a linear regressor, or a regularisation path of them, to raw rows.

The squared loss is solved from one pass by `least_squares` where the model is narrow enough.
Everything else goes to `iterative`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.data.rows.blocks import Block
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core import least_squares
from sparkml_course.models.linear.core.huber_scale import minimize_with_scale
from sparkml_course.models.linear.core.iterative import fit_iteratively
from sparkml_course.models.linear.core.outliers import with_clipped_weights
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.regularization import Regularization
from sparkml_course.models.linear.core.settings import LinearFit, LinearSettings
from sparkml_course.models.linear.core.solver_choice import supported_solvers
from sparkml_course.models.linear.core.state import LinearState, against_reference_levels
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.numerics.moments import ColumnMoments, CrossMoments
from sparkml_course.numerics.qr import RFactor
from sparkml_course.optim.losses import Huber, Loss, SmoothedLoss, Squared
from sparkml_course.optim.nonsmooth import PENALTIES

# QR works on dense tiles, which for wide sparse rows costs thousands of times their moments.
_MAX_SPARSE_QR_WIDTH = 512


def max_one_pass_width(loss: Loss, settings: LinearSettings) -> int:
    """Return the most features plus outputs that are fitted from moments, or zero if none are.

    Raise `InputError` if the settings' solver cannot fit this loss and penalty.
    """
    if "normal" not in supported_solvers(loss, settings):
        return 0
    limits = {"auto": least_squares.MAX_AUTO_WIDTH, "normal": least_squares.MAX_WIDTH}
    return limits.get("normal" if settings.solver == "cd" else settings.solver, 0)


def regression_problem(training: TrainingData, loss: Loss, settings: LinearSettings) -> Problem:
    """Return the problem, with its scales and any smoothing set by a typical error's size."""
    data_stats, encoding, label = training.data_stats, training.encoding, _label_moments(training)
    std = np.sqrt(encoding.moments(data_stats).variance)
    regularization = Regularization.of(settings, encoding, std, len(label.mean))
    clipped, max_weight = with_clipped_weights(training, settings.l2)
    moments = clipped.encoding.moments(clipped.data_stats)
    center, error = _typical_label(clipped, settings, robust=not isinstance(loss, Squared))
    if isinstance(loss, SmoothedLoss):
        loss = loss.with_width(error)
    typical = float(loss.terms(np.zeros((1, 1)), np.full((1, 1), error)).value[0]) or error
    scale_factor = 1.0 if isinstance(loss, Squared) else error / typical**0.5
    encode = partial(_encode_block, encoding)
    typical *= len(center)
    problem = Problem(
        training, encode, moments, regularization, loss, center, typical, scale_factor
    )
    if isinstance(loss, Squared):
        error = _typical_label(training, settings, robust=True)[1]
        problem = replace(problem, median_loss=len(center) * error**2 / 2)
    return problem.with_unclipped_weights(clipped, max_weight)


def fit_regressor(training: TrainingData, loss: Loss, settings: LinearSettings) -> FitResult:
    """Fit a linear regressor, from the normal equations where possible."""
    encoding, label = training.encoding, _label_moments(training)
    size, max_width = encoding.width + len(label.mean), max_one_pass_width(loss, settings)
    if size <= max_width or (max_width and settings.solver != "auto"):
        return LeastSquares(training, settings).solve(settings)[0]
    if settings.fit_intercept and not label.variance.any() and not settings.bounds:
        return _fit_result(training, LinearFit.constant(encoding.width, label.mean), settings)
    fit = fit_iteratively(regression_problem(training, loss, settings))
    return _fit_result(training, fit, settings)


def fit_scaled_huber(training: TrainingData, epsilon: float, settings: LinearSettings) -> FitResult:
    """Fit MLlib's Huber regression, whose threshold is `epsilon` times a learnt scale."""
    stats, (_, error) = training.data_stats, _typical_label(training, settings, robust=True)
    loss = Huber(threshold=epsilon * error, scale=error)
    problem = regression_problem(training, loss, settings)
    if settings.standardization:  # here MLlib takes the unbiased standard deviation
        scales = problem.regularization.scales * np.sqrt(stats.weight / stats.unbiased_weight)
        problem = replace(problem, regularization=replace(problem.regularization, scales=scales))
    return _fit_result(training, fit_iteratively(problem, minimize_with_scale), settings)


def fit_path(
    training: TrainingData, base: LinearSettings, strengths: Sequence[float] | int
) -> list[tuple[float, FitResult]]:
    """Fit the squared loss at each penalty strength, strongest first, each from the one before.

    `base` holds the settings at a strength of one. Given a count in place of the strengths, spread
    that many over their useful range.
    """
    solver = LeastSquares(training, base)
    if isinstance(strengths, int):
        strengths = solver.strengths(base, strengths)
    path, point = [], None
    for strength in sorted(strengths, reverse=True):
        result, point = solver.solve(base.scale_penalty(strength), point)
        path.append((strength, result))
    return path


class LeastSquares:
    """This solver reads the rows' moments once, and fits the squared loss under any penalty."""

    def __init__(self, training: TrainingData, settings: LinearSettings) -> None:
        self._training, self._encoding = training, training.encoding
        width, self._outputs = self._encoding.width, len(_label_moments(training).mean)
        if width + self._outputs > least_squares.MAX_WIDTH:
            raise InputError(
                f"A fit from the covariance matrix takes up to {least_squares.MAX_WIDTH:,} "
                f"features and outputs; here there are {width + self._outputs:,}. "
                "Use solver='auto'."
            )
        self._rows = training.rows.map_blocks(partial(_encode_block, self._encoding))
        moments: CrossMoments = training.accumulated or self._rows.reduce(
            least_squares.shard_moments, 8 * (width + self._outputs) ** 2
        )
        columns = self._encoding.moments(training.data_stats)
        moments = moments.without_spread(np.flatnonzero(columns.variance == 0))
        self._std = np.sqrt(moments.products.diagonal()[:width].clip(0) / moments.weight)
        used = np.ones(width, bool)
        if settings.is_unregularized and settings.fit_intercept:
            used[[columns.start for columns in self._encoding.level_columns]] = False
        self.equations = least_squares.NormalEquations.of(moments, used, settings.fit_intercept)

    @cached_property
    def _triangle(self) -> RFactor:
        """The QR factor, which takes one more pass however many penalties of a path need it."""
        return self.equations.triangle(self._rows)

    def regularization(self, settings: LinearSettings) -> Regularization:
        """Return the settings' penalty and bounds, checked against these features."""
        return Regularization.of(settings, self._encoding, self._std, self._outputs)

    def solve(
        self, settings: LinearSettings, start: Array | None = None
    ) -> tuple[FitResult, Array]:
        """Return the fit, and its point, from which the next fit of a path can start."""
        equations, stats, solver = self.equations, self._training.data_stats, "normal"
        regularization, width = self.regularization(settings), self._encoding.width
        penalty = equations.penalty(regularization)
        point, converged = equations.solve(penalty, start)
        is_sparse = width > _MAX_SPARSE_QR_WIDTH and stats.stored_values < 0.1 * stats.rows * width
        if stats.rows > width and not is_sparse and equations.is_ill_conditioned(point, penalty):
            triangle, solver = self._triangle, "qr"
            point = equations.solve_by_qr(triangle, stats.weight, penalty, settings.fit_intercept)
        fit = equations.fit(point, regularization, solver, converged)
        return _fit_result(self._training, fit, settings), point

    def strengths(self, base: LinearSettings, count: int) -> list[float]:
        """Return strengths from where the coefficients vanish to where they barely shrink."""
        scales = self.regularization(base).scales[:-1] * self.equations.inverse_scale
        xty = np.abs(self.equations.xty)
        if not (scales.any() and xty.any()):
            strongest, span = 1.0, 1e-4
        elif base.penalty == "l0":
            strongest, span = xty.max() ** 2 / 2, 1e-6
        elif base.l1 or PENALTIES[base.penalty]:
            strongest, span = ratio(xty, scales).max() / (base.l1 or 1), 1e-4
        else:
            strongest, span = 1e3 / (base.l2 or 1) / np.median(scales[scales > 0]) ** 2, 1e-7
        # Rounding must not leave a tiny coefficient at the strongest penalty.
        return (strongest * (1 + 1e-12) * np.geomspace(1, span, count)).tolist()


def _label_moments(training: TrainingData) -> ColumnMoments:
    assert isinstance(training.data_stats.label, ColumnMoments)
    return training.data_stats.label


def _typical_label(
    training: TrainingData, settings: LinearSettings, robust: bool
) -> tuple[Array, float]:
    """Return each output's centre, and the typical size of an error about it.

    If `robust`, both come from the sample's medians, which outliers do not sway.
    """
    label = _label_moments(training)
    center = label.mean * settings.fit_intercept
    error = float(np.sqrt((label.variance + (label.mean - center) ** 2).mean())) or 1.0
    sample = [np.asarray(block.label)[block.w > 0] for block in training.sample.blocks]
    if robust and any(part.size for part in sample):
        values = np.concatenate(sample)
        center = np.median(values, axis=0) * settings.fit_intercept
        errors = np.abs(values - center)
        error = 1.5 * float(np.median(errors[errors > 0])) if errors.any() else error
    return center, error


def _encode_block(encoding: Encoding, raw: RawBlock) -> Block:
    assert isinstance(raw.label, np.ndarray)
    return Block(encoding.encode(raw.features), raw.label, raw.w, raw.key)


def _fit_result(training: TrainingData, fit: LinearFit, settings: LinearSettings) -> FitResult:
    encoding = training.encoding
    weights, intercepts = against_reference_levels(encoding, fit, settings)
    means = encoding.moments(training.data_stats).mean
    state = LinearState(encoding, weights, intercepts, means, scale=fit.scale)
    return FitResult(state, fit.solver, fit.history, fit.convergence_message)
