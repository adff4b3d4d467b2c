"""This module quantises labels and weights to integers, whose sums are the same in any order.

A row's *quantised statistics*, and so each cell of a histogram, have these *channels*: the count of
rows, their weight, a weighted sum for each class or output, and for regression the weighted
squares. With more than two classes a row holds only its count, its weight and the index of its
class's channel. Gradient boosting fills the channels with quantised gradients instead.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.numerics import exact
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.jit import jit_inline, jit_no_alloc, jitable, read_only
from sparkml_course.numerics.matrices import Array, ratio

COUNT, WEIGHT, FIRST_SUM = range(3)
ONE_HOT_WIDTH = 3  # the width of a row that holds the index of its class's channel

# All the rows together come to under 2**58, which leaves room for 16 copies of each.
_TOTAL_BITS = 58
_MAX_COPIES = 16


class Scales(NamedTuple):
    """Scales give the integers per unit. They are powers of two, so round labels stay exact."""

    weight: float  # of the weights, or in gradient boosting the hessians
    sum: float  # of the weighted labels, or the gradients
    last: float  # of the last channel: the squares, or in gradient boosting the weights

    @classmethod
    def of(cls, totals: Array) -> Scales:
        """Return the largest scales under which these three totals cannot overflow."""
        if not np.isfinite(totals).all():
            raise InputError("Labels times weights are too large for a double. Rescale them.")
        return cls(*map(largest_scale, totals))


@jitable
def largest_scale(total: float) -> float:
    """Return the largest scale under which quantised values of this total cannot overflow."""
    return math.ldexp(1.0, min(_TOTAL_BITS - math.frexp(total)[1], 1000))


@dataclass(frozen=True)
class Targets:
    """Targets describe the labels, and convert them to histogram channels and back."""

    outputs: int  # the number of classes, or of a regression's outputs
    center: Array | None = None  # the labels' medians in regression; None in classification

    @property
    def channels(self) -> int:
        """Return the number of channels in a histogram."""
        return max(4, FIRST_SUM + self.outputs + (self.center is not None))

    def exact_sums(self, y: Array, w: Array) -> Array:
        """Return exact sums of the weights and of the centred labels' sizes and squares."""
        sums = exact.new_sums(3)
        exact.add_products(sums[0], w, 1.0)
        if self.center is not None:
            errors = y - self.center
            exact.add_products(sums[1], w[:, None], np.abs(errors))
            exact.add_products(sums[2], w[:, None] * errors, errors)
        return sums

    def scales(self, totals: Array) -> Scales:
        """Return the scales that follow from the values of `exact_sums`."""
        return Scales.of(totals[[0, 0, 0]] if self.center is None else totals[:3])

    def quantize(self, y: Array, w: Array, scales: Scales) -> Array:
        """Return the rows' quantised statistics, rows x channels."""
        is_one_hot = self.center is None and self.outputs > 2
        quantized = np.zeros((len(w), ONE_HOT_WIDTH if is_one_hot else self.channels), np.int64)
        quantized[:, COUNT] = 1
        quantized[:, WEIGHT] = weights = np.maximum(np.rint(w * scales.weight), 1)
        if is_one_hot:
            quantized[:, FIRST_SUM] = FIRST_SUM + y
        elif self.center is None:
            quantized[:, FIRST_SUM + 1] = weights * y
            quantized[:, FIRST_SUM] = weights * (1 - y)
        else:
            # The rounded weights are used, so that even the lightest row keeps its own label.
            errors = y - self.center
            sums = (weights / scales.weight)[:, None] * errors
            limit = 2.0**_TOTAL_BITS
            quantized[:, FIRST_SUM:-1] = np.rint(sums * scales.sum).clip(-limit, limit)
            quantized[:, -1] = np.rint(sums * errors * scales.last).clip(0, limit).sum(axis=1)
        return quantized

    def means(self, sums: Array, scales: Scales) -> Array:
        """Return each node's class shares or mean labels, from sums of nodes x channels."""
        means = self._centered_means(sums, scales)
        return means if self.center is None else self.center + means

    def variances(self, sums: Array, scales: Scales) -> Array:
        """Return each node's variance of the labels, added up over the outputs."""
        squares = ratio(sums[:, -1] / scales.last, sums[:, WEIGHT] / scales.weight)
        return np.maximum(squares - (self._centered_means(sums, scales) ** 2).sum(axis=1), 0)

    def _centered_means(self, sums: Array, scales: Scales) -> Array:
        totals = sums[:, FIRST_SUM : FIRST_SUM + self.outputs] / scales.sum
        return ratio(totals, sums[:, WEIGHT, None] / scales.weight)


@dataclass(frozen=True)
class Sampling:
    """Sampling decides how many copies of each row a tree gets, from their two keys."""

    bounds: Array  # a row gets one copy for each of these that its random draw reaches

    @classmethod
    def of(cls, rate: float, with_replacement: bool) -> Sampling:
        """Return Poisson sampling at this rate, or Bernoulli sampling if without replacement."""
        pmf = [1 - rate]
        if with_replacement:
            pmf = [math.exp(-rate) * rate**k / math.factorial(k) for k in range(_MAX_COPIES)]
        return cls((np.cumsum(pmf).clip(0, 1 - 2.0**-53) * 2.0**63).astype(np.int64))

    @property
    def takes_all(self) -> bool:
        """Tell whether every row gets exactly one copy."""
        return not self.bounds.any()

    def copies(self, keys: Array, tree_key: int) -> Array:
        """Return the number of copies of each row in one tree's sample."""
        copies = np.empty(len(keys), np.int64)
        _draw_copies(read_only(keys), tree_key, read_only(self.bounds), copies)
        return copies

    def apply(self, quantized: Array, keys: Array, tree_key: int) -> Array:
        """Return the quantised statistics multiplied by each row's number of copies."""
        if self.takes_all:
            return quantized
        result = np.empty_like(quantized)
        _multiply(quantized, self.copies(keys, tree_key), result)
        return result


@jit_inline
def row_draw(row_key: int, tree_key: int) -> int:
    """Return the 63 random bits that decide whether a row is in a tree's sample."""
    return draw(draw(row_key, 0) ^ tree_key, 0)


@jit_no_alloc
def _draw_copies(keys: Array, tree_key: int, bounds: Array, copies: Array) -> None:
    for row in range(len(keys)):
        uniform, count = row_draw(keys[row], tree_key), 0
        for i in range(len(bounds)):
            count += uniform >= bounds[i]
        copies[row] = count


@jit_no_alloc
def _multiply(quantized: Array, copies: Array, result: Array) -> None:
    width = quantized.shape[1]
    for row in range(len(copies)):
        for channel in range(width):
            result[row, channel] = quantized[row, channel] * copies[row]
        if width == ONE_HOT_WIDTH:
            result[row, FIRST_SUM] = quantized[row, FIRST_SUM]
