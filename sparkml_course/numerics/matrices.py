"""These operations take a dense or a CSR matrix alike, so that no algorithm is written twice."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sparkml_course.numerics.jit import LOOKAHEAD, jit, prefetch, read_only

type Array = NDArray[Any]
type Matrix = Any  # a C-ordered float64 array or a scipy.sparse.csr_array

# A scaled tile of this many values stays in the L2 cache while BLAS reads it.
_TILE_VALUES = 1 << 15
# BLAS needs a few hundred rows to reach its speed, however wide they are.
_MIN_TILE_ROWS = 512


def ratio(numerator: Array | float, denominator: Array | float) -> Array:
    """Divide element by element, giving zero where the denominator is not positive."""
    zeros = np.zeros(np.broadcast(numerator, denominator).shape)
    return np.divide(numerator, denominator, out=zeros, where=denominator > 0)


def weighted_median(values: Array, weights: Array) -> Array:
    """Return the weighted median of each row, as rows x 1. Each column has one weight."""
    order = np.argsort(values, axis=1, kind="stable")
    below = np.cumsum(weights[order], axis=1)
    middle = (below < below[:, -1:] / 2).sum(axis=1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, 1), 1)


def tile_slices(count: int, step: int) -> Iterator[slice]:
    """Return the slices that cover `count` rows, `step` rows at a time."""
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def is_dense(x: Matrix) -> bool:
    """Tell whether a matrix is a NumPy array and not a sparse one."""
    return isinstance(x, np.ndarray)


def stored_values(x: Matrix) -> Array:
    """Return every value of a dense matrix, or the stored values of a sparse one."""
    return x if is_dense(x) else x.data


def csr_arrays(x: Matrix) -> tuple[Array, Array, Array]:
    """Return CSR's `data`, `indices` and `indptr`, so that compiled code can read either format.

    A dense matrix has empty `indices`: an entry's column is its position in the row.
    """
    if is_dense(x):
        parts = x.ravel(), np.empty(0, np.int32), np.arange(len(x) + 1) * x.shape[1]
    else:
        parts = x.data, x.indices.astype(np.int32, copy=False), x.indptr.astype(np.int64)
    return read_only(parts[0]), read_only(parts[1]), read_only(parts[2])


def concat_ranges(starts: Array, lengths: Array) -> Array:
    """Return the indices of several ranges, one range after another."""
    lengths = lengths.astype(np.int64)
    return np.repeat(starts + lengths - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


def byte_size(x: Matrix) -> int:
    """Return the number of bytes in a matrix's arrays."""
    return x.nbytes if is_dense(x) else x.data.nbytes + x.indices.nbytes + x.indptr.nbytes


def dense_columns(x: Matrix) -> Iterable[Array]:
    """Return the columns one at a time, each as a dense vector."""
    return x.T if is_dense(x) else (column.toarray().ravel() for column in x.T.tocsr())


def stack_rows(parts: Sequence[Matrix]) -> Matrix:
    """Stack matrices vertically. The result is sparse if any part is."""
    if all(map(is_dense, parts)):
        return np.concatenate(parts)
    return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")


def stack_columns(parts: Sequence[Matrix]) -> Matrix:
    """Stack matrices side by side. The result is sparse if any part is."""
    if len(parts) == 1:
        return parts[0]
    if all(map(is_dense, parts)):
        return np.hstack(parts)
    return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")


def to_format(is_sparse: bool, x: Matrix) -> Matrix:
    """Return the matrix as CSR with sorted indices if `is_sparse`, and otherwise C-ordered."""
    if not is_sparse:
        return np.ascontiguousarray(x) if is_dense(x) else x.toarray()
    x = sparse.csr_array(x)
    return x if x.has_sorted_indices else x.sorted_indices()


def to_format_of(reference: Matrix, x: Matrix) -> Matrix:
    """Return `x` as a dense matrix if `reference` is dense, and otherwise as CSR."""
    return to_format(not is_dense(reference), x)


def to_best_format(x: Matrix) -> Matrix:
    """Return the matrix in the format that is quicker for products with many other rows.

    BLAS wins unless nearly all values are zero. Past 1 GB, the smaller format is chosen instead.
    """
    rows, width = x.shape
    density = 0.1 if 8 * rows * width < 1 << 30 else 2 / 3  # below which sparse is better
    is_sparse = width > 64 and np.count_nonzero(stored_values(x)) < density * rows * width
    return to_format(is_sparse, x)


def scale_columns(x: Matrix, factors: Array) -> Matrix:
    """Return the matrix with each column multiplied by its factor."""
    if is_dense(x):
        return x * factors
    return sparse.csr_array((x.data * factors[x.indices], x.indices, x.indptr), x.shape)


def subtract_row(x: Matrix, row: Array) -> Matrix:
    """Return `x - row`. A sparse matrix fills in only the columns where `row` is not zero."""
    if not row.any():
        return x
    if is_dense(x):
        return x - row
    return x - sparse.csr_array(np.ones((x.shape[0], 1))) @ sparse.csr_array(row[None, :])


def squared(x: Matrix) -> Matrix:
    """Return the square of each element."""
    return x * x if is_dense(x) else sparse.csr_array((x.data**2, x.indices, x.indptr), x.shape)


def product(x: Matrix, weights: Array) -> Array:
    """Return `x @ weights`. It beats SciPy where one column of weights outgrows the CPU cache."""
    if is_dense(x) or weights.shape[1] > 1:
        return x @ weights
    return _sparse_product(x.data, x.indices, x.indptr, weights.ravel())[:, None]


def add_column_sums(total: Array, x: Matrix, factors: Array, square_factors: Array) -> None:
    """Add `x.T @ factors` and `(x * x).T @ square_factors`, side by side, to `total`.

    Both kinds of factors have a row for each row of `x`, and `square_factors` may have no columns.
    The time is proportional to the number of stored values, not to the width.
    """
    if not is_dense(x):
        both = np.hstack([factors, square_factors])
        _add_sparse_sums(total, x.data, x.indices, x.indptr, both, factors.shape[1])
        return
    total[:, : factors.shape[1]] += x.T @ factors
    if square_factors.size:
        for tile in tile_slices(len(x), max(1, _TILE_VALUES // x.shape[1])):
            total[:, factors.shape[1] :] += squared(x[tile]).T @ square_factors[tile]


def add_gram(total: Array, x: Matrix, weights: Array, origin: Array | None = None) -> None:
    """Add `z.T @ diag(weights) @ z` to `total`, where `z` is `x - origin` and a column of ones."""
    rows, width = x.shape
    origin = np.zeros(width) if origin is None else origin
    if not is_dense(x):
        x = subtract_row(x, origin)
        _add_sparse_gram(total, x.data, x.indices, x.indptr, weights)
        return
    tile_rows = max(_MIN_TILE_ROWS, 4 * width, _TILE_VALUES // (width + 1))
    tile = np.empty((min(rows, tile_rows), width + 1))
    position = 0
    while position < rows:
        position, filled = _fill_tile(tile, x, origin, weights, position)
        total += tile[:filled].T @ tile[:filled]


@jit
def _fill_tile(tile: Array, x: Array, origin: Array, weights: Array, row: int) -> tuple[int, int]:
    """Fill the tile from `row` on, and return the next row to read and the number written.

    Each row is shifted, given a final one, and scaled by the root of its weight. Rows without
    weight are skipped.
    """
    filled, width = 0, x.shape[1]
    while row < len(x) and filled < len(tile):
        if weights[row] > 0:
            root = np.sqrt(weights[row])
            source, target = x[row], tile[filled]
            for column in range(width):
                target[column] = root * (source[column] - origin[column])
            target[width] = root
            filled += 1
        row += 1
    return row, filled


@jit
def index_ahead(indices: Array, entry: np.uint64) -> int:
    """Return the column index `LOOKAHEAD` entries further on, whose memory is worth prefetching."""
    return indices[min(entry + np.uint64(LOOKAHEAD), np.uint64(len(indices) - 1))]


@jit
def _sparse_product(values: Array, indices: Array, indptr: Array, weights: Array) -> Array:
    result = np.empty(len(indptr) - 1)
    for row in range(len(result)):
        total = 0.0
        # Unsigned indices spare Numba's test for negative ones.
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            prefetch(weights, index_ahead(indices, entry))
            total += values[entry] * weights[np.uint32(indices[entry])]
        result[row] = total
    return result


@jit
def _add_sparse_sums(
    total: Array, values: Array, indices: Array, indptr: Array, factors: Array, linear_count: int
) -> None:
    columns = factors.shape[1]
    for row in range(len(indptr) - 1):
        first, last = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        if (
            linear_count == 1 and columns == 2
        ):  # a binary fit, where the inner loops would be the cost
            factor, square_factor = factors[row, 0], factors[row, 1]
            for entry in range(first, last):
                prefetch(total, columns * index_ahead(indices, entry))
                feature, value = np.uint32(indices[entry]), values[entry]
                total[feature, 0] += value * factor
                total[feature, 1] += value * value * square_factor
        else:
            for entry in range(first, last):
                prefetch(total, columns * index_ahead(indices, entry))
                feature, value = np.uint32(indices[entry]), values[entry]
                for column in range(linear_count):
                    total[feature, column] += value * factors[row, column]
                for column in range(linear_count, columns):
                    total[feature, column] += value * value * factors[row, column]


@jit
def _add_sparse_gram(
    total: Array, values: Array, indices: Array, indptr: Array, weights: Array
) -> None:
    intercept = len(total) - 1
    for row in range(len(indptr) - 1):
        weight = weights[row]
        if weight > 0:
            first, last = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
            for entry in range(first, last):
                target, scaled = total[indices[entry]], weight * values[entry]
                for other in range(first, last):
                    target[np.uint32(indices[other])] += scaled * values[other]
                target[intercept] += scaled
                total[intercept, indices[entry]] += scaled
            total[intercept, intercept] += weight


def row_sums(values: Array) -> Array:
    """Return each row's sum. BLAS is avoided, as its rounding depends on the row's position."""
    return values[:, 0] if values.shape[1] == 1 else _row_sums(np.ascontiguousarray(values))


@jit
def _row_sums(values: Array) -> Array:
    sums = np.empty(len(values))
    for row in range(len(values)):
        total = 0.0
        for column in range(values.shape[1]):
            total += values[row, column]
        sums[row] = total
    return sums
