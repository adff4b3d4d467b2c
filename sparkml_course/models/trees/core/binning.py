"""Where each column is cut into bins.

A *feature* is a column that can be split. Its bins lie side by side among the *cells* of a
histogram, and its last bin is for missing values. The dense features come first.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.sketch import TABLE_VALUES, Sketch
from sparkml_course.numerics.jit import jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import SINGLE_ROUNDING, is_rounding_error

_MIN_DENSE_SHARE = 0.15
_WIDE = 1024  # columns; past it, rare ones get fewer bins
_ROWS_PER_RARE_BIN = 32
_TAIL_SHARE = 1 / 5  # of a column's cuts, the most that each of its tails gets
_TAIL_WIDTH = 0.5  # in interquartile ranges; a narrower bin is never cut for being in a tail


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
        return Layout._make([*map(read_only, self._layout[:-1]), self._layout.dense])

    @property
    def features(self) -> int:
        return len(self._layout.columns)

    @property
    def cells(self) -> int:
        return len(self.edges)

    @property
    def max_bins(self) -> int:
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
    max_bins: int,
    min_rows: int,
    signs: Array,
    ranks: Array,
) -> Bins:
    """`levels` counts them for each column of codes."""
    missing, stored = sketch.columns.counts
    width, coded = len(stored), np.array(list(levels), int)
    owners, edges = _cut(sketch, _allowances(stored, max_bins))
    sizes = np.bincount(owners, minlength=width)
    sizes[coded] = list(levels.values())
    is_category = np.isin(np.arange(width), coded)
    is_useful = (sizes + (missing > 0) > 1) & (stored + missing >= min_rows)
    is_dense = (sizes < 256) & (stored + missing >= _MIN_DENSE_SHARE * sketch.rows)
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


def _allowances(stored: Array, max_bins: int) -> Array:
    """Very wide data shares a fixed number of cells, since every node pays for them all."""
    fair = np.maximum(TABLE_VALUES // len(stored), stored * (TABLE_VALUES / max(stored.sum(), 1)))
    if len(stored) > _WIDE:
        fair = np.minimum(fair, stored // _ROWS_PER_RARE_BIN)
    return np.minimum(np.maximum(fair, 3), max_bins).astype(np.int64)


def _cut(sketch: Sketch, allowances: Array) -> tuple[Array, Array]:
    """Every bin's column and largest value, in order."""
    owners, values, copies = _known_values(sketch)
    is_last = np.zeros(len(values), bool)
    starts = np.searchsorted(owners, np.arange(len(allowances) + 1))
    _mark_tail_ends(values, copies, starts, allowances, is_last)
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
    is_new &= ~_repeats_up_to_rounding(owners, values)
    totals = np.bincount(np.cumsum(is_new) - 1, copies[order]).astype(float)
    return owners[is_new], values[is_new], totals


def _repeats_up_to_rounding(owners: Array, values: Array) -> Array:
    """Tell which of the sorted values equal an earlier one of their column but for rounding."""
    starts_column = np.diff(owners, prepend=-1) != 0
    with np.errstate(over="ignore"):
        # Values far from zero can be close by chance, so a run of them is one value only if it is
        # as narrow as rounding error and also far from all others.
        gaps = np.diff(values, prepend=0.0)
        is_near = is_rounding_error(gaps, values, SINGLE_ROUNDING) & ~starts_column
        firsts, lasts = _bounds(~is_near)
        is_narrow = is_rounding_error((values[lasts] - values[firsts]) / 2, values[firsts])
        repeats = is_near & np.repeat(is_narrow, lasts + 1 - firsts)
        # Real gaps can be as small as single precision's, so there only a whole column is merged.
        firsts, lasts = _bounds(starts_column)
        low, high = values[firsts], values[lasts]
        is_single = (low == low.astype(np.float32)) & (high == high.astype(np.float32))
        is_narrow = is_rounding_error((high - low) / 2, low, SINGLE_ROUNDING)
    is_constant = is_single & is_narrow & ((low % 1 != 0) | (high % 1 != 0))
    return repeats | (~starts_column & np.repeat(is_constant, lasts + 1 - firsts))


def _bounds(is_first: Array) -> tuple[Array, Array]:
    """Return the first and the last index of each run."""
    edges = np.flatnonzero(np.append(is_first, True))
    return edges[:-1], edges[1:] - 1


@jit_no_alloc
def _mark_tail_ends(
    values: Array, copies: Array, starts: Array, allowances: Array, is_last: Array
) -> None:
    """Cut long tails into bins whose counts grow geometrically from the extreme value inwards.

    Bins of equal counts alone would give one prediction to values that lie very far apart.
    """
    for column in range(len(allowances)):
        first, last = starts[column], starts[column + 1] - 1
        budget = int(allowances[column] * _TAIL_SHARE)
        if not budget or last - first < allowances[column]:
            continue
        rows = below = lower = upper = 0.0
        for place in range(first, last + 1):
            rows += copies[place]
        for place in range(first, last + 1):
            lower = values[place] if below <= rows / 4 else lower
            upper = values[place] if below <= 3 * rows / 4 else upper
            below += copies[place]
        # The tail is the rows of a few ordinary bins, and the budget just reaches its end.
        tail_rows = (1 + budget / 4) * rows / allowances[column]
        growth, width = tail_rows ** (1 / budget), _TAIL_WIDTH * (upper - lower)
        for extreme, step in ((first, 1), (last, -1)):
            cuts, start, passed, passed_at_cut = budget, extreme, 0.0, 0.0
            for place in range(extreme, first + last - extreme, step):
                passed += max(copies[place], 1.0)
                if passed > tail_rows or not cuts:
                    break
                is_wide = abs(values[place + step] - values[start]) > width
                if is_wide and passed >= growth * passed_at_cut:
                    is_last[min(place, place + step)] = True
                    cuts, start, passed_at_cut = cuts - 1, place + step, passed


@jit_no_alloc
def _mark_ends(
    values: Array, copies: Array, starts: Array, allowances: Array, is_last: Array
) -> None:
    """Add to the ends already marked those of bins of equal counts.

    Zero, and any value that would fill a bin, get bins of their own.
    """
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
            is_last[place] |= values[place] == 0 or values[place + 1] == 0
            reserved += is_last[place]
        held = 0.0
        for place in range(first, last):
            held += min(copies[place], cap)
            if is_last[place]:
                is_last[place], reserved = cuts > 0, reserved - 1
            elif cuts > reserved:
                target = mass / (cuts - reserved + 1)
                is_full = held > 0 and max(held, copies[place + 1]) >= target
                is_last[place] = is_full or last - place <= cuts
            if is_last[place]:
                cuts, mass, held = cuts - 1, mass - held, 0.0
