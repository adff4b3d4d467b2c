"""This module computes weighted means and centred sums of squares that merge accurately.

Sums are taken about an origin that is one of the rows, never about zero, so a column such as 1e9 +
noise keeps its variance and a constant column has exactly none. Executors accumulate their rows in
one pass, and the results merge by addition.
"""

from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.jit import jit, prefetch
from sparkml_course.numerics.matrices import (
    Array,
    Matrix,
    add_gram,
    index_ahead,
    is_dense,
    ratio,
    subtract_row,
)

# A column whose mean is this many standard deviations from zero is centred before any product.
FAR_FROM_ZERO = 100.0
# These are the relative errors that rounding can leave. The first allows for a long sum of doubles.
# The second allows for only a few float32 operations, since real variation can be almost as small.
DOUBLE_ROUNDING = 256 * float(np.finfo(np.float64).eps)
SINGLE_ROUNDING = float(np.finfo(np.float32).eps)


def is_rounding_error(spread: Array, magnitude: Array, tolerance: float = DOUBLE_ROUNDING) -> Array:
    """Tell whether values of this magnitude, with this spread, are equal but for rounding."""
    return spread <= tolerance * np.abs(magnitude)


@dataclass(frozen=True)
class ColumnMoments:
    """Column moments hold each column's weight, mean and sum of squares, without missing values."""

    weight: Array
    mean: Array
    squares: Array  # the weighted sum of squared deviations from the mean

    def __add__(self, other: ColumnMoments) -> ColumnMoments:
        weight = self.weight + other.weight
        fraction, delta = ratio(other.weight, weight), other.mean - self.mean
        squares = self.squares + other.squares + delta * delta * fraction * self.weight
        return ColumnMoments(weight, self.mean + delta * fraction, squares)

    @property
    def is_constant(self) -> Array:
        """Tell which columns vary by no more than rounding error."""
        return is_rounding_error(np.sqrt(ratio(self.squares, self.weight)), self.mean)

    @property
    def variance(self) -> Array:
        """The variance of a column that is constant up to rounding is exactly zero."""
        return np.where(self.is_constant, 0.0, ratio(self.squares, self.weight))


_ORIGIN, _WEIGHT, _SUM, _SQUARES = range(4)


class ColumnAccumulator:
    """A column accumulator builds `ColumnMoments` block by block.

    It updates its sums in place, so a wide sparse block costs only its stored values.
    """

    def __init__(self, width: int) -> None:
        self._dense = np.zeros((4, width))  # laid out so that a row updates whole vectors
        self._sparse = np.zeros((width, 4))  # laid out so that an entry updates one cache line
        self._sparse_weight = 0.0
        self._sparse_missing = np.zeros(width)
        self.missing = np.zeros(width, bool)  # whether a row with weight lacks the column

    def add(self, x: Matrix, w: Array, rows: Array | None = None) -> bool:
        """Add a block, or only its given `rows`, and return whether every value was finite.

        Values that are not finite are skipped.
        """
        rows = np.arange(len(w)) if rows is None else rows
        if is_dense(x):
            return _add_dense(self._dense, self.missing, x, w, rows)
        self._sparse_weight += w[rows].sum()
        return _add_sparse(
            self._sparse, self._sparse_missing, self.missing, x.data, x.indices, x.indptr, w, rows
        )

    def result(self) -> ColumnMoments:
        """Return the moments of all the rows so far, counting the implicit zeros of sparse rows."""
        moments = _centered_moments(self._dense)
        if not self._sparse_weight:
            return moments
        stored = _centered_moments(self._sparse.T)
        unstored = self._sparse_weight - self._sparse_missing - stored.weight
        # Rounding error must not give a variance to a constant column that every row stores.
        unstored[unstored < 1e-11 * self._sparse_weight] = 0
        zeros = np.zeros_like(unstored)
        return moments + stored + ColumnMoments(unstored, zeros, zeros)


def _centered_moments(table: Array) -> ColumnMoments:
    offset = ratio(table[_SUM], table[_WEIGHT])
    squares = np.maximum(table[_SQUARES] - offset * table[_SUM], 0)
    return ColumnMoments(table[_WEIGHT].copy(), table[_ORIGIN] + offset, squares)


@jit
def _add_dense(table: Array, missing: Array, x: Array, w: Array, rows: Array) -> bool:
    origin, weights, sums, squares = table[_ORIGIN], table[_WEIGHT], table[_SUM], table[_SQUARES]
    width, finite, has_origin = x.shape[1], True, False
    for row in rows:
        values, weight, is_complete = x[row], w[row], True
        for column in range(width):
            is_complete &= abs(values[column]) < np.inf
        finite &= is_complete
        if not weight > 0:
            continue
        if not (is_complete and has_origin):
            for column in range(width):
                if not abs(values[column]) < np.inf:
                    missing[column] = True
                elif weights[column] == 0:
                    origin[column] = values[column]
            has_origin |= is_complete
        for column in range(width):
            delta = values[column] - origin[column]
            present = abs(delta) < np.inf
            delta = delta if present else 0.0
            weights[column] += weight if present else 0.0
            sums[column] += weight * delta
            squares[column] += weight * delta * delta
    return finite


@jit
def _add_sparse(
    table: Array,
    missing_weight: Array,
    missing: Array,
    values: Array,
    indices: Array,
    indptr: Array,
    w: Array,
    rows: Array,
) -> bool:
    finite = True
    for row in rows:
        weight = w[row]
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            prefetch(table, 4 * index_ahead(indices, entry))
            column, value = np.uint32(indices[entry]), values[entry]
            if not abs(value) < np.inf:
                finite = False
                missing[column] |= weight > 0
                missing_weight[column] += weight
            elif weight > 0:
                origin = table[column, _ORIGIN] if table[column, _WEIGHT] > 0 else value
                table[column, _ORIGIN] = origin
                table[column, _WEIGHT] += weight
                table[column, _SUM] += weight * (value - origin)
                table[column, _SQUARES] += weight * (value - origin) ** 2
    return finite


@dataclass(frozen=True)
class CrossMoments:
    """Cross moments hold the columns' weighted means and their centred sums of products."""

    weight: float
    mean: Array
    products: Array  # columns x columns, or empty if only the mean is kept

    def __add__(self, other: CrossMoments) -> CrossMoments:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        fraction, delta = other.weight / weight, other.mean - self.mean
        products = self.products + other.products
        if products.size:
            products += np.outer(delta, delta * (fraction * self.weight))
        return CrossMoments(weight, self.mean + delta * fraction, products)

    def without_spread(self, columns: Array) -> CrossMoments:
        """Return the moments as they would be if these columns were exactly constant."""
        if not (self.products.size and self.products.diagonal()[columns].any()):
            return self
        products = self.products.copy()
        products[columns] = products[:, columns] = 0
        return CrossMoments(self.weight, self.mean, products)

    def mapped(self, mapping: Matrix, offset: Array | float) -> CrossMoments:
        """Return the moments of `columns @ mapping + offset`."""
        products = mapping.T @ self.products @ mapping if self.products.size else self.products
        return CrossMoments(self.weight, self.mean @ mapping + offset, products)


def cross_moments(x: Matrix, y: Array, w: Array) -> CrossMoments:
    """Return the cross moments of the columns of `x` followed by those of `y`."""
    width, weight = x.shape[1], float(w.sum())
    size = width + y.shape[1]
    if not weight > 0:
        return CrossMoments(0.0, np.zeros(size), np.zeros((size, size)))
    heaviest = int(w.argmax())
    if is_dense(x):
        origin = np.array(x[heaviest])
    else:
        # Shifting only the columns that every row stores keeps the matrix as sparse as it was.
        full = np.bincount(x[w > 0].indices, minlength=width) == np.count_nonzero(w)
        origin = x[[heaviest]].toarray()[0] * full
    gram = np.zeros((width + 1, width + 1))
    add_gram(gram, x, w, origin)
    x_offset = gram[width, :width] / weight

    y_mean = y[heaviest] + w @ (y - y[heaviest]) / weight
    centered = y - y_mean
    weighted = centered * w[:, None]
    shift = origin * (origin**2 * weight > FAR_FROM_ZERO**2 * gram.diagonal()[:width])
    xy_products = subtract_row(x, shift * bool(y.size)).T @ weighted
    xy_products -= np.outer(origin - shift + x_offset, weighted.sum(axis=0))

    products = np.empty((size, size))
    products[:width, :width] = gram[:width, :width] - np.outer(x_offset, gram[width, :width])
    products[:width, width:], products[width:, :width] = xy_products, xy_products.T
    products[width:, width:] = centered.T @ weighted
    return CrossMoments(weight, np.concatenate([origin + x_offset, y_mean]), products)
