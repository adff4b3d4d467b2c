"""This module summarises a column's weight by value and class, in bounded memory.

Histograms merge by addition, and their bins are the same for any order of merging.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from sparkml_course.numerics.matrices import Array

MAX_BINS = 1024
_EXACT = -1075  # below the exponent of any double


@dataclass(frozen=True)
class Histogram:
    """A histogram holds the weight of each class in each non-empty bin of a column.

    While there are at most `max_bins` distinct values, each has its own bin. Beyond that, the bin
    width is the smallest power of two that leaves few enough bins. Empty bins are not stored, so an
    outlier costs one bin and does not coarsen the rest.
    """

    starts: Array  # each bin's lower edge, in ascending order
    weights: Array  # bins x classes
    exponent: int = _EXACT  # a bin is 2**exponent wide
    max_bins: ClassVar[int] = MAX_BINS

    def __post_init__(self) -> None:
        if self.weights.ndim != 2 or self.starts.shape != self.weights.shape[:1]:
            raise ValueError("A histogram's bins and weights differ in number.")

    @classmethod
    def empty(cls, classes: int) -> Self:
        """Return a histogram with no rows."""
        return cls(np.empty(0), np.empty((0, classes)))

    @property
    def is_exact(self) -> bool:
        """Tell whether every distinct value still has its own bin."""
        return self.exponent == _EXACT

    @property
    def bin_width(self) -> float:
        """The bin width is zero while the histogram is exact."""
        return 0.0 if self.is_exact else 2.0**self.exponent

    def with_rows(self, values: Array, classes: Array, w: Array) -> Self:
        """Return a histogram that also counts these rows, whose `classes` are indices."""
        values = np.concatenate([self.starts, values])
        starts, bins, exponent = _assign_bins(values, self.exponent, self.max_bins)
        class_count, old_count = self.weights.shape[1], len(self.starts)
        cells = bins[old_count:] * class_count + classes
        totals = np.bincount(cells, w, len(starts) * class_count)
        weights = totals.reshape(-1, class_count).astype(float)
        np.add.at(weights, bins[:old_count], self.weights)
        return type(self)(starts, weights, exponent)

    def __add__(self, other: Self) -> Self:
        values = np.concatenate([self.starts, other.starts])
        exponent = max(self.exponent, other.exponent)
        starts, bins, exponent = _assign_bins(values, exponent, self.max_bins)
        weights = np.zeros((len(starts), self.weights.shape[1]))
        np.add.at(weights, bins, np.vstack([self.weights, other.weights]))
        return type(self)(starts, weights, exponent)


class FineHistogram(Histogram):
    """A fine histogram has enough bins to estimate quantiles and ranks."""

    max_bins = 1 << 14


def rebatch(parts: Iterable[tuple[Array, ...]], rows: int = 1 << 20) -> Iterator[tuple[Array, ...]]:
    """Concatenate small batches of columns into batches of at least `rows` rows, except the last.

    Adding to a histogram sorts it again, so a few large additions are cheaper than many small ones.
    """
    pending, count = [], 0
    for part in parts:
        pending.append(part)
        if (count := count + len(part[0])) >= rows:
            yield tuple(map(np.concatenate, zip(*pending, strict=True)))
            pending, count = [], 0
    if pending:
        yield tuple(map(np.concatenate, zip(*pending, strict=True)))


def _floor_to_bins(values: Array, exponent: int) -> Array:
    if exponent == _EXACT:
        return values + 0.0
    with np.errstate(over="ignore"):
        steps = np.ldexp(values, -exponent)
    return np.where(np.abs(steps) < 2**53, np.ldexp(np.floor(steps), exponent), values) + 0.0


def _assign_bins(values: Array, exponent: int, max_bins: int) -> tuple[Array, Array, int]:
    """Return the bins' lower edges, each value's bin, and the exponent of the bin width.

    A bisection finds the smallest exponent, from the given one up, that needs at most `max_bins`.
    """
    starts, bins = np.unique(_floor_to_bins(values, exponent), return_inverse=True)
    if len(starts) <= max_bins:
        return starts, bins, exponent
    too_fine, enough = exponent, int(np.frexp(np.abs(starts).max())[1])
    while enough - too_fine > 1:
        middle = (too_fine + enough) // 2
        fits = np.count_nonzero(np.diff(_floor_to_bins(starts, middle))) < max_bins
        too_fine, enough = (too_fine, middle) if fits else (middle, enough)
    coarse, coarse_bins = np.unique(_floor_to_bins(starts, enough), return_inverse=True)
    return coarse, coarse_bins[bins], enough
