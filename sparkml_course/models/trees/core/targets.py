"""Labels and weights as integers, which add up alike in any order.

A row's *payload*, and so each cell of a histogram, has these lanes: the count of rows, their
weight, a weighted sum for each class or output, and for regression the weighted squares. With more
than two classes a payload holds only count, weight and the lane of its class.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.numerics import exact
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.jit import jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array, ratio

COUNT, WEIGHT, FIRST_SUM = range(3)
ONE_HOT_WIDTH = 3

# All the rows together come to under 2**58, which leaves room for 16 copies of each.
_TOTAL_BITS = 58
_MAX_COPIES = 16


class Scales(NamedTuple):
    """Integers per unit. They are powers of two, so round labels stay exact."""

    weight: float
    sum: float
    last: float

    @classmethod
    def of(cls, totals: Array) -> Scales:
        if not np.isfinite(totals).all():
            raise InputError("Labels times weights are too large for a double. Rescale them.")
        return cls(*(2.0 ** min(_TOTAL_BITS - math.frexp(total)[1], 1000) for total in totals))


@dataclass(frozen=True)
class Targets:
    outputs: int
    center: Array | None = None  # of a regression's labels

    @property
    def lanes(self) -> int:
        return max(4, FIRST_SUM + self.outputs + (self.center is not None))

    def measure(self, y: Array, w: Array) -> Array:
        """Exact sums, from which `Scales` follow."""
        sums = exact.new_sums(3)
        exact.add_products(sums[0], w, 1.0)
        if self.center is not None:
            errors = y - self.center
            exact.add_products(sums[1], w[:, None], np.abs(errors))
            exact.add_products(sums[2], w[:, None] * errors, errors)
        return sums

    def scales(self, totals: Array) -> Scales:
        return Scales.of(totals[[0, 0, 0]] if self.center is None else totals[:3])

    def payload(self, y: Array, w: Array, scales: Scales) -> Array:
        is_one_hot = self.center is None and self.outputs > 2
        payload = np.zeros((len(w), ONE_HOT_WIDTH if is_one_hot else self.lanes), np.int64)
        payload[:, COUNT] = 1
        payload[:, WEIGHT] = weights = np.maximum(np.rint(w * scales.weight), 1)
        if is_one_hot:
            payload[:, FIRST_SUM] = FIRST_SUM + y
        elif self.center is None:
            payload[:, FIRST_SUM + 1] = weights * y
            payload[:, FIRST_SUM] = weights * (1 - y)
        else:
            # By the rounded weights, so that even the lightest row stands for its own label.
            errors = y - self.center
            sums = (weights / scales.weight)[:, None] * errors
            limit = 2.0**_TOTAL_BITS
            payload[:, FIRST_SUM:-1] = np.rint(sums * scales.sum).clip(-limit, limit)
            payload[:, -1] = np.rint(sums * errors * scales.last).clip(0, limit).sum(axis=1)
        return payload

    def means(self, sums: Array, scales: Scales) -> Array:
        """Per node, the classes' shares or the labels' means."""
        means = self._offsets(sums, scales)
        return means if self.center is None else self.center + means

    def variances(self, sums: Array, scales: Scales) -> Array:
        squares = ratio(sums[:, -1] / scales.last, sums[:, WEIGHT] / scales.weight)
        return np.maximum(squares - (self._offsets(sums, scales) ** 2).sum(axis=1), 0)

    def _offsets(self, sums: Array, scales: Scales) -> Array:
        totals = sums[:, FIRST_SUM : FIRST_SUM + self.outputs] / scales.sum
        return ratio(totals, sums[:, WEIGHT, None] / scales.weight)


@dataclass(frozen=True)
class Sampling:
    """How many copies of each row a tree gets. It follows from the row's key and the tree's."""

    bounds: Array  # a copy for each of these that the row's draw reaches

    @classmethod
    def of(cls, rate: float, with_replacement: bool) -> Sampling:
        chances = [1 - rate]
        if with_replacement:
            chances = [math.exp(-rate) * rate**k / math.factorial(k) for k in range(_MAX_COPIES)]
        return cls((np.cumsum(chances).clip(0, 1 - 2.0**-53) * 2.0**63).astype(np.int64))

    @property
    def takes_all(self) -> bool:
        return not self.bounds.any()

    def copies(self, keys: Array, tree_key: int) -> Array:
        copies = np.empty(len(keys), np.int64)
        _draw_copies(read_only(keys), tree_key, read_only(self.bounds), copies)
        return copies

    def applied(self, payload: Array, keys: Array, tree_key: int) -> Array:
        if self.takes_all:
            return payload
        result = np.empty_like(payload)
        _multiply(payload, self.copies(keys, tree_key), result)
        return result


@jit_no_alloc
def _draw_copies(keys: Array, tree_key: int, bounds: Array, copies: Array) -> None:
    for row in range(len(keys)):
        luck, count = draw(draw(keys[row], 0) ^ tree_key, 0), 0
        for place in range(len(bounds)):
            count += luck >= bounds[place]
        copies[row] = count


@jit_no_alloc
def _multiply(payload: Array, copies: Array, result: Array) -> None:
    width = payload.shape[1]
    for row in range(len(copies)):
        for lane in range(width):
            result[row, lane] = payload[row, lane] * copies[row]
        if width == ONE_HOT_WIDTH:
            result[row, FIRST_SUM] = payload[row, FIRST_SUM]
