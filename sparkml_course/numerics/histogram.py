"""A column's weight by value and class, in bounded space, the same for any order of merging."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.matrices import Array

MOST_BINS = 1024
_EXACT = -1075  # below the exponent of any double


@dataclass(frozen=True)
class Histogram:
    """Values are exact while few, then floored to the least power of two that leaves few enough.

    Only bins with rows are kept, so an outlier costs one bin and does not coarsen the rest.
    """

    starts: Array  # sorted
    weights: Array  # bins x classes
    exponent: int = _EXACT

    def __post_init__(self) -> None:
        if self.weights.ndim != 2 or self.starts.shape != self.weights.shape[:1]:
            raise ValueError("A histogram's bins and weights differ in number.")

    @property
    def is_exact(self) -> bool:
        return self.exponent == _EXACT

    @property
    def bin_width(self) -> float:
        return 0.0 if self.is_exact else 2.0**self.exponent

    def with_rows(self, values: Array, classes: Array, w: Array) -> "Histogram":
        starts, places, exponent = _binned(np.concatenate([self.starts, values]), self.exponent)
        count, old = self.weights.shape[1], len(self.starts)
        cells = places[old:] * count + classes
        weights = np.bincount(cells, w, len(starts) * count).reshape(-1, count).astype(float)
        np.add.at(weights, places[:old], self.weights)
        return Histogram(starts, weights, exponent)

    def __add__(self, other: "Histogram") -> "Histogram":
        values = np.concatenate([self.starts, other.starts])
        starts, places, exponent = _binned(values, max(self.exponent, other.exponent))
        weights = np.zeros((len(starts), self.weights.shape[1]))
        np.add.at(weights, places, np.vstack([self.weights, other.weights]))
        return Histogram(starts, weights, exponent)


def _floored(values: Array, exponent: int) -> Array:
    if exponent == _EXACT:
        return values + 0.0
    with np.errstate(over="ignore"):
        steps = np.ldexp(values, -exponent)
    return np.where(np.abs(steps) < 2**53, np.ldexp(np.floor(steps), exponent), values) + 0.0


def _binned(values: Array, exponent: int) -> tuple[Array, Array, int]:
    starts, places = np.unique(_floored(values, exponent), return_inverse=True)
    if len(starts) <= MOST_BINS:
        return starts, places, exponent
    too_fine, enough = exponent, int(np.frexp(np.abs(starts).max())[1])
    while enough - too_fine > 1:
        middle = (too_fine + enough) // 2
        fits = np.count_nonzero(np.diff(_floored(starts, middle))) < MOST_BINS
        too_fine, enough = (too_fine, middle) if fits else (middle, enough)
    coarse, coarse_places = np.unique(_floored(starts, enough), return_inverse=True)
    return coarse, coarse_places[places], enough
