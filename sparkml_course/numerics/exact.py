"""Sums of doubles that come out the same, to the bit, in any order.

Each value is rounded to 31 significant bits and added, as an integer, to the counter of its sign
and exponent. The counters merge by addition and hold four billion values each.
"""

import math

import numpy as np

from sparkml_course.numerics.compiled import lean_kernel
from sparkml_course.numerics.matrices import Array

MOST_VALUES = 4_000_000_000
_EXPONENTS = 2048
_DROPPED_BITS = 22


def new_sums(count: int) -> Array:
    return np.zeros((count, 2 * _EXPONENTS), np.int64)


def add_products(counters: Array, weights: Array, values: Array | float) -> None:
    """Add `weights * values` to one row of `new_sums`."""
    _add(counters, (weights * values).ravel().view(np.int64))


def values_of(sums: Array) -> Array:
    """NaN where any value was not finite."""
    return np.array([_value_of(counters) for counters in sums])


def _value_of(counters: Array) -> float:
    places = np.flatnonzero(counters)
    negative, exponents = np.divmod(places, _EXPONENTS)
    with np.errstate(over="ignore"):
        parts = np.ldexp(counters[places] * (1.0 - 2 * negative), exponents - 1075 + _DROPPED_BITS)
    return math.fsum(parts) if np.abs(parts).max(initial=0) < 1e300 else math.nan


@lean_kernel
def _add(counters: Array, words: Array) -> None:
    for place in range(len(words)):
        word = words[place]
        counter = (word >> 52) & (2 * _EXPONENTS - 1)
        if counter % _EXPONENTS:
            digits = (word & ((1 << 52) - 1)) + (1 << 52) + (1 << (_DROPPED_BITS - 1))
            counters[np.uint64(counter)] += digits >> _DROPPED_BITS
