"""A column's weight by value and class, in bounded space, the same for any order of merging."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from sparkml_course.numerics.matrices import Array

MAX_BINS = 1024
_EXACT = -1075  # below the exponent of any double


@dataclass(frozen=True)
class Histogram:
    """Values are exact while few, then floored to the least power of two that leaves few enough.

    Only bins with rows are kept, so an outlier costs one bin and does not coarsen the rest.
    """

    starts: Array  # sorted
    weights: Array  # bins x classes
    exponent: int = _EXACT
    max_bins: ClassVar[int] = MAX_BINS

    def __post_init__(self) -> None:
        if self.weights.ndim != 2 or self.starts.shape != self.weights.shape[:1]:
            raise ValueError("A histogram's bins and weights differ in number.")

    @classmethod
    def empty(cls, classes: int) -> Self:
        return cls(np.empty(0), np.empty((0, classes)))

    @property
    def is_exact(self) -> bool:
        return self.exponent == _EXACT

    @property
    def bin_width(self) -> float:
        return 0.0 if self.is_exact else 2.0**self.exponent

    def with_rows(self, values: Array, classes: Array, w: Array) -> Self:
        values = np.concatenate([self.starts, values])
        starts, places, exponent = _binned(values, self.exponent, self.max_bins)
        count, old = self.weights.shape[1], len(self.starts)
        cells = places[old:] * count + classes
        weights = np.bincount(cells, w, len(starts) * count).reshape(-1, count).astype(float)
        np.add.at(weights, places[:old], self.weights)
        return type(self)(starts, weights, exponent)

    def __add__(self, other: Self) -> Self:
        values = np.concatenate([self.starts, other.starts])
        starts, places, exponent = _binned(
            values, max(self.exponent, other.exponent), self.max_bins
        )
        weights = np.zeros((len(starts), self.weights.shape[1]))
        np.add.at(weights, places, np.vstack([self.weights, other.weights]))
        return type(self)(starts, weights, exponent)


class FineHistogram(Histogram):
    """For quantiles and ranks."""

    max_bins = 1 << 14


def in_bulk(parts: Iterable[tuple[Array, ...]], rows: int = 1 << 20) -> Iterator[tuple[Array, ...]]:
    """Short runs of columns joined into long ones, since adding to a histogram sorts it anew."""
    waiting, count = [], 0
    for part in parts:
        waiting.append(part)
        if (count := count + len(part[0])) >= rows:
            yield tuple(map(np.concatenate, zip(*waiting, strict=True)))
            waiting, count = [], 0
    if waiting:
        yield tuple(map(np.concatenate, zip(*waiting, strict=True)))


def _floored(values: Array, exponent: int) -> Array:
    if exponent == _EXACT:
        return values + 0.0
    with np.errstate(over="ignore"):
        steps = np.ldexp(values, -exponent)
    return np.where(np.abs(steps) < 2**53, np.ldexp(np.floor(steps), exponent), values) + 0.0


def _binned(values: Array, exponent: int, max_bins: int) -> tuple[Array, Array, int]:
    starts, places = np.unique(_floored(values, exponent), return_inverse=True)
    if len(starts) <= max_bins:
        return starts, places, exponent
    too_fine, enough = exponent, int(np.frexp(np.abs(starts).max())[1])
    while enough - too_fine > 1:
        middle = (too_fine + enough) // 2
        fits = np.count_nonzero(np.diff(_floored(starts, middle))) < max_bins
        too_fine, enough = (too_fine, middle) if fits else (middle, enough)
    coarse, coarse_places = np.unique(_floored(starts, enough), return_inverse=True)
    return coarse, coarse_places[places], enough
