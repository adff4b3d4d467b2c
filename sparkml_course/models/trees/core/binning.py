"""This module chooses the edges of each column's bins. It runs on the driver, from the sketch.

A *feature* is a column that can be split. A histogram has one *cell* for each bin of each feature.
A feature's bins lie side by side, and its last bin is for missing values. The dense features come
first. A categorical feature has one bin for each level.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.sketch import TABLE_VALUES, Sketch
from sparkml_course.numerics.jit import jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import SINGLE_ROUNDING, is_rounding_error

_MIN_DENSE_SHARE = 0.15  # a column that is non-zero in fewer of the rows is stored as sparse
_WIDE_COLUMNS = 1024  # in wider data, columns that are mostly zero get fewer bins
_ROWS_PER_RARE_BIN = 32
_FEW_LEVELS = 32
_TAIL_SHARE = 1 / 5  # the largest share of a column's edges that each of its tails gets
_TAIL_WIDTH = 0.5  # in interquartile ranges; a narrower bin is never cut for being in a tail


class Layout(NamedTuple):
    """A layout tells compiled functions where each feature's bins lie in a histogram."""

    columns: Array  # each feature's column in the matrix
    ranks: Array  # each feature's position in the user's order, which ties and random draws follow
    starts: Array  # each feature's first cell, and then the number of cells
    zero: Array  # the bin of zero, which a sparse feature does not store
    is_category: Array
    signs: Array  # monotone constraints: 1, 0 or -1
    dense: int  # the number of dense features


@dataclass(frozen=True)
class Bins:
    """The bins of a data set are its features' layout and their edges."""

    _layout: Layout
    edges: Array  # for each cell of a numeric feature, the largest value in that bin
    width: int  # the number of columns in the matrix
    sparse_per_row: float  # the mean number of sparse cells in a row

    @property
    def layout(self) -> Layout:
        """Return the layout with read-only arrays."""
        # Pickling may or may not leave arrays writable, and each form would compile anew.
        return Layout._make([*map(read_only, self._layout[:-1]), self._layout.dense])

    @property
    def features(self) -> int:
        """Return the number of features."""
        return len(self._layout.columns)

    @property
    def cells(self) -> int:
        """Return the number of cells in one node's histogram."""
        return len(self.edges)

    @property
    def max_bins(self) -> int:
        """Return the largest number of bins of any feature, with that for missing values."""
        return int(np.diff(self._layout.starts).max(initial=1))

    @property
    def has_rare_values(self) -> Array:
        """Tell, for each feature, whether it is sparse or a category of many levels."""
        layout = self._layout
        has_many_levels = layout.is_category & (np.diff(layout.starts) > _FEW_LEVELS)
        return has_many_levels | (np.arange(self.features) >= layout.dense)

    @property
    def entries_per_row(self) -> float:
        """Return the mean number of histogram cells to which a row adds."""
        return self._layout.dense + self.sparse_per_row

    @property
    def row_bytes(self) -> float:
        """Return the mean size of a binned row, with its label, weight and key."""
        return self._layout.dense + 4 * self.sparse_per_row + 29


def choose_bins(
    sketch: Sketch, levels: Mapping[int, int], settings: TreeSettings, signs: Array, ranks: Array
) -> Bins:
    """Choose the bins of every column, and leave out the columns that cannot be split.

    `levels` maps each categorical column to its number of levels. `signs` and `ranks` have one
    entry for each column.
    """
    missing, stored = sketch.columns.counts
    width, categorical = len(stored), np.array(list(levels), int)
    column_ids, edges = _find_edges(sketch, _bin_budgets(stored, settings.max_bins))
    sizes = np.bincount(column_ids, minlength=width)
    sizes[categorical] = list(levels.values())
    is_category = np.isin(np.arange(width), categorical)
    is_useful = (sizes + (missing > 0) > 1) & (
        stored + missing >= settings.min_rows_of(sketch.rows)
    )
    is_dense = (sizes < 256) & (stored + missing >= _MIN_DENSE_SHARE * sketch.rows)
    dense, sparse = (np.flatnonzero(is_useful & mask) for mask in (is_dense, ~is_dense))
    columns = np.concatenate([dense, sparse])
    starts = np.concatenate([[0], np.cumsum(sizes[columns] + 1)])

    first_cell, cell_edges = np.zeros(width, int), np.full(starts[-1], np.inf)
    first_cell[columns] = starts[:-1]
    bin_indices = np.arange(len(column_ids)) - np.searchsorted(column_ids, column_ids)
    cells = first_cell[column_ids] + bin_indices
    used = (is_useful & ~is_category)[column_ids]
    cell_edges[cells[used]] = edges[used]
    zero = np.bincount(column_ids[used & (edges < 0)], minlength=width)
    zero, is_category, signs = zero[columns], is_category[columns], signs[columns]
    layout = Layout(columns, ranks[columns], starts, zero, is_category, signs, len(dense))
    return Bins(layout, cell_edges, width, (stored + missing)[sparse].sum() / sketch.rows)


def _bin_budgets(stored: Array, max_bins: int) -> Array:
    """Return the largest number of bins that each column may have.

    Very wide data shares a fixed number of cells, since every node pays for them all.
    """
    fair = np.maximum(TABLE_VALUES // len(stored), stored * (TABLE_VALUES / max(stored.sum(), 1)))
    if len(stored) > _WIDE_COLUMNS:
        fair = np.minimum(fair, stored // _ROWS_PER_RARE_BIN)
    return np.minimum(np.maximum(fair, 3), max_bins).astype(np.int64)


def _find_edges(sketch: Sketch, budgets: Array) -> tuple[Array, Array]:
    """Return every bin's column and its largest value, in order."""
    column_ids, values, counts = _distinct_values(sketch)
    is_last = np.zeros(len(values), bool)
    starts = np.searchsorted(column_ids, np.arange(len(budgets) + 1))
    _mark_tail_ends(values, counts, starts, budgets, is_last)
    _mark_quantile_ends(values, counts, starts, budgets, is_last)
    ends = np.flatnonzero(is_last)
    low, high = values[ends], np.append(values, np.inf)[ends + 1]
    middle = low + (high - low) / 2
    is_top = np.append(column_ids, -1)[ends + 1] != column_ids[ends]
    return column_ids[ends], np.where(is_top, np.inf, np.where(middle < high, middle, low))


def _distinct_values(sketch: Sketch) -> tuple[Array, Array, Array]:
    """Return the columns, the values and the sample counts of all known distinct values, sorted."""
    (stored, nearest, distinct, sizes), x = sketch.columns, sketch.sample.rows.x
    capacity = distinct.shape[1]
    is_listed = (np.arange(capacity) < sizes[:, None]) & (sizes[:, None] <= capacity)
    with_zeros = np.flatnonzero(stored.sum(axis=0) < sketch.rows)
    columns = [x.indices, np.nonzero(is_listed)[0], with_zeros, np.tile(np.arange(len(sizes)), 2)]
    column_ids = np.concatenate(columns)
    values = np.concatenate([x.data, distinct[is_listed], 0 * with_zeros, -nearest[0], nearest[1]])
    counts = np.zeros(len(values))
    counts[: x.nnz] = np.repeat(sketch.sample.copies, np.diff(x.indptr))
    order = np.argsort(values)
    order = order[np.isfinite(values[order])]
    small = column_ids.astype(np.min_scalar_type(len(sizes)))  # which NumPy sorts by radix
    order = order[np.argsort(small[order], kind="stable")]
    column_ids, values = column_ids[order], values[order]
    is_new = (np.diff(column_ids, prepend=-1) != 0) | (np.diff(values, prepend=np.inf) != 0)
    is_new &= ~_repeats_up_to_rounding(column_ids, values)
    totals = np.bincount(np.cumsum(is_new) - 1, counts[order]).astype(float)
    return column_ids[is_new], values[is_new], totals


def _repeats_up_to_rounding(column_ids: Array, values: Array) -> Array:
    """Tell which of the sorted values equal an earlier one of their column but for rounding."""
    starts_column = np.diff(column_ids, prepend=-1) != 0
    with np.errstate(over="ignore"):
        # Values far from zero can be close by chance, so a run of them is one value only if it is
        # as narrow as rounding error and also far from all others.
        steps = np.diff(values, prepend=0.0)
        is_near = is_rounding_error(steps, values, SINGLE_ROUNDING) & ~starts_column
        firsts, lasts = _run_bounds(~is_near)
        is_narrow = is_rounding_error((values[lasts] - values[firsts]) / 2, values[firsts])
        repeats = is_near & np.repeat(is_narrow, lasts + 1 - firsts)
        # Real differences can be as small as float32 rounding, so that merges only whole columns.
        firsts, lasts = _run_bounds(starts_column)
        low, high = values[firsts], values[lasts]
        is_single = (low == low.astype(np.float32)) & (high == high.astype(np.float32))
        is_narrow = is_rounding_error((high - low) / 2, low, SINGLE_ROUNDING)
    is_constant = is_single & is_narrow & ((low % 1 != 0) | (high % 1 != 0))
    return repeats | (~starts_column & np.repeat(is_constant, lasts + 1 - firsts))


def _run_bounds(is_first: Array) -> tuple[Array, Array]:
    """Return the first and the last index of each run."""
    edges = np.flatnonzero(np.append(is_first, True))
    return edges[:-1], edges[1:] - 1


@jit_no_alloc
def _mark_tail_ends(
    values: Array, counts: Array, starts: Array, budgets: Array, is_last: Array
) -> None:
    """Cut long tails into bins whose counts grow geometrically from the extreme value inwards.

    Bins of equal counts alone would give one prediction to values that lie very far apart.
    """
    for column in range(len(budgets)):
        first, last = starts[column], starts[column + 1] - 1
        max_cuts = int(budgets[column] * _TAIL_SHARE)
        if not max_cuts or last - first < budgets[column]:
            continue
        rows = below = lower = upper = 0.0
        for i in range(first, last + 1):
            rows += counts[i]
        for i in range(first, last + 1):
            lower = values[i] if below <= rows / 4 else lower
            upper = values[i] if below <= 3 * rows / 4 else upper
            below += counts[i]
        # A tail holds the rows of a few ordinary bins, and its edges just reach its end.
        tail_rows = (1 + max_cuts / 4) * rows / budgets[column]
        growth, width = tail_rows ** (1 / max_cuts), _TAIL_WIDTH * (upper - lower)
        for extreme, step in ((first, 1), (last, -1)):
            cuts, start, seen, seen_at_cut = max_cuts, extreme, 0.0, 0.0
            for i in range(extreme, first + last - extreme, step):
                seen += max(counts[i], 1.0)
                if seen > tail_rows or not cuts:
                    break
                is_wide = abs(values[i + step] - values[start]) > width
                if is_wide and seen >= growth * seen_at_cut:
                    is_last[min(i, i + step)] = True
                    cuts, start, seen_at_cut = cuts - 1, i + step, seen


@jit_no_alloc
def _mark_quantile_ends(
    values: Array, counts: Array, starts: Array, budgets: Array, is_last: Array
) -> None:
    """Mark the last values of bins of equal counts, keeping the ends that are already marked.

    Zero, and any value that would fill a bin, get bins of their own.
    """
    for column in range(len(budgets)):
        first, last, cuts = starts[column], starts[column + 1] - 1, budgets[column] - 1
        if last < first:
            continue
        is_last[last], cap, mass, reserved = True, np.inf, 0.0, 0
        for _ in range(4):
            cap, mass = max(1.0, mass / (cuts + 1)) if mass else cap, 0.0
            for i in range(first, last + 1):
                mass += min(counts[i], cap)
        for i in range(first, last):
            is_last[i] |= values[i] == 0 or values[i + 1] == 0
            reserved += is_last[i]
        in_bin = 0.0
        for i in range(first, last):
            in_bin += min(counts[i], cap)
            if is_last[i]:
                is_last[i], reserved = cuts > 0, reserved - 1
            elif cuts > reserved:
                target = mass / (cuts - reserved + 1)
                is_full = in_bin > 0 and max(in_bin, counts[i + 1]) >= target
                is_last[i] = is_full or last - i <= cuts
            if is_last[i]:
                cuts, mass, in_bin = cuts - 1, mass - in_bin, 0.0
