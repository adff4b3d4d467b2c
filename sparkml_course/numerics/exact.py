"""This module sums doubles so that the result is the same, to the bit, in any order.

Each value is rounded to 31 significant bits and added, as an integer, to the counter of its sign
and exponent. The counters merge by addition and hold four billion values each. A row adds one value
to a sum, however many outputs it has, so that is also the limit on rows.
"""

import math

import numpy as np

from sparkml_course.numerics.jit import jit_inline, jit_inner, jit_no_alloc
from sparkml_course.numerics.matrices import Array, row_sums

MAX_VALUES = 4_000_000_000
_EXPONENTS = 2048
_MAX_EXPONENT = 1023 + 996  # of values below about 1e300
_DROPPED_BITS = 22
_SCAN = 64  # how many counters are tested for zero at once


def new_sums(count: int) -> Array:
    """Return the zeroed counters of `count` sums, as sums x counters."""
    return np.zeros((count, 2 * _EXPONENTS), np.int64)


def add_products(counters: Array, weights: Array, values: Array | float) -> None:
    """Add `weights * values` to one sum, whose `counters` are a row of `new_sums`.

    If the product is rows x outputs, each row's outputs are first summed into one value.
    """
    products = weights * values
    if products.ndim == 2:
        products = row_sums(products)
    _add(counters, products.ravel())


def values_of(sums: Array) -> Array:
    """Return each sum as a double, or NaN if any value added to it was not finite."""
    return np.array([value_of(counters) for counters in sums])


@jit_inner
def _used_exponents(counters: Array) -> tuple[int, int]:
    """Return a range of exponents outside which the counters are zero."""
    first, end = _EXPONENTS, 0
    for start in range(0, _EXPONENTS, _SCAN):
        bits = 0
        for exponent in range(np.uint64(start), np.uint64(start + _SCAN)):
            bits |= counters[exponent] | counters[exponent + np.uint64(_EXPONENTS)]
        if bits:
            first, end = min(first, start), start + _SCAN
    return first, end


@jit_inline
def _term(counter: int, exponent: int) -> float:
    return math.ldexp(float(counter), exponent - 1075 + _DROPPED_BITS)


@jit_no_alloc
def value_of(counters: Array) -> float:
    """Return one sum as a double, or NaN if any value added to it was not finite."""
    total, (first, end) = 0.0, _used_exponents(counters)
    for exponent in range(first, end):
        positive, negative = counters[exponent], counters[_EXPONENTS + exponent]
        if positive | negative:
            if exponent > _MAX_EXPONENT:
                return math.nan
            total += _term(positive - negative, exponent)
    return total if abs(total) < 1e300 else math.nan


@jit_no_alloc
def winsorized_sum(counters: Array, parts: float) -> float:
    """Return the sum of non-negative values, capped so that none exceeds `1 / parts` of the sum.

    Outliers hardly move the result if they are far fewer than `parts`. The capped values are
    counted only to within a factor of 1.5, since a counter knows just their sum and their exponent.
    """
    above, below, smallest, (first, end) = 0, 0.0, math.inf, _used_exponents(counters)
    for exponent in range(first, end):
        above += counters[exponent]
    # Capping the values above each exponent in turn gives a sum, and the smallest is right.
    for exponent in range(first, end):
        if counters[exponent]:
            above -= counters[exponent]
            below += _term(counters[exponent], exponent)
            capped_count = above / (1.5 * 2.0 ** (52 - _DROPPED_BITS))
            if capped_count < parts:
                smallest = min(smallest, below * (parts / (parts - capped_count)))
    return smallest if below else 0.0


@jit_inline
def add_value(counters: Array, value: float) -> None:
    """Add a double to one sum. Zeros and subnormal numbers are skipped."""
    word = np.float64(value).view(np.int64)
    counter = (word >> 52) & (2 * _EXPONENTS - 1)
    if counter % _EXPONENTS:
        mantissa = (word & ((1 << 52) - 1)) + (1 << 52) + (1 << (_DROPPED_BITS - 1))
        counters[np.uint64(counter)] += mantissa >> _DROPPED_BITS


@jit_no_alloc
def _add(counters: Array, values: Array) -> None:
    for index in range(len(values)):
        add_value(counters, values[index])
