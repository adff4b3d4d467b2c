"""Where each column is cut into bins.

A *feature* is a column that can be split. Its bins lie side by side among the *cells* of a
histogram, and its last bin is for missing values. The dense features come first.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkml_course.algorithms.trees.sketch import TABLE_VALUES, Sketch
from sparkml_course.numerics.compiled import frozen, lean_kernel
from sparkml_course.numerics.matrices import Array

_LEAST_DENSE_SHARE = 0.15
_WIDE = 1024  # columns; past it, rare ones get fewer bins
_ROWS_PER_RARE_BIN = 32


class Layout(NamedTuple):
    columns: Array
    ranks: Array  # in the user's order, which ties and random draws follow
    starts: Array  # each feature's first cell, and then the number of cells
    zero: Array  # the bin of zero, which a sparse feature does not store
    is_category: Array
    signs: Array  # monotone constraints
    dense: int


@dataclass(frozen=True)
class Bins:
    _layout: Layout
    edges: Array  # per cell of a numeric feature, its largest value
    width: int  # of the matrix
    sparse_per_row: float

    @property
    def layout(self) -> Layout:
        # Pickling may or may not leave arrays writable, and each form would compile anew.
        return Layout._make([*map(frozen, self._layout[:-1]), self._layout.dense])

    @property
    def features(self) -> int:
        return len(self._layout.columns)

    @property
    def cells(self) -> int:
        return len(self.edges)

    @property
    def most_bins(self) -> int:
        return int(np.diff(self._layout.starts).max(initial=1))

    @property
    def entries_per_row(self) -> float:
        return self._layout.dense + self.sparse_per_row

    @property
    def row_bytes(self) -> float:
        """Of a binned row, with its label, weight and key."""
        return self._layout.dense + 4 * self.sparse_per_row + 29


def choose_bins(
    sketch: Sketch,
    levels: Mapping[int, int],
    most_bins: int,
    least_rows: int,
    signs: Array,
    ranks: Array,
) -> Bins:
    """`levels` counts them for each column of codes."""
    missing, stored = sketch.columns.counts
    width, coded = len(stored), np.array(list(levels), int)
    owners, edges = _cut(sketch, _allowances(stored, most_bins))
    sizes = np.bincount(owners, minlength=width)
    sizes[coded] = list(levels.values())
    is_category = np.isin(np.arange(width), coded)
    is_useful = (sizes + (missing > 0) > 1) & (stored + missing >= least_rows)
    is_dense = (sizes < 256) & (stored + missing >= _LEAST_DENSE_SHARE * sketch.rows)
    dense, rare = (np.flatnonzero(is_useful & kind) for kind in (is_dense, ~is_dense))
    columns = np.concatenate([dense, rare])
    starts = np.concatenate([[0], np.cumsum(sizes[columns] + 1)])

    first_cell, cell_edges = np.zeros(width, int), np.full(starts[-1], np.inf)
    first_cell[columns] = starts[:-1]
    cells = first_cell[owners] + np.arange(len(owners)) - np.searchsorted(owners, owners)
    used = (is_useful & ~is_category)[owners]
    cell_edges[cells[used]] = edges[used]
    zero = np.bincount(owners[used & (edges < 0)], minlength=width)
    layout = Layout(
        columns,
        ranks[columns],
        starts,
        zero[columns],
        is_category[columns],
        signs[columns],
        len(dense),
    )
    return Bins(layout, cell_edges, width, (stored + missing)[rare].sum() / sketch.rows)


def _allowances(stored: Array, most_bins: int) -> Array:
    """Very wide data shares a fixed number of cells, since every node pays for them all."""
    fair = np.maximum(TABLE_VALUES // len(stored), stored * (TABLE_VALUES / max(stored.sum(), 1)))
    if len(stored) > _WIDE:
        fair = np.minimum(fair, stored // _ROWS_PER_RARE_BIN)
    return np.minimum(np.maximum(fair, 3), most_bins).astype(np.int64)


def _cut(sketch: Sketch, allowances: Array) -> tuple[Array, Array]:
    """Every bin's column and largest value, in order."""
    owners, values, copies = _known_values(sketch)
    is_last = np.zeros(len(values), bool)
    starts = np.searchsorted(owners, np.arange(len(allowances) + 1))
    _mark_ends(values, copies, starts, allowances, is_last)
    ends = np.flatnonzero(is_last)
    low, high = values[ends], np.append(values, np.inf)[ends + 1]
    middle = low + (high - low) / 2
    is_top = np.append(owners, -1)[ends + 1] != owners[ends]
    return owners[ends], np.where(is_top, np.inf, np.where(middle < high, middle, low))


def _known_values(sketch: Sketch) -> tuple[Array, Array, Array]:
    """Each column's distinct values in order, with their counts in the sample."""
    (counts, nearest, distinct, sizes), x = sketch.columns, sketch.sample.rows.x
    is_listed = (np.arange(distinct.shape[1]) < sizes[:, None]) & (sizes <= distinct.shape[1])[
        :, None
    ]
    with_zeros = np.flatnonzero(counts.sum(axis=0) < sketch.rows)
    columns = [x.indices, np.nonzero(is_listed)[0], with_zeros, np.tile(np.arange(len(sizes)), 2)]
    owners = np.concatenate(columns)
    values = np.concatenate([x.data, distinct[is_listed], 0 * with_zeros, -nearest[0], nearest[1]])
    copies = np.zeros(len(values))
    copies[: x.nnz] = np.repeat(sketch.sample.copies, np.diff(x.indptr))
    order = np.argsort(values)
    order = order[np.isfinite(values[order])]
    small = owners.astype(np.min_scalar_type(len(sizes)))  # which NumPy sorts by radix
    order = order[np.argsort(small[order], kind="stable")]
    owners, values = owners[order], values[order]
    is_new = (np.diff(owners, prepend=-1) != 0) | (np.diff(values, prepend=np.inf) != 0)
    totals = np.bincount(np.cumsum(is_new) - 1, copies[order]).astype(float)
    return owners[is_new], values[is_new], totals


@lean_kernel
def _mark_ends(
    values: Array, copies: Array, starts: Array, allowances: Array, is_last: Array
) -> None:
    """Bins of equal counts, where zero and any value that would fill a bin get their own."""
    for column in range(len(allowances)):
        first, last, cuts = starts[column], starts[column + 1] - 1, allowances[column] - 1
        if last < first:
            continue
        is_last[last], cap, mass, reserved = True, np.inf, 0.0, 0
        for _ in range(4):
            cap, mass = max(1.0, mass / (cuts + 1)) if mass else cap, 0.0
            for place in range(first, last + 1):
                mass += min(copies[place], cap)
        for place in range(first, last):
            reserved += values[place] == 0 or values[place + 1] == 0
        held = 0.0
        for place in range(first, last):
            held += min(copies[place], cap)
            if values[place] == 0 or values[place + 1] == 0:
                is_last[place], reserved = cuts > 0, reserved - 1
            elif cuts > reserved:
                target = mass / (cuts - reserved + 1)
                is_full = held > 0 and max(held, copies[place + 1]) >= target
                is_last[place] = is_full or last - place <= cuts
            if is_last[place]:
                cuts, mass, held = cuts - 1, mass - held, 0.0
