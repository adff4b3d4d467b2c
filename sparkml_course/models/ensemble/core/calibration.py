"""Turn a classifier's scores into probabilities, each class against the rest.

One pass counts the out-of-fold scores in fine bins, and the curves are fitted to those counts.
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
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter
from sparkml_course.models.ensemble.core.out_of_fold import learn_out_of_fold
from sparkml_course.models.ensemble.core.state import CalibratedState, Member, Sigmoid, Steps
from sparkml_course.numerics.histogram import FineHistogram, in_bulk
from sparkml_course.numerics.matrices import Array

_MIN_PROBABILITY = 1e-6  # a step that is certain would make one surprise cost without limit


def fit_calibration(
    folding: FoldPlan, method: str, class_weight: Any, fitter: MemberFitter
) -> CalibratedState:
    count = len(fitter.classes)
    judged = [1] if count == 2 else list(range(count))

    def tally(rows: Rows[Block]) -> list[FineHistogram]:
        size = 24 * FineHistogram.max_bins * len(judged)
        return rows.reduce(partial(_tally, judged), size).values

    final, histograms = learn_out_of_fold(fitter, folding, _scores, tally, class_weight)
    schema, (member,) = fitter.finish(final)
    curve = _sigmoid if method == "sigmoid" else _steps
    curves = (curve(np.sinh(h.starts + h.bin_width / 2), *h.weights.T) for h in histograms)
    return CalibratedState(schema, (member,), tuple(curves))


def _scores(member: Member, features: RawFeatures, y: Array) -> Array:
    return np.arcsinh(member.scores(features))  # so that a few far scores do not widen the bins


def _tally(judged: list[int], blocks: Iterable[Block]) -> ResultList:
    histograms = [FineHistogram.empty(2) for _ in judged]
    for x, y, w in in_bulk(((b.x, b.y, b.w) for b in blocks), (1 << 20) // len(judged)):
        each = zip(histograms, x.T, judged, strict=True)
        histograms = [h.with_rows(scores, 1 * (y == place), w) for h, scores, place in each]
    return ResultList(histograms)


def _sigmoid(scores: Array, others: Array, own: Array) -> Sigmoid:
    """Platt's, whose softened targets keep it finite where the scores separate the classes."""
    yes = own * (own.sum() + 1) / (own.sum() + 2) + others / (others.sum() + 2)
    yes, no = np.array([yes, own + others - yes]) / (own + others).sum()
    # A class that some fold's member never saw has scores far out, which must not set the scale.
    unit = float(np.median(np.abs(scores))) or 1.0
    x = np.column_stack([scores / unit, np.ones(len(scores))])

    def objective(point: Array) -> tuple[float, Array]:
        z = x @ point
        return -yes @ log_expit(z) - no @ log_expit(-z), (no * expit(z) - yes * expit(-z)) @ x

    def hessian(point: Array) -> Array:
        return x.T * ((yes + no) * expit(x @ point) * expit(-x @ point)) @ x + 1e-12 * np.eye(2)

    start = np.array([0, np.log(yes.sum() / no.sum())])
    found = optimize.minimize(
        objective, start, jac=True, hess=hessian, method="trust-exact", tol=1e-9
    )
    return Sigmoid(float(found.x[0] / unit), float(found.x[1]))


def _steps(scores: Array, others: Array, own: Array) -> Steps:
    found = optimize.isotonic_regression(own / (own + others), weights=own + others)
    ends = np.union1d(found.blocks[:-1], found.blocks[1:] - 1)
    return Steps(scores[ends], found.x[ends].clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
