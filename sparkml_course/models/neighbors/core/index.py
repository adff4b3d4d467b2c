"""This module finds each query's k nearest rows, exactly. Ties go to the earlier row.

A cheap lower bound on every distance is computed first, one tile of queries x rows at a time. Only
a row whose bound could beat the query's k-th best gets an exact distance, computed from the
differences in double precision. For dense rows of few dimensions, a k-d tree supplies the
candidates instead. A search runs wholly in the process that scores the queries.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from sparkml_course.numerics import matrices
from sparkml_course.numerics.distances import Pairwise, squared_norms
from sparkml_course.numerics.jit import jit_inline, jit_inner, jit_no_alloc
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, tile_slices

METRICS = ("euclidean", "manhattan", "cosine")
TILE_PAIRS = 3 << 15  # the bounds of this many pairs stay in the L2 cache
_TILE_QUERIES = 256
_SPARSE_TILE_ROWS = 1 << 16
_MAX_TREE_DIMENSIONS = 8
_CHUNK_SIZE = 64  # this many bounds are tested together, in vector instructions
_TOLERANCE = 1e-10  # the relative rounding error allowed for in double precision

type CsrArrays = tuple[Array, Array, Array]
# A tile is its first row's index, its bounds (queries x rows) and an offset for each query. The
# lower bound on a pair's distance is its entry in the tile plus the query's offset.
type BoundTiles = Iterator[tuple[int, Array, Array]]


class NeighborIndex:
    """A neighbour index searches one dense or sparse matrix of rows, under one of `METRICS`."""

    def __init__(self, rows: Matrix, metric: str) -> None:
        self._metric, self._is_manhattan = metric, metric == "manhattan"
        self._rows = rows = _normalize(rows, 0) if metric == "cosine" else rows
        self._csr, self._bound_scale = matrices.csr_arrays(rows), 1.0
        self._tree = None
        if not is_dense(rows):
            tiles = tile_slices(rows.shape[0], _SPARSE_TILE_ROWS)
            self._sparse_tiles = {tile.start: Pairwise(rows[tile]) for tile in tiles}
        elif rows.shape[1] <= _MAX_TREE_DIMENSIONS:
            self._build_tree()
        elif not self._is_manhattan:
            self._build_float32_rows()

    def search(self, x: Matrix, k: int) -> tuple[Array, Array]:
        """Return the distances and the row indices, each as queries x k, nearest first."""
        count, k = x.shape[0], min(k, self._rows.shape[0])
        best, indices = np.full((count, k), np.inf), np.full((count, k), self._rows.shape[0])
        step = _TILE_QUERIES if is_dense(self._rows) else _TILE_QUERIES // 16
        for tile in tile_slices(count, step):
            queries = _normalize(x[tile], 1) if self._metric == "cosine" else x[tile]
            queries = matrices.to_format_of(self._rows, queries)
            is_sparse = not is_dense(queries)
            inputs = matrices.csr_arrays(queries), self._csr, is_sparse, self._is_manhattan
            outputs = best[tile], indices[tile]
            if self._tree is not None:
                for query, candidates in self._tree_candidates(queries, k):
                    _check_pairs(query, candidates, *inputs, *outputs)
                continue
            for first, bounds, offsets in self._lower_bounds(queries):
                _check_bounded(bounds, first, offsets, self._bound_scale, *inputs, *outputs)
        if self._metric == "cosine":
            return best / 2, indices
        return best if self._is_manhattan else np.sqrt(best), indices

    def _build_tree(self) -> None:
        """Build a k-d tree on the distinct rows. Each stands for a range of `_order`."""
        self._order = np.lexsort(self._rows.T)
        ordered = self._rows[self._order]
        differs = (ordered[1:] != ordered[:-1]).any(axis=1)
        self._group_starts = np.flatnonzero(np.r_[True, differs, True])
        self._tree = cKDTree(ordered[self._group_starts[:-1]], balanced_tree=False)

    def _tree_candidates(self, queries: Array, k: int) -> Iterator[tuple[Array, Array]]:
        """Yield query and row indices of candidate pairs, with every row tied for k-th place."""
        assert self._tree is not None
        pending, count, power = np.arange(len(queries)), k + 1, 2 - self._is_manhattan
        while len(pending):
            count = min(count, self._tree.n)
            distances, points = self._tree.query(queries[pending], range(1, count + 1), p=power)
            points = points.clip(max=self._tree.n - 1)  # past the end where a distance overflows
            kth = distances[:, min(k, count) - 1] * (1 + _TOLERANCE)
            is_done = (distances[:, -1] > kth) | (count == self._tree.n)
            starts = self._group_starts[points[is_done]].ravel()
            copies = np.minimum(self._group_starts[points[is_done] + 1].ravel() - starts, k)
            rows = self._order[matrices.concat_ranges(starts, copies)]
            yield pending[is_done].repeat(count).repeat(copies), rows
            pending, count = pending[~is_done], 2 * count

    def _build_float32_rows(self) -> None:
        """Store the rows so that one float32 matrix product bounds their squared distances.

        `[query, 1] @ stored.T` is `|row|² - 2 query.row`, less the most that rounding can add.
        """
        rows, width = self._rows, self._rows.shape[1]
        self._origin = np.median(rows[:: max(1, len(rows) // 1000)], axis=0)
        self._shrink = 1 - (width + 8) * 2.0**-22  # takes the rounding error off a squared norm
        extent = max(rows.max() - self._origin.min(), self._origin.max() - rows.min(), 1e-100)
        self._scale = 1 / extent * 1e12  # well inside float32's range, at both ends
        self._bound_scale = self._scale**2
        self._float32_rows = np.empty((len(rows), width + 1), np.float32)
        for tile in tile_slices(len(rows), max(1, (1 << 20) // width)):
            scaled = (rows[tile] - self._origin) * self._scale
            self._float32_rows[tile, :-1] = -2 * scaled
            self._float32_rows[tile, -1] = self._shrink * squared_norms(scaled) - 1e-30

    def _lower_bounds(self, queries: Matrix) -> BoundTiles:
        if not is_dense(self._rows):
            return self._sparse_bounds(queries)
        return (self._manhattan_bounds if self._is_manhattan else self._float32_bounds)(queries)

    def _sparse_bounds(self, queries: Matrix) -> BoundTiles:
        norms = abs(queries).sum(axis=1) if self._is_manhattan else squared_norms(queries)
        for first, tile in self._sparse_tiles.items():
            if self._is_manhattan:
                bounds = tile.manhattan(queries) - _TOLERANCE * tile.l1_norms
                yield first, bounds, -_TOLERANCE * norms
            else:
                bounds = tile.dots(queries * -2) + (1 - _TOLERANCE) * tile.squared_norms
                yield first, bounds, (1 - _TOLERANCE) * norms

    def _manhattan_bounds(self, queries: Array) -> BoundTiles:
        count, width = self._rows.shape
        for tile in tile_slices(count, max(_CHUNK_SIZE, TILE_PAIRS // 3 // width)):
            bounds = Pairwise(self._rows[tile]).manhattan(queries)
            yield tile.start, bounds * (1 - _TOLERANCE), np.zeros(len(queries))

    def _float32_bounds(self, queries: Array) -> BoundTiles:
        count, width = queries.shape
        step = max(TILE_PAIRS // count, 2 * min(width, 1024))
        scaled = (queries - self._origin) * self._scale
        offsets = self._shrink * squared_norms(scaled)
        # A query too large for float32 gets no bound, so it is compared with every row.
        is_far = ~(offsets < 1e36)
        scaled[is_far], offsets[is_far] = 0, -np.inf
        padded = np.column_stack([scaled, np.ones(count)]).astype(np.float32)
        buffer = np.empty(count * step, np.float32)
        for first in range(0, len(self._rows), step):
            tile = self._float32_rows[first : first + step]
            bounds = buffer[: count * len(tile)].reshape(count, -1)
            yield first, np.matmul(padded, tile.T, out=bounds), offsets


def _normalize(x: Matrix, zero_column: int) -> Matrix:
    """Scale rows to unit norm, so that half the squared distance is the cosine distance.

    Two columns are appended, and a row of zeros gets a one in `zero_column` of them. Queries and
    reference rows use different columns, so a row of zeros is at cosine distance 1 from every row.
    """
    factors, extra = matrices.ratio(1, np.sqrt(squared_norms(x))), np.zeros((x.shape[0], 2))
    extra[:, zero_column] = factors == 0
    scaled = x * factors[:, None] if is_dense(x) else sparse.diags_array(factors) @ x
    return matrices.to_format_of(x, matrices.stack_columns([scaled, extra]))


@jit_inner
def _distance(
    queries: CsrArrays, query: int, rows: CsrArrays, row: int, is_sparse: bool, is_manhattan: bool
) -> float:
    """Return the Manhattan or squared Euclidean distance from one query to one row."""
    (values, columns, indptr), (row_values, row_columns, row_indptr) = queries, rows
    entry, row_entry, total = indptr[query], row_indptr[row], 0.0
    end, row_end = indptr[query + 1], row_indptr[row + 1]
    if not is_sparse:
        for column in range(end - entry):
            delta = values[np.uint64(entry + column)] - row_values[np.uint64(row_entry + column)]
            total += abs(delta) if is_manhattan else delta * delta
        return total
    while entry < end or row_entry < row_end:
        query_column = columns[entry] if entry < end else 1 << 40
        row_column = row_columns[row_entry] if row_entry < row_end else 1 << 40
        delta = 0.0
        if query_column <= row_column:
            delta, entry = values[entry], entry + 1
        if row_column <= query_column:
            delta, row_entry = delta - row_values[row_entry], row_entry + 1
        total += abs(delta) if is_manhattan else delta * delta
    return total


@jit_inline
def _insert_neighbor(best: Array, indices: Array, distance: float, row: int) -> None:
    """Insert a row into one query's sorted neighbours, if it is nearer than the last of them."""
    slot = len(best)
    while slot and (
        distance < best[slot - 1] or (distance == best[slot - 1] and row < indices[slot - 1])
    ):
        slot -= 1
        if slot + 1 < len(best):
            best[slot + 1], indices[slot + 1] = best[slot], indices[slot]
    if slot < len(best):
        best[slot], indices[slot] = distance, row


@jit_no_alloc
def _check_pairs(
    query_indices: Array,
    row_indices: Array,
    queries: CsrArrays,
    rows: CsrArrays,
    is_sparse: bool,
    is_manhattan: bool,
    best: Array,
    indices: Array,
) -> None:
    """Update the neighbours with the exact distance of each listed pair of a query and a row."""
    for pair in range(len(row_indices)):
        query, row = query_indices[pair], row_indices[pair]
        distance = _distance(queries, query, rows, row, is_sparse, is_manhattan)
        _insert_neighbor(best[query], indices[query], distance, row)


@jit_inline
def _count_within(bounds: Array, limit: Any) -> Any:
    """Count the bounds that do not exceed the limit, including any that are NaN."""
    count = np.int32(0)
    for index in range(len(bounds)):
        count = np.int32(count + np.int32(not bounds[index] > limit))
    return count


@jit_no_alloc
def _check_bounded(
    bounds: Array,
    first: int,
    offsets: Array,
    bound_scale: float,
    queries: CsrArrays,
    rows: CsrArrays,
    is_sparse: bool,
    is_manhattan: bool,
    best: Array,
    indices: Array,
) -> None:
    """Update the neighbours with each row of a tile whose bound could beat the k-th best.

    `first` is the index of the tile's first row, and `bound_scale` converts a distance to the
    bounds' units.
    """
    for query in range(len(bounds)):
        limit = bounds.dtype.type(best[query, -1] * bound_scale - offsets[query])
        if not _count_within(bounds[query], limit):
            continue
        for start in range(0, bounds.shape[1], _CHUNK_SIZE):
            chunk = bounds[query, start : start + _CHUNK_SIZE]
            for index in range(len(chunk) if _count_within(chunk, limit) else 0):
                if not chunk[index] > limit:
                    row = first + start + index
                    distance = _distance(queries, query, rows, row, is_sparse, is_manhattan)
                    _insert_neighbor(best[query], indices[query], distance, row)
                    limit = bounds.dtype.type(best[query, -1] * bound_scale - offsets[query])
