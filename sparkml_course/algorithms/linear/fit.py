"""Fit a linear classifier or regressor to raw rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.algorithms.fitted import Outcome
from sparkml_course.algorithms.linear import least_squares
from sparkml_course.algorithms.linear.iterative import fit_iteratively
from sparkml_course.algorithms.linear.settings import LinearFit, LinearSettings
from sparkml_course.algorithms.linear.state import LinearState
from sparkml_course.errors import InputError
from sparkml_course.inputs.encoding import Encoding
from sparkml_course.inputs.labels import class_numbers, class_totals
from sparkml_course.inputs.raw import RawBlock
from sparkml_course.inputs.training import Training
from sparkml_course.numerics.blocks import Block
from sparkml_course.numerics.losses import Logistic, Loss, Softmax, Squared
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import ColumnMoments

# The intercept of a class that has no weight: finite, yet its probability is exactly zero.
_NEVER = -1e6


def fit_classifier(
    training: Training, classes: Sequence[Any], loss: Loss, settings: LinearSettings
) -> Outcome:
    survey, encoding = training.survey, Encoding.of(training.survey)
    totals = class_totals(survey, classes)
    present = np.flatnonzero(totals)
    binary = len(classes) == 2 and not loss.coupled
    if len(present) == 1:
        fit = LinearFit.constant(encoding.width, np.array([-_NEVER if len(classes) > 1 else 0.0]))
    else:
        moments, shares = encoding.moments(survey), totals[present] / totals.sum()
        # MLlib's classifiers standardise by the unbiased standard deviation.
        unbiased = survey.weight - survey.squared_weight / survey.weight
        spread = np.sqrt(moments.squares / (unbiased if unbiased > 0 else survey.weight))
        encode = partial(_class_block, encoding, [classes[place] for place in present.tolist()])
        constant = loss.best_constant(shares)
        losses = loss.terms(np.arange(len(present)), np.tile(constant, (len(present), 1))).value
        fit = fit_iteratively(
            training, encode, moments, spread, loss, constant, shares @ losses, settings
        )
        if loss.coupled:
            fit = _centred_over_classes(fit, settings)
    weights, intercepts = _with_reference_levels(encoding, fit, settings)
    if binary:
        intercepts = -intercepts if present.tolist() == [0] else intercepts
    else:
        weights, intercepts = _for_all_classes(weights, intercepts, present, len(classes))
    state = LinearState(encoding, weights, intercepts, binary, isinstance(loss, Logistic | Softmax))
    return Outcome(state, fit.solver, fit.history, fit.trouble)


def fit_regressor(training: Training, settings: LinearSettings) -> Outcome:
    survey, encoding = training.survey, Encoding.of(training.survey)
    label = survey.label
    assert isinstance(label, ColumnMoments)
    size = encoding.width + len(label.mean)
    encode = partial(_number_block, encoding)
    if settings.solver == "normal" and size > least_squares.WIDEST:
        raise InputError(
            f"solver='normal' takes up to {least_squares.WIDEST:,} features and outputs; here "
            f"there are {size:,}. Use solver='l-bfgs'."
        )
    if settings.solver == "normal" or (
        settings.solver == "auto" and size <= least_squares.WIDEST_BY_DEFAULT
    ):
        rows = training.rows
        cross = training.streamed or rows.derive(encode).reduce(
            least_squares.shard_moments, 8 * size**2
        )
        fit = least_squares.solve_moments(cross, encoding.width, settings)
    elif settings.fit_intercept and not label.squares.any():
        fit = LinearFit.constant(encoding.width, label.mean)
    else:
        moments = encoding.moments(survey)
        constant_loss = (label.variance + label.mean**2 * (not settings.fit_intercept)).sum() / 2
        spread = np.sqrt(moments.variance)
        fit = fit_iteratively(
            training, encode, moments, spread, Squared(), label.mean, constant_loss, settings
        )
    state = LinearState(encoding, *_with_reference_levels(encoding, fit, settings))
    return Outcome(state, fit.solver, fit.history, fit.trouble)


def _class_block(encoding: Encoding, classes: Sequence[Any], raw: RawBlock) -> Block:
    return Block(encoding.encode(raw.features), class_numbers(classes, raw), raw.w, raw.key)


def _number_block(encoding: Encoding, raw: RawBlock) -> Block:
    assert isinstance(raw.label, np.ndarray)
    return Block(encoding.encode(raw.features), raw.label, raw.w, raw.key)


def _centred_over_classes(fit: LinearFit, settings: LinearSettings) -> LinearFit:
    """The softmax ignores what all classes share; like MLlib, report none of it."""
    shared = 0 if settings.is_penalised else fit.weights.mean(axis=1, keepdims=True)
    intercepts = fit.intercepts - fit.intercepts.mean()
    return replace(fit, weights=fit.weights - shared, intercepts=intercepts)


def _with_reference_levels(
    encoding: Encoding, fit: LinearFit, settings: LinearSettings
) -> tuple[Array, Array]:
    """Without a penalty only differences between levels count: report them against the first."""
    weights, intercepts = fit.weights.copy(), fit.intercepts.copy()
    if settings.fit_intercept and not settings.is_penalised:
        for columns in encoding.level_columns:
            intercepts += weights[columns.start]
            weights[columns] -= weights[columns.start].copy()
    return weights, intercepts


def _for_all_classes(
    weights: Array, intercepts: Array, present: Array, count: int
) -> tuple[Array, Array]:
    if len(present) == 2 and len(intercepts) == 1:
        weights, intercepts = weights * [-1, 1], intercepts * [-1, 1]
    all_weights, all_intercepts = np.zeros((len(weights), count)), np.full(count, _NEVER)
    all_weights[:, present], all_intercepts[present] = weights, intercepts
    return all_weights, all_intercepts
