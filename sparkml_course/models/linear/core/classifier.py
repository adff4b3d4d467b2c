"""This module fits a linear classifier to raw rows.

It decides which classes are fitted, leaves the minimisation to `iterative`, and lays out the result
with one output for each class, or a single output for a binary model.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.state import ABSENT_CLASS_SCORE, FitResult
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.data.labels import class_numbers, class_totals
from sparkml_course.data.rows.blocks import Block
from sparkml_course.data.training import TrainingData
from sparkml_course.models.linear.core.iterative import fit_iteratively
from sparkml_course.models.linear.core.outliers import with_clipped_weights
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.models.linear.core.regularization import Regularization
from sparkml_course.models.linear.core.settings import LinearFit, LinearSettings
from sparkml_course.models.linear.core.state import LinearState, against_reference_levels
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import ClassificationLoss

_ABSENT_PRIOR = 1e-6  # the prior from which the fit starts, for a class without rows


def classification_problem(
    training: TrainingData,
    classes: Sequence[Any],
    loss: ClassificationLoss,
    settings: LinearSettings,
) -> Problem:
    """Return the problem over the fitted classes, of which two or more must have weight."""
    clipped, max_weight = with_clipped_weights(training, settings.l2)
    totals = class_totals(clipped.data_stats, classes)
    moments = clipped.encoding.moments(clipped.data_stats)
    regularization = _regularization(training, classes, loss, settings)
    fitted = _fitted_classes(totals, regularization)
    priors = np.where(totals > 0, totals / totals.sum(), _ABSENT_PRIOR)[fitted]
    baseline = loss.best_constant(priors)
    if regularization.box is not None and not _is_binary(classes, loss):
        regularization = replace(regularization, box=regularization.box[:, fitted])
        if len(baseline) == 1:  # each class has its own bounds, so neither mirrors the other
            baseline = baseline * [-1, 1]
    losses = loss.terms(np.arange(len(fitted)), np.tile(baseline, (len(fitted), 1))).value
    encode = partial(_encode_block, training.encoding, [classes[i] for i in fitted.tolist()])
    baseline_loss = float(priors @ losses)
    problem = Problem(training, encode, moments, regularization, loss, baseline, baseline_loss)
    return problem.with_unclipped_weights(clipped, max_weight)


def fit_classifier(
    training: TrainingData,
    classes: Sequence[Any],
    loss: ClassificationLoss,
    settings: LinearSettings,
) -> FitResult:
    """Fit a linear classifier. If only one class has rows, the model always predicts it."""
    data_stats, encoding = training.data_stats, training.encoding
    totals, binary = class_totals(data_stats, classes), _is_binary(classes, loss)
    fitted, means = np.flatnonzero(totals), encoding.moments(data_stats).mean
    regularization = _regularization(training, classes, loss, settings)
    if len(fitted) == 1:
        intercept = -ABSENT_CLASS_SCORE if len(classes) > 1 else 0.0
        fit = LinearFit.constant(encoding.width, np.array([intercept]))
    else:
        fitted = _fitted_classes(totals, regularization)
        fit = fit_iteratively(classification_problem(training, classes, loss, settings))
        if loss.coupled and not settings.bounds:
            fit = _centered_over_classes(fit, settings)
    weights, intercepts = against_reference_levels(encoding, fit, settings)
    if binary:
        intercepts = -intercepts if fitted.tolist() == [0] else intercepts
    else:
        weights, intercepts = _for_all_classes(weights, intercepts, fitted, len(classes))
    # The zeros of a class that was not fitted may lie outside its bounds.
    weights, intercepts = regularization.within_bounds(weights, intercepts, means)
    state = LinearState(encoding, weights, intercepts, means, binary, loss.probabilistic)
    return FitResult(state, fit.solver, fit.history, fit.convergence_message)


def _is_binary(classes: Sequence[Any], loss: ClassificationLoss) -> bool:
    return len(classes) == 2 and not loss.coupled


def _regularization(
    training: TrainingData,
    classes: Sequence[Any],
    loss: ClassificationLoss,
    settings: LinearSettings,
) -> Regularization:
    data_stats, encoding = training.data_stats, training.encoding
    # MLlib's classifiers standardise by the unbiased standard deviation.
    std = np.sqrt(encoding.moments(data_stats).squares / data_stats.unbiased_weight)
    outputs = 1 if _is_binary(classes, loss) else len(classes)
    return Regularization.of(settings, encoding, std, outputs)


def _fitted_classes(totals: Array, regularization: Regularization) -> Array:
    """Return the indices of the classes that have rows, or a lower bound on their intercept."""
    if regularization.box is None:
        return np.flatnonzero(totals)
    return np.flatnonzero((totals > 0) | np.isfinite(regularization.box[0, :, -1]))


def _encode_block(encoding: Encoding, classes: Sequence[Any], raw: RawBlock) -> Block:
    return Block(encoding.encode(raw.features), class_numbers(classes, raw), raw.w, raw.key)


def _centered_over_classes(fit: LinearFit, settings: LinearSettings) -> LinearFit:
    """Remove what all classes share, which a coupled loss ignores and MLlib does not report."""
    shared = fit.weights.mean(axis=1, keepdims=True) if settings.is_unregularized else 0
    intercepts = fit.intercepts - fit.intercepts.mean()
    return replace(fit, weights=fit.weights - shared, intercepts=intercepts)


def _for_all_classes(
    weights: Array, intercepts: Array, present: Array, count: int
) -> tuple[Array, Array]:
    """Return an output for each of `count` classes, given those of the classes `present`."""
    if len(present) == 2 and len(intercepts) == 1:
        weights, intercepts = weights * [-1, 1], intercepts * [-1, 1]
    all_weights = np.zeros((len(weights), count))
    all_intercepts = np.full(count, ABSENT_CLASS_SCORE)
    all_weights[:, present], all_intercepts[present] = weights, intercepts
    return all_weights, all_intercepts
