"""These are the losses of gradient boosting, compiled for one row at a time.

The losses in `optim` are NumPy expressions, which a compiled loop of rounds cannot call.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.models.trees.core.dataset import BlockEncoder
from sparkml_course.models.trees.core.state import BoostedState
from sparkml_course.numerics.jit import jit_inline, jit_no_alloc, jitable, read_only
from sparkml_course.numerics.matrices import Array

CLASSIFICATION_LOSSES = ("logistic", "softmax", "exponential")
REGRESSION_LOSSES = ("squared", "absolute", "huber", "logCosh", "quantile", "poisson")
LOGISTIC, SOFTMAX, EXPONENTIAL, SQUARED, ABSOLUTE, HUBER, LOG_COSH, QUANTILE, POISSON = range(9)


class Loss(NamedTuple):
    """A loss is one of the kinds above, with its quantile or Huber's threshold."""

    kind: int
    parameter: float

    @classmethod
    def named(cls, name: str, parameter: float, outputs: int) -> Loss:
        """Return the loss that a `lossType` names, for this many scores in each row."""
        kind = (*CLASSIFICATION_LOSSES, *REGRESSION_LOSSES).index(name)
        if kind in (LOGISTIC, SOFTMAX):
            kind = LOGISTIC if outputs == 1 else SOFTMAX
        return cls(kind, float(parameter))


@jitable
def is_classification(kind: int) -> bool:
    """Tell whether a loss takes class indices as its labels."""
    return kind <= EXPONENTIAL


@jitable
def needs_line_search(kind: int) -> bool:
    """Tell whether a loss has no useful hessian. Its trees are fitted to the gradient alone."""
    return ABSOLUTE <= kind <= QUANTILE


def label_matrix(y: Array) -> Array:
    """Return labels or class indices as the matrix of doubles that `row_terms` takes."""
    return read_only(np.ascontiguousarray(y[:, None] if y.ndim == 1 else y, float))


@jit_inline
def error_terms(loss: Loss, error: float) -> tuple[float, float]:
    """Return the value and the gradient of a loss that depends only on the score less the label."""
    if loss.kind == SQUARED:
        return error * error / 2, error
    if loss.kind == HUBER:
        clipped = min(max(error, -loss.parameter), loss.parameter)
        return clipped * (error - clipped / 2), clipped
    if loss.kind == LOG_COSH:
        near = min(abs(error), 20.0)
        return math.log1p(2 * math.sinh(near / 2) ** 2) + (abs(error) - near), math.tanh(error)
    sign = np.sign(error)  # at the kink, the gradient is the mean of those on either side
    gradient = sign if loss.kind == ABSOLUTE else (1 + sign) / 2 - loss.parameter
    return gradient * error, gradient


@jit_inline
def _class_terms(kind: int, sign: float, score: float) -> tuple[float, float, float]:
    """Return the value, gradient and hessian for one class against the rest, which has `sign`."""
    margin = sign * score
    if kind == EXPONENTIAL:  # the half makes the best score the log-odds
        value = math.exp(min(-margin / 2, 100.0))
        return value, -sign * value / 2, value / 4
    small = math.exp(-abs(margin))
    large = 1 / (1 + small)
    # This is log1p to ten digits, in a third of the time.
    value = math.log(1 + small) if small > 1e-5 else small * (1 - small / 2)
    wrong = max(small, np.float64(margin < 0)) * large
    return value - min(margin, 0.0), -sign * wrong, small * large * large


@jit_inline
def _softmax_terms(y: Array, scores: Array, row: int, gradients: Array, hessians: Array) -> float:
    largest, total, truth = -math.inf, 0.0, np.uint64(y[row, 0])
    for output in range(len(gradients)):
        largest = max(largest, scores[row, output])
    for output in range(len(gradients)):
        gradients[output, row] = odds = math.exp(scores[row, output] - largest)
        total += odds
    for output in range(len(gradients)):
        gradients[output, row] = probability = gradients[output, row] / total
        hessians[output, row] = probability * (1 - probability)
    gradients[truth, row] -= 1
    return math.log(total) - (scores[row, truth] - largest)


@jit_inline
def row_terms(
    loss: Loss, y: Array, scores: Array, row: int, gradients: Array, hessians: Array
) -> float:
    """Return one row's loss, and write its gradients and hessians, which are outputs x rows.

    `scores` is rows x outputs. Two classes have one output, which scores class 1.
    """
    if loss.kind == SOFTMAX:
        return _softmax_terms(y, scores, row, gradients, hessians)
    total = 0.0
    for output in range(len(gradients)):
        score = scores[row, output]
        if is_classification(loss.kind):
            sign = 2.0 * (y[row, 0] == output + (len(gradients) == 1)) - 1
            value, gradient, hessian = _class_terms(loss.kind, sign, score)
        elif loss.kind == POISSON:  # the negative log-likelihood, less a constant
            hessian = math.exp(score)
            value, gradient = hessian - y[row, output] * score, hessian - y[row, output]
        else:
            (value, gradient), hessian = error_terms(loss, score - y[row, output]), 1.0
        total, gradients[output, row], hessians[output, row] = total + value, gradient, hessian
    return total


@jit_no_alloc
def _weighted_loss(
    loss: Loss, y: Array, w: Array, scores: Array, gradients: Array, hessians: Array
) -> float:
    total = 0.0
    for row in range(len(w)):
        total += w[row] * row_terms(loss, y, scores, np.uint64(row), gradients, hessians)
    return total


def staged_losses(
    state: BoostedState, encoder: BlockEncoder, loss: Loss, blocks: Iterable[RawBlock]
) -> Array:
    """Return a shard's weight, followed by its weighted loss after each round."""
    outputs = len(state.base)
    totals = np.zeros(1 + state.trees.count // outputs)
    for block in map(encoder.training_block, blocks):
        totals[0] += block.w.sum()
        for rows, leaves in state.predictor.leaves(block.x):
            steps = state.weights[:, None] * state.trees.values[leaves, 0]
            margins = np.tile(state.base, (leaves.shape[1], 1))
            y, w = label_matrix(block.y[rows]), read_only(block.w[rows])
            terms = np.empty((2, *margins.T.shape))
            for done, step in enumerate(steps.reshape(-1, *margins.T.shape), 1):
                margins += step.T
                totals[done] += _weighted_loss(loss, y, w, margins, *terms)
    return totals
