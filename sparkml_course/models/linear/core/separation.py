"""This module finds features that separate the classes, leaving a logistic fit no optimum.

A score separates the classes if each class lies wholly at or above, or at or below, one threshold.
Rows on the threshold may be of any class (quasi-complete separation). Candidates are tried on the
driver, on a subsample and then on the sample. Only those that remain cost a pass over all the rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from sparkml_course.data.rows.base import merge
from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.linear.core.problem import Problem
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, ratio

_MIN_EFFECT = 2.5  # in log odds, for a feature to be worth a pass
_MAX_CANDIDATES = 256
# Along a separating direction the solver's last step stays long, while all others shrink.
_LONG_STEP, _LONG_STEP_SHARE = 0.05, 0.01
_STEP_OVERLAP = 0.01  # what the other directions leave in that step, in log odds


@dataclass(frozen=True)
class _Ranges:
    """The ranges hold the minimum and maximum of some scores in each class, classes x scores."""

    low: Array
    high: Array

    def __add__(self, other: _Ranges) -> _Ranges:
        return _Ranges(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def overlap(self, through_origin: bool) -> Array:
        """Return how far the two sides overlap, under the best division of the classes."""
        order = np.argsort(self.low + np.where(self.low < np.inf, self.high, 0), axis=0)
        below = np.maximum.accumulate(np.take_along_axis(self.high, order, 0))[:-1]
        above = np.minimum.accumulate(np.take_along_axis(self.low, order, 0)[::-1])[::-1][1:]
        return (np.maximum(below, -above) if through_origin else below - above).min(axis=0)


def _ranges(directions: Matrix, classes: int, blocks: Iterable[Block]) -> _Ranges:
    return merge(_block_ranges(directions, classes, block) for block in blocks)


def _block_ranges(directions: Matrix, classes: int, block: Block) -> _Ranges:
    scores, low = block.x @ directions, np.full((classes, directions.shape[1]), np.inf)
    high = -low
    for label in np.unique(block.y[block.w > 0]):
        class_scores = scores[np.flatnonzero((block.y == label) & (block.w > 0))]
        ends = class_scores.min(axis=0), class_scores.max(axis=0)
        low[label], high[label] = (end if is_dense(end) else end.toarray().ravel() for end in ends)
    return _Ranges(low, high)


def separating_columns(problem: Problem, weights: Array, last_step: Array) -> Array:
    """Return the encoded columns that separate the classes, each alone or else together.

    `weights` and the solver's `last_step` are features x outputs.
    """
    moments = problem.outlier_limits.inlier_moments(problem.moments)
    std, is_unsampled = np.sqrt(moments.variance), problem.training.sample.rate == 1
    effects = _effects(problem, weights, moments.mean, std)
    columns = np.flatnonzero((std > 0) & (is_unsampled | (effects >= _MIN_EFFECT)))
    columns = columns[np.argsort(-effects[columns], kind="stable")]
    singles = sparse.eye_array(len(std), format="csc")[:, columns]
    if len(indices := _separating(problem, singles, 0.0)):
        return columns[indices]
    if weights.shape[1] > 1:
        last_step = last_step - np.median(last_step, axis=1, keepdims=True)
    moves = np.abs(last_step) * std[:, None]
    min_move = max(_LONG_STEP, _LONG_STEP_SHARE * (np.abs(weights) * std[:, None]).max(initial=0))
    outputs = np.flatnonzero(moves.max(axis=0, initial=0) >= min_move)
    if len(indices := _separating(problem, last_step[:, outputs], _STEP_OVERLAP)):
        move = moves[:, outputs[indices[0]]]
        return np.argsort(-move, kind="stable")[: np.count_nonzero(move > move.max() / 10)]
    return np.empty(0, int)


def _effects(problem: Problem, weights: Array, mean: Array, std: Array) -> Array:
    """Return about how far each column moves the log odds of the rows that it sets apart."""
    weights = weights.copy()
    for levels in problem.training.encoding.level_columns:
        weights[levels] -= np.median(weights[levels], axis=0)
    sizes = np.ptp(weights, axis=1) if weights.shape[1] > 1 else np.abs(weights[:, 0])
    # For a column of zeros and ones this is one, however rare either is.
    steps = ratio(std**2, np.minimum(np.abs(mean), np.abs(1 - mean)))
    steps = np.minimum(steps, std * problem.training.data_stats.rows**0.5)
    return sizes * np.maximum(2 * std, steps)


def _separating(problem: Problem, directions: Matrix, overlap: float) -> Array:
    """Return the indices of those `directions` whose scores separate the classes."""
    training, remaining = problem.training, np.arange(directions.shape[1])
    classes = max(2, len(problem.baseline))
    through_origin = not problem.settings.fit_intercept
    for source in ("subsample", "sample", "all")[: 2 + (training.sample.rate < 1)]:
        if not len(remaining):
            break
        task = partial(_ranges, directions[:, remaining], classes)
        if source == "all":
            rows = training.rows.map_blocks(problem.encode)
            ranges = rows.reduce(task, 16 * classes * len(remaining))
        elif problem.subsample is None:
            continue
        else:
            ranges = task([problem.subsample if source == "subsample" else problem.sample()])
        passed = ranges.overlap(through_origin) <= overlap
        if source == "all" or (source == "sample" and training.sample.rate == 1):
            passed &= ranges.high.max(axis=0) - ranges.low.min(axis=0) > 30 * overlap
        remaining = remaining[passed][:_MAX_CANDIDATES]
    return remaining
