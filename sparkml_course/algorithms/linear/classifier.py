"""Fit a linear classifier to raw rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.algorithms.fitted import NEVER, Outcome
from sparkml_course.algorithms.linear.iterative import Problem, fit_iteratively
from sparkml_course.algorithms.linear.regularisation import Regularisation
from sparkml_course.algorithms.linear.settings import LinearFit, LinearSettings
from sparkml_course.algorithms.linear.state import LinearState, against_reference_levels
from sparkml_course.inputs.encoding import Encoding
from sparkml_course.inputs.labels import class_numbers, class_totals
from sparkml_course.inputs.raw import RawBlock
from sparkml_course.inputs.training import Training
from sparkml_course.numerics.blocks import Block
from sparkml_course.numerics.losses import ClassLoss
from sparkml_course.numerics.matrices import Array


def class_problem(
    training: Training, classes: Sequence[Any], loss: ClassLoss, settings: LinearSettings
) -> Problem:
    """Over the classes that have weight, of which there must be two or more."""
    survey, encoding = training.survey, training.encoding
    totals, moments = class_totals(survey, classes), encoding.moments(survey)
    present = np.flatnonzero(totals)
    shares = totals[present] / totals.sum()
    constant = loss.best_constant(shares)
    losses = loss.terms(np.arange(len(present)), np.tile(constant, (len(present), 1))).value
    # MLlib's classifiers standardise by the unbiased standard deviation.
    spread = np.sqrt(moments.squares / survey.unbiased_weight)
    outputs = 1 if len(classes) == 2 and not loss.coupled else len(classes)
    regularisation = Regularisation.of(settings, encoding, spread, outputs)
    if regularisation.box is not None and outputs > 1:
        regularisation = replace(
            regularisation, box=regularisation.box[:, present[-len(constant) :]]
        )
    encode = partial(_block, encoding, [classes[place] for place in present.tolist()])
    return Problem(training, encode, moments, regularisation, loss, constant, shares @ losses)


def fit_classifier(
    training: Training, classes: Sequence[Any], loss: ClassLoss, settings: LinearSettings
) -> Outcome:
    survey, encoding = training.survey, training.encoding
    present = np.flatnonzero(class_totals(survey, classes))
    binary = len(classes) == 2 and not loss.coupled
    if len(present) == 1:
        fit = LinearFit.constant(encoding.width, np.array([-NEVER if len(classes) > 1 else 0.0]))
    else:
        fit = fit_iteratively(class_problem(training, classes, loss, settings))
        if loss.coupled and not settings.bounds:
            fit = _centred_over_classes(fit, settings)
    weights, intercepts = against_reference_levels(encoding, fit, settings)
    if binary:
        intercepts = -intercepts if present.tolist() == [0] else intercepts
    else:
        weights, intercepts = _for_all_classes(weights, intercepts, present, len(classes))
    means = encoding.moments(survey).mean
    state = LinearState(encoding, weights, intercepts, means, binary, loss.probabilistic)
    return Outcome(state, fit.solver, fit.history, fit.trouble)


def _block(encoding: Encoding, classes: Sequence[Any], raw: RawBlock) -> Block:
    return Block(encoding.encode(raw.features), class_numbers(classes, raw), raw.w, raw.key)


def _centred_over_classes(fit: LinearFit, settings: LinearSettings) -> LinearFit:
    """A coupled loss ignores what all classes share; like MLlib, report none of it."""
    shared = fit.weights.mean(axis=1, keepdims=True) if settings.is_free else 0
    intercepts = fit.intercepts - fit.intercepts.mean()
    return replace(fit, weights=fit.weights - shared, intercepts=intercepts)


def _for_all_classes(
    weights: Array, intercepts: Array, present: Array, count: int
) -> tuple[Array, Array]:
    if len(present) == 2 and len(intercepts) == 1:
        weights, intercepts = weights * [-1, 1], intercepts * [-1, 1]
    all_weights, all_intercepts = np.zeros((len(weights), count)), np.full(count, NEVER)
    all_weights[:, present], all_intercepts[present] = weights, intercepts
    return all_weights, all_intercepts
