"""Calibration turns a classifier's scores into probabilities, for each class against the rest.

After the members are fitted, executors count the out-of-fold scores in fine histograms, in one
pass. The driver fits a curve to each histogram: a sigmoid that minimises cross-entropy, or a
non-decreasing function that minimises squared error.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize
from scipy.special import expit, log_expit

from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.folds import FoldPlan
from sparkml_course.data.rows.base import ResultList, Rows
from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.ensemble.core import state
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter
from sparkml_course.models.ensemble.core.out_of_fold import learn_out_of_fold
from sparkml_course.numerics.histogram import FineHistogram, rebatch
from sparkml_course.numerics.matrices import Array

_MIN_PROBABILITY = 1e-6  # a probability of 0 or 1 would give one wrong row infinite log loss


def fit_calibration(
    fold_plan: FoldPlan, method: str, class_weight: Any, fitter: MemberFitter
) -> state.CalibratedState:
    """Fit the member, and a curve for each class (with two classes, only for the second)."""
    count = len(fitter.classes)
    class_indices = [1] if count == 2 else list(range(count))

    def count_scores(rows: Rows[Block]) -> list[FineHistogram]:
        size = 24 * FineHistogram.max_bins * len(class_indices)
        return rows.reduce(partial(_count_scores, class_indices), size).values

    members, histograms = learn_out_of_fold(fitter, fold_plan, _scores, count_scores, class_weight)
    schema, (member,) = fitter.finish(members)
    curve = _fit_sigmoid if method == "sigmoid" else _fit_isotonic
    curves = (curve(np.sinh(h.starts + h.bin_width / 2), *h.weights.T) for h in histograms)
    return state.CalibratedState(schema, (member,), tuple(curves))


def _scores(member: state.Member, features: RawFeatures, y: Array) -> Array:
    return np.arcsinh(member.scores(features))  # so that a few far scores do not widen the bins


def _count_scores(class_indices: list[int], blocks: Iterable[Block]) -> ResultList:
    """Return a histogram of each class's scores, with the weights of negatives and positives."""
    histograms = [FineHistogram.empty(2) for _ in class_indices]
    for x, y, w in rebatch(((b.x, b.y, b.w) for b in blocks), (1 << 20) // len(class_indices)):
        columns = zip(histograms, x.T, class_indices, strict=True)
        histograms = [h.with_rows(scores, 1 * (y == index), w) for h, scores, index in columns]
    return ResultList(histograms)


def _fit_sigmoid(scores: Array, negatives: Array, positives: Array) -> state.Sigmoid:
    """Fit Platt's sigmoid. Its soft targets keep it finite if the scores separate the classes."""
    n_pos, n_neg = positives.sum(), negatives.sum()
    pos = positives * (n_pos + 1) / (n_pos + 2) + negatives / (n_neg + 2)
    pos, neg = np.array([pos, positives + negatives - pos]) / (positives + negatives).sum()
    # A class that some fold's member never saw has scores far out, which must not set the scale.
    scale = float(np.median(np.abs(scores))) or 1.0
    x = np.column_stack([scores / scale, np.ones(len(scores))])

    def objective(point: Array) -> tuple[float, Array]:
        z = x @ point
        return -pos @ log_expit(z) - neg @ log_expit(-z), (neg * expit(z) - pos * expit(-z)) @ x

    def hessian(point: Array) -> Array:
        return x.T * ((pos + neg) * expit(x @ point) * expit(-x @ point)) @ x + 1e-12 * np.eye(2)

    start = np.array([0, np.log(pos.sum() / neg.sum())])
    result = optimize.minimize(
        objective, start, jac=True, hess=hessian, method="trust-exact", tol=1e-9
    )
    return state.Sigmoid(float(result.x[0] / scale), float(result.x[1]))


def _fit_isotonic(scores: Array, negatives: Array, positives: Array) -> state.IsotonicCurve:
    weights = positives + negatives
    result = optimize.isotonic_regression(positives / weights, weights=weights)
    ends = np.union1d(result.blocks[:-1], result.blocks[1:] - 1)
    probabilities = result.x[ends].clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return state.IsotonicCurve(scores[ends], probabilities)
