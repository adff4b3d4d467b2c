"""Fit a linear regressor, or a whole path of them, to raw rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.encoding import Encoding
from sparkml_course.data.rows.blocks import Block
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core import least_squares
from sparkml_course.models.linear.core.combinations import supported_solvers
from sparkml_course.models.linear.core.huber_scale import minimize_with_scale
from sparkml_course.models.linear.core.iterative import fit_iteratively
from sparkml_course.models.linear.core.least_squares import NormalEquations
from sparkml_course.models.linear.core.outliers import with_clipped_weights
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.regularization import Regularization
from sparkml_course.models.linear.core.settings import LinearFit, LinearSettings
from sparkml_course.models.linear.core.state import LinearState, against_reference_levels
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.numerics.moments import ColumnMoments, CrossMoments
from sparkml_course.numerics.qr import Triangle
from sparkml_course.optim.losses import Huber, Loss, SmoothedLoss, Squared
from sparkml_course.optim.nonsmooth import PENALTIES

# QR works on dense tiles, which for wide sparse rows costs thousands of times their moments.
_WIDEST_SPARSE_QR = 512


def widest_in_one_pass(loss: Loss, settings: LinearSettings) -> int:
    """Up to how many features and outputs the fit is made from moments."""
    if "normal" not in supported_solvers(loss, settings):
        return 0
    limits = {"auto": least_squares.WIDEST_BY_DEFAULT, "normal": least_squares.WIDEST}
    return limits.get("normal" if settings.solver == "cd" else settings.solver, 0)


def regression_problem(training: TrainingData, loss: Loss, settings: LinearSettings) -> Problem:
    data_stats, encoding, label = training.data_stats, training.encoding, _label(training)
    spread = np.sqrt(encoding.moments(data_stats).variance)
    regularization = Regularization.of(settings, encoding, spread, len(label.mean))
    clipped, heaviest = with_clipped_weights(training, settings.l2)
    moments = clipped.encoding.moments(clipped.data_stats)
    center, error = _typical_label(clipped, settings, robust=not isinstance(loss, Squared))
    if isinstance(loss, SmoothedLoss):
        loss = loss.with_width(error)
    typical = float(loss.terms(np.zeros((1, 1)), np.full((1, 1), error)).value[0]) or error
    gain = 1.0 if isinstance(loss, Squared) else error / typical**0.5
    encode = partial(_block, encoding)
    problem = Problem(
        training, encode, moments, regularization, loss, center, typical * len(center), gain
    )
    if isinstance(loss, Squared):
        error = _typical_label(training, settings, robust=True)[1]
        problem = replace(problem, median_loss=len(center) * error**2 / 2)
    return problem.beside_heavy_rows(clipped, heaviest)


def fit_regressor(training: TrainingData, loss: Loss, settings: LinearSettings) -> FitResult:
    encoding, label = training.encoding, _label(training)
    size, widest = encoding.width + len(label.mean), widest_in_one_pass(loss, settings)
    if size <= widest or (widest and settings.solver != "auto"):
        return LeastSquares(training, settings).solve(settings)[0]
    if settings.fit_intercept and not label.variance.any() and not settings.bounds:
        return _outcome(training, LinearFit.constant(encoding.width, label.mean), settings)
    fit = fit_iteratively(regression_problem(training, loss, settings))
    return _outcome(training, fit, settings)


def fit_scaled_huber(training: TrainingData, epsilon: float, settings: LinearSettings) -> FitResult:
    data_stats, (_, error) = training.data_stats, _typical_label(training, settings, robust=True)
    loss = Huber(threshold=epsilon * error, scale=error)
    problem = regression_problem(training, loss, settings)
    if settings.standardization:  # here MLlib takes the unbiased standard deviation
        unit = problem.regularization.unit * np.sqrt(data_stats.weight / data_stats.unbiased_weight)
        problem = replace(problem, regularization=replace(problem.regularization, unit=unit))
    fit = fit_iteratively(problem, minimize_with_scale)
    return _outcome(training, fit, settings)


def fit_path(
    training: TrainingData, at_one: LinearSettings, strengths: Sequence[float] | int
) -> list[tuple[float, FitResult]]:
    """Squared loss at each strength, strongest first; given a count, spread over their range."""
    solver = LeastSquares(training, at_one)
    if isinstance(strengths, int):
        strengths = solver.strengths(at_one, strengths)
    path, point = [], None
    for strength in sorted(strengths, reverse=True):
        outcome, point = solver.solve(at_one.times(strength), point)
        path.append((strength, outcome))
    return path


class LeastSquares:
    def __init__(self, training: TrainingData, settings: LinearSettings) -> None:
        self._training, self._encoding = training, training.encoding
        width, self._outputs = self._encoding.width, len(_label(training).mean)
        if width + self._outputs > least_squares.WIDEST:
            raise InputError(
                f"A fit from the covariance matrix takes up to {least_squares.WIDEST:,} features "
                f"and outputs; here there are {width + self._outputs:,}. Use solver='auto'."
            )
        self._rows = training.rows.derive(partial(_block, self._encoding))
        moments: CrossMoments = training.accumulated or self._rows.reduce(
            least_squares.shard_moments, 8 * (width + self._outputs) ** 2
        )
        columns = self._encoding.moments(training.data_stats)
        moments = moments.without_spread(np.flatnonzero(columns.variance == 0))
        self._spread = np.sqrt(moments.products.diagonal()[:width].clip(0) / moments.weight)
        used = np.ones(width, bool)
        if settings.is_free and settings.fit_intercept:
            used[[columns.start for columns in self._encoding.level_columns]] = False
        self.equations = NormalEquations.of(moments, used, settings.fit_intercept)

    @cached_property
    def _triangle(self) -> Triangle:
        """One more pass, however many penalties of a path need it."""
        return self.equations.triangle(self._rows)

    def regularization(self, settings: LinearSettings) -> Regularization:
        return Regularization.of(settings, self._encoding, self._spread, self._outputs)

    def solve(
        self, settings: LinearSettings, start: Array | None = None
    ) -> tuple[FitResult, Array]:
        equations, data_stats, solver = self.equations, self._training.data_stats, "normal"
        regularization, width = self.regularization(settings), self._encoding.width
        penalty = equations.penalty(regularization)
        point, settled = equations.solve(penalty, start)
        is_sparse = (
            width > _WIDEST_SPARSE_QR and data_stats.stored_values < 0.1 * data_stats.rows * width
        )
        if data_stats.rows > width and not is_sparse and equations.loses_digits(point, penalty):
            point = equations.solve_by_qr(
                self._triangle, data_stats.weight, penalty, settings.fit_intercept
            )
            solver = "qr"
        fit = equations.fit(point, regularization, solver, settled)
        return _outcome(self._training, fit, settings), point

    def strengths(self, at_one: LinearSettings, count: int) -> list[float]:
        """From where the coefficients (all but) vanish to where the penalty hardly matters."""
        unit = self.regularization(at_one).unit[:-1] * self.equations.inverse_scale
        pull = np.abs(self.equations.pull)
        if not (unit.any() and pull.any()):
            top, span = 1.0, 1e-4
        elif at_one.penalty == "l0":
            top, span = pull.max() ** 2 / 2, 1e-6
        elif at_one.l1 or PENALTIES[at_one.penalty]:
            top, span = ratio(pull, unit).max() / (at_one.l1 or 1), 1e-4
        else:
            top, span = 1e3 / (at_one.l2 or 1) / np.median(unit[unit > 0]) ** 2, 1e-7
        # Rounding must not leave a trace of a coefficient at the top.
        return (top * (1 + 1e-12) * np.geomspace(1, span, count)).tolist()


def _label(training: TrainingData) -> ColumnMoments:
    assert isinstance(training.data_stats.label, ColumnMoments)
    return training.data_stats.label


def _typical_label(
    training: TrainingData, settings: LinearSettings, robust: bool
) -> tuple[Array, float]:
    """A centre for each output and the size of an error about it, which outliers need not sway."""
    label = _label(training)
    center = label.mean * settings.fit_intercept
    error = float(np.sqrt((label.variance + (label.mean - center) ** 2).mean())) or 1.0
    sample = [np.asarray(block.label)[block.w > 0] for block in training.sample.blocks]
    if robust and any(part.size for part in sample):
        values = np.concatenate(sample)
        center = np.median(values, axis=0) * settings.fit_intercept
        errors = np.abs(values - center)
        error = 1.5 * float(np.median(errors[errors > 0])) if errors.any() else error
    return center, error


def _block(encoding: Encoding, raw: RawBlock) -> Block:
    assert isinstance(raw.label, np.ndarray)
    return Block(encoding.encode(raw.features), raw.label, raw.w, raw.key)


def _outcome(training: TrainingData, fit: LinearFit, settings: LinearSettings) -> FitResult:
    encoding = training.encoding
    weights, intercepts = against_reference_levels(encoding, fit, settings)
    means = encoding.moments(training.data_stats).mean
    state = LinearState(encoding, weights, intercepts, means, scale=fit.scale)
    return FitResult(state, fit.solver, fit.history, fit.convergence_message)
