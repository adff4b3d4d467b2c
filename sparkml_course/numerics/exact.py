"""This module sums doubles so that the result is the same, to the bit, in any order.

Each value is rounded to 31 significant bits and added, as an integer, to the counter of its sign
and exponent. The counters merge by addition and hold four billion values each. A row adds one value
to a sum, however many outputs it has, so that is also the limit on rows.
"""

import math

import numpy as np

from sparkml_course.numerics.jit import jit_no_alloc
from sparkml_course.numerics.matrices import Array, row_sums

MAX_VALUES = 4_000_000_000
_EXPONENTS = 2048
_DROPPED_BITS = 22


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
    _add(counters, products.ravel().view(np.int64))


def values_of(sums: Array) -> Array:
    """Return each sum as a double, or NaN if any value added to it was not finite."""
    return np.array([_value_of(counters) for counters in sums])


def _value_of(counters: Array) -> float:
    used = np.flatnonzero(counters)
    negative, exponents = np.divmod(used, _EXPONENTS)
    with np.errstate(over="ignore"):
        terms = np.ldexp(counters[used] * (1.0 - 2 * negative), exponents - 1075 + _DROPPED_BITS)
    return math.fsum(terms) if np.abs(terms).max(initial=0) < 1e300 else math.nan


@jit_no_alloc
def winsorized_sum(counters: Array, parts: float) -> float:
    """Return the sum of non-negative values, capped so that none exceeds `1 / parts` of the sum.

    Outliers hardly move the result if they are far fewer than `parts`. The capped values are
    counted only to within a factor of 1.5, since a counter knows just their sum and their exponent.
    """
    above, below, smallest = 0, 0.0, math.inf
    for exponent in range(_EXPONENTS):
        above += counters[exponent]
    # Capping the values above each exponent in turn gives a sum, and the smallest is right.
    for exponent in range(_EXPONENTS):
        if counters[exponent]:
            above -= counters[exponent]
            below += math.ldexp(float(counters[exponent]), exponent - 1075 + _DROPPED_BITS)
            capped_count = above / (1.5 * 2.0 ** (52 - _DROPPED_BITS))
            if capped_count < parts:
                smallest = min(smallest, below * (parts / (parts - capped_count)))
    return smallest if below else 0.0


@jit_no_alloc
def _add(counters: Array, words: Array) -> None:
    """Add doubles, given as their int64 bit patterns. Zeros and subnormal numbers are skipped."""
    for index in range(len(words)):
        word = words[index]
        counter = (word >> 52) & (2 * _EXPONENTS - 1)
        if counter % _EXPONENTS:
            mantissa = (word & ((1 << 52) - 1)) + (1 << 52) + (1 << (_DROPPED_BITS - 1))
            counters[np.uint64(counter)] += mantissa >> _DROPPED_BITS
