"""Find each query's nearest rows, exactly. Of equally near rows the earlier comes first.

A quick *screen* gives a lower bound on every distance, a tile at a time. Only a row whose bound
could beat the query's k-th best is measured, from the differences and in double precision. In few
dimensions a k-d tree names the rows to measure.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from sparkml_course.numerics.distances import Pairwise, squared_lengths
from sparkml_course.numerics.jit import jit_inline, jit_inner, jit_no_alloc
from sparkml_course.numerics.matrices import (
    Array,
    Matrix,
    entries,
    in_form_of,
    is_dense,
    ratio,
    spans,
    stack_columns,
)

METRICS = ("euclidean", "manhattan", "cosine")
TILE_PAIRS = 3 << 15  # whose bounds stay in the L2 cache
_TILE_QUERIES = 256
_SPARSE_TILE_ROWS = 1 << 16
_MAX_TREE_DIMENSIONS = 8
_RUN = 64  # bounds that are looked at together
_SLACK = 1e-10  # for bounds in double precision

type Entries = tuple[Array, Array, Array]
# The first row, the bounds (queries x rows) less each query's offset, and those offsets.
type Tiles = Iterator[tuple[int, Array, Array]]


class Index:
    def __init__(self, rows: Matrix, metric: str) -> None:
        self._metric, self._is_manhattan = metric, metric == "manhattan"
        self._rows = rows = _on_sphere(rows, 0) if metric == "cosine" else rows
        self._entries, self._unit = entries(rows), 1.0
        self._tree = None
        if not is_dense(rows):
            starts = range(0, rows.shape[0], _SPARSE_TILE_ROWS)
            self._parts = {
                start: Pairwise(rows[start : start + _SPARSE_TILE_ROWS]) for start in starts
            }
        elif rows.shape[1] <= _MAX_TREE_DIMENSIONS:
            self._plant_tree()
        elif not self._is_manhattan:
            self._prepare_single_precision()

    def search(self, x: Matrix, k: int) -> tuple[Array, Array]:
        """Distances and row numbers, queries x k, nearest first."""
        count, k = x.shape[0], min(k, self._rows.shape[0])
        best, places = np.full((count, k), np.inf), np.full((count, k), self._rows.shape[0])
        step = _TILE_QUERIES if is_dense(self._rows) else _TILE_QUERIES // 16
        for tile in (slice(start, start + step) for start in range(0, count, step)):
            queries = _on_sphere(x[tile], 1) if self._metric == "cosine" else x[tile]
            queries = in_form_of(self._rows, queries)
            pair = entries(queries), self._entries, not is_dense(queries), self._is_manhattan
            if self._tree is not None:
                for query, candidates in self._tree_candidates(queries, k):
                    _measure_listed(query, candidates, *pair, best[tile], places[tile])
                continue
            for first, bounds, offsets in self._screen(queries):
                _select(bounds, first, offsets, self._unit, *pair, best[tile], places[tile])
        if self._metric == "cosine":
            return best / 2, places
        return best if self._is_manhattan else np.sqrt(best), places

    def _plant_tree(self) -> None:
        """On the distinct points, each of which stands for a run of `_order`."""
        self._order = np.lexsort(self._rows.T)
        ordered = self._rows[self._order]
        self._runs = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1), True])
        self._tree = cKDTree(ordered[self._runs[:-1]], balanced_tree=False)

    def _tree_candidates(self, queries: Array, k: int) -> Iterator[tuple[Array, Array]]:
        """Pairs of a query and a row, with all the rows that tie for the last place."""
        assert self._tree is not None
        waiting, wanted, power = np.arange(len(queries)), k + 1, 2 - self._is_manhattan
        while len(waiting):
            wanted = min(wanted, self._tree.n)
            distances, points = self._tree.query(queries[waiting], range(1, wanted + 1), p=power)
            points = points.clip(max=self._tree.n - 1)  # past the end where a distance overflows
            last = distances[:, min(k, wanted) - 1] * (1 + _SLACK)
            is_done = (distances[:, -1] > last) | (wanted == self._tree.n)
            firsts = self._runs[points[is_done]].ravel()
            copies = np.minimum(self._runs[points[is_done] + 1].ravel() - firsts, k)
            yield waiting[is_done].repeat(wanted).repeat(copies), self._order[spans(firsts, copies)]
            waiting, wanted = waiting[~is_done], 2 * wanted

    def _prepare_single_precision(self) -> None:
        """So that `[query, 1] @ screen.T` is `|row|² - 2 query.row`, less all rounding can add."""
        rows, width = self._rows, self._rows.shape[1]
        some = rows[:: max(1, len(rows) // 1000)]
        self._origin, self._keep = np.median(some, axis=0), 1 - (width + 8) * 2.0**-22
        self._scale = 1 / (
            max(rows.max() - self._origin.min(), self._origin.max() - rows.min(), 1e-100)
        )
        self._scale *= 1e12  # well inside a float's range, at both ends
        self._unit, self._single = self._scale**2, np.empty((len(rows), width + 1), np.float32)
        step = max(1, (1 << 20) // width)
        for tile in (slice(start, start + step) for start in range(0, len(rows), step)):
            moved = (rows[tile] - self._origin) * self._scale
            self._single[tile, :-1] = -2 * moved
            self._single[tile, -1] = self._keep * squared_lengths(moved) - 1e-30

    def _screen(self, queries: Matrix) -> Tiles:
        rows, count = self._rows, queries.shape[0]
        if not is_dense(rows):
            own = abs(queries).sum(axis=1) if self._is_manhattan else squared_lengths(queries)
            for first, part in self._parts.items():
                if self._is_manhattan:
                    yield first, part.manhattan(queries) - _SLACK * part.sizes, -_SLACK * own
                else:
                    bounds = part.dots(queries * -2) + (1 - _SLACK) * part.squared_lengths
                    yield first, bounds, (1 - _SLACK) * own
            return
        step = max(TILE_PAIRS // count, 2 * min(rows.shape[1], 1024))
        if self._is_manhattan:
            step = max(_RUN, TILE_PAIRS // 3 // rows.shape[1])
            for first in range(0, len(rows), step):
                bounds = Pairwise(rows[first : first + step]).manhattan(queries)
                yield first, bounds * (1 - _SLACK), np.zeros(count)
            return
        moved = (queries - self._origin) * self._scale
        offsets = self._keep * squared_lengths(moved)
        # A query too far out for a float is measured against every row.
        is_far = ~(offsets < 1e36)
        moved[is_far], offsets[is_far] = 0, -np.inf
        single = np.column_stack([moved, np.ones(count)]).astype(np.float32)
        room = np.empty(count * step, np.float32)
        for first in range(0, len(rows), step):
            tile = self._single[first : first + step]
            bounds = room[: count * len(tile)].reshape(count, -1)
            yield first, np.matmul(single, tile.T, out=bounds), offsets


def _on_sphere(x: Matrix, side: int) -> Matrix:
    """Half the squared distance is then the cosine distance. A row of zeros is at 1 from all."""
    inverse, extra = ratio(1, np.sqrt(squared_lengths(x))), np.zeros((x.shape[0], 2))
    extra[:, side] = inverse == 0
    scaled = x * inverse[:, None] if is_dense(x) else sparse.diags_array(inverse) @ x
    return in_form_of(x, stack_columns([scaled, extra]))


@jit_inner
def _measure(
    queries: Entries, query: int, rows: Entries, row: int, is_sparse: bool, is_manhattan: bool
) -> float:
    (values, columns, starts), (other_values, other_columns, other_starts) = queries, rows
    mine, theirs, total = starts[query], other_starts[row], 0.0
    my_end, their_end = starts[query + 1], other_starts[row + 1]
    if not is_sparse:
        for column in range(my_end - mine):
            gap = values[np.uint64(mine + column)] - other_values[np.uint64(theirs + column)]
            total += abs(gap) if is_manhattan else gap * gap
        return total
    while mine < my_end or theirs < their_end:
        my_column = columns[mine] if mine < my_end else 1 << 40
        their_column = other_columns[theirs] if theirs < their_end else 1 << 40
        gap = 0.0
        if my_column <= their_column:
            gap, mine = values[mine], mine + 1
        if their_column <= my_column:
            gap, theirs = gap - other_values[theirs], theirs + 1
        total += abs(gap) if is_manhattan else gap * gap
    return total


@jit_inline
def _offer(best: Array, places: Array, distance: float, row: int) -> None:
    slot = len(best)
    while slot and (
        distance < best[slot - 1] or (distance == best[slot - 1] and row < places[slot - 1])
    ):
        slot -= 1
        if slot + 1 < len(best):
            best[slot + 1], places[slot + 1] = best[slot], places[slot]
    if slot < len(best):
        best[slot], places[slot] = distance, row


@jit_no_alloc
def _measure_listed(
    listed_queries: Array,
    listed_rows: Array,
    queries: Entries,
    rows: Entries,
    is_sparse: bool,
    is_manhattan: bool,
    best: Array,
    places: Array,
) -> None:
    for pair in range(len(listed_rows)):
        query, row = listed_queries[pair], listed_rows[pair]
        distance = _measure(queries, query, rows, row, is_sparse, is_manhattan)
        _offer(best[query], places[query], distance, row)


@jit_inline
def _count_within(bounds: Array, limit: Any) -> Any:
    count = np.int32(0)
    for place in range(len(bounds)):
        count = np.int32(count + np.int32(not bounds[place] > limit))
    return count


@jit_no_alloc
def _select(
    bounds: Array,
    first: int,
    offsets: Array,
    unit: float,
    queries: Entries,
    rows: Entries,
    is_sparse: bool,
    is_manhattan: bool,
    best: Array,
    places: Array,
) -> None:
    for query in range(len(bounds)):
        limit = bounds.dtype.type(best[query, -1] * unit - offsets[query])
        if not _count_within(bounds[query], limit):
            continue
        for start in range(0, bounds.shape[1], _RUN):
            run = bounds[query, start : start + _RUN]
            for place in range(len(run) if _count_within(run, limit) else 0):
                if not run[place] > limit:
                    row = first + start + place
                    distance = _measure(queries, query, rows, row, is_sparse, is_manhattan)
                    _offer(best[query], places[query], distance, row)
                    limit = bounds.dtype.type(best[query, -1] * unit - offsets[query])
