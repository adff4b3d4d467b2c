"""Sums of doubles that come out the same, to the bit, in any order.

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
    return np.zeros((count, 2 * _EXPONENTS), np.int64)


def add_products(counters: Array, weights: Array, values: Array | float) -> None:
    """Add `weights * values` to one row of `new_sums`. Two dimensions are rows x outputs."""
    products = weights * values
    if products.ndim == 2:
        products = row_sums(products)
    _add(counters, products.ravel().view(np.int64))


def values_of(sums: Array) -> Array:
    """NaN where any value was not finite."""
    return np.array([_value_of(counters) for counters in sums])


def _value_of(counters: Array) -> float:
    places = np.flatnonzero(counters)
    negative, exponents = np.divmod(places, _EXPONENTS)
    with np.errstate(over="ignore"):
        parts = np.ldexp(counters[places] * (1.0 - 2 * negative), exponents - 1075 + _DROPPED_BITS)
    return math.fsum(parts) if np.abs(parts).max(initial=0) < 1e300 else math.nan


@jit_no_alloc
def winsorized_sum(counters: Array, parts: float) -> float:
    """Sum values of zero or more, capped so that none is over one in `parts` of the result.

    Outliers that are far fewer than `parts` hardly move it. The values that are capped are counted
    only to within a factor of 1.5, since a counter knows just their sum and their exponent.
    """
    waiting, below, least = 0, 0.0, math.inf
    for exponent in range(_EXPONENTS):
        waiting += counters[exponent]
    # Capping the values above each exponent in turn gives a sum, and the least is the right one.
    for exponent in range(_EXPONENTS):
        if counters[exponent]:
            waiting -= counters[exponent]
            below += math.ldexp(float(counters[exponent]), exponent - 1075 + _DROPPED_BITS)
            capped = waiting / (1.5 * 2.0 ** (52 - _DROPPED_BITS))
            if capped < parts:
                least = min(least, below * (parts / (parts - capped)))
    return least if below else 0.0


@jit_no_alloc
def _add(counters: Array, words: Array) -> None:
    for place in range(len(words)):
        word = words[place]
        counter = (word >> 52) & (2 * _EXPONENTS - 1)
        if counter % _EXPONENTS:
            digits = (word & ((1 << 52) - 1)) + (1 << 52) + (1 << (_DROPPED_BITS - 1))
            counters[np.uint64(counter)] += digits >> _DROPPED_BITS
