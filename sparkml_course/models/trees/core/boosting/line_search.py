"""A line search sets the leaf values under the absolute, quantile, Huber and log-cosh losses.

These losses have no useful hessian, so the search minimises the loss itself in each leaf. The
weights of a leaf's residuals are summed in buckets that are 3% wide, from 2**-24 to 2**40 times the
labels' standard deviation on either side of zero. The leaf's value is the bucket middle that has
the lowest loss.
"""

import math

import numpy as np

from sparkml_course.models.trees.core.boosting.losses import Loss, error_terms
from sparkml_course.models.trees.core.criteria import NEWTON_WEIGHT
from sparkml_course.models.trees.core.growing_tree import is_leaf
from sparkml_course.numerics.jit import jit_inline, jit_inner, jit_no_alloc
from sparkml_course.numerics.matrices import Array

_SHIFT = 52 - 4  # a bucket is a double's exponent and its next four bits
_LOWEST, _HIGHEST = (np.array([2.0**-24, 2.0**40]).view(np.int64) >> _SHIFT).tolist()
_ZERO = _HIGHEST - _LOWEST  # the bucket in the middle
BUCKETS = 2 * _ZERO + 1


@jit_no_alloc
def add_residuals(
    y: Array, scores: Array, output: int, std: float, quantized: Array, rows: Array, buckets: Array
) -> None:
    """Add the weights of these rows to the buckets of their residuals."""
    for i in range(len(rows)):
        row = rows[i]
        residual = (y[row, output] - scores[row, output]) / std
        size = min(max(np.float64(abs(residual)).view(np.int64) >> _SHIFT, _LOWEST), _HIGHEST)
        offset = (size - _LOWEST) * (1 - 2 * (residual < 0))
        buckets[np.uint64(_ZERO + offset)] += quantized[row, NEWTON_WEIGHT]


@jit_inline
def _middle(bucket: int, std: float) -> float:
    bits = ((_LOWEST + abs(bucket - _ZERO)) << _SHIFT) + (1 << _SHIFT - 1)
    return np.sign(bucket - _ZERO) * np.int64(bits).view(np.float64) * std


@jit_inner
def _terms_at(
    loss: Loss, std: float, buckets: Array, occupied: Array, probe: int
) -> tuple[float, float]:
    """Return a leaf's loss and its gradient, were its value the middle of the bucket `probe`."""
    total = slope = 0.0
    for i in range(len(occupied)):
        value, gradient = error_terms(loss, _middle(probe, std) - _middle(occupied[i], std))
        total, slope = total + buckets[occupied[i]] * value, slope + buckets[occupied[i]] * gradient
    return total, slope


@jit_no_alloc
def best_value(loss: Loss, std: float, buckets: Array, occupied: Array) -> float:
    """Return a leaf's best middle, by bisecting for the first where the loss stops falling.

    `occupied` is a buffer as long as `buckets`, which are left all zero.
    """
    count = 0
    for bucket in range(BUCKETS):
        occupied[count], count = bucket, count + (buckets[bucket] != 0)
    if not count:
        return 0.0
    occupied, low, high = occupied[:count], np.int64(0), np.int64(BUCKETS - 1)
    while low < high:
        probe = (low + high) // 2
        is_falling = _terms_at(loss, std, buckets, occupied, probe)[1] < 0
        low, high = (probe + 1, high) if is_falling else (low, probe)
    # At a kink the gradient is a mean of both sides, so the middle before may be the better one.
    before = low - (low > 0)
    if (
        _terms_at(loss, std, buckets, occupied, before)[0]
        < _terms_at(loss, std, buckets, occupied, low)[0]
    ):
        low = before
    for i in range(count):
        buckets[occupied[i]] = 0
    return _middle(low, std)


@jit_inner
def make_monotone(nodes: Array, sums: Array, signs: Array, values: Array) -> None:
    """Keep the two subtrees of a constrained split on their own sides of a common bound.

    The nodes' bounds are replaced, and are then in the units of `values`.
    """
    for index in range(len(nodes) - 1, -1, -1):  # children come after their parents
        if nodes[index].is_split:
            left, weights = nodes[index].left, sums[:, NEWTON_WEIGHT]
            weighted = values[left] * weights[left] + values[left + 1] * weights[left + 1]
            values[index] = weighted / weights[index]
    nodes[0].low, nodes[0].high = -math.inf, math.inf
    for index in range(len(nodes)):
        low, high, left = nodes[index].low, nodes[index].high, nodes[index].left
        if is_leaf(nodes, index):
            values[index] = min(max(values[index], low), high)
        elif nodes[index].is_split:
            sign, middle = signs[nodes[index].feature], 0.0
            for child in range(left, left + 2):
                nodes[child].low, nodes[child].high = low, high
                middle += min(max(values[child], low), high) / 2
            if sign:
                nodes[left + (sign < 0)].high = nodes[left + (sign > 0)].low = middle
