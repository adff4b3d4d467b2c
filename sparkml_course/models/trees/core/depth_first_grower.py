"""Finish a subtree whose rows are all in hand. It is the tree that `levelwise` would grow."""

from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.binned import Binned, Codes
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.criteria import Rules
from sparkml_course.models.trees.core.growing_tree import Sapling, add_children
from sparkml_course.models.trees.core.histograms import (
    ROWS_AHEAD,
    add_dense,
    add_row,
    dense_cell,
    new_cells,
)
from sparkml_course.models.trees.core.partitioner import partition
from sparkml_course.models.trees.core.splitting import (
    GAIN,
    Bench,
    fill_zero_bin,
    list_bits,
    list_occupied,
    next_features,
    start_search,
    try_feature,
)
from sparkml_course.models.trees.core.targets import COUNT
from sparkml_course.numerics.jit import jit_inline, jit_inner, jit_no_alloc, prefetch
from sparkml_course.numerics.matrices import Array

# Below this many rows, marking the occupied cells is quicker than looking for them.
_FEW_ROWS = 192
# Taking the smaller child first keeps fewer nodes than this waiting.
_STACK_SIZE = 64


class _Tally(NamedTuple):
    """One histogram, which is all zero between nodes."""

    cells: Array
    marks: Array  # a bit for each occupied cell
    owners: Array  # each cell's feature
    is_touched: Array  # per feature
    chosen: Array  # room for dense features
    touched: Array  # room for sparse ones


class DepthFirstGrower:
    def __init__(self, block: Binned, bins: Bins, lanes: int) -> None:
        self._codes, self._layout, self._max_bins = block.codes(), bins.layout, bins.max_bins
        self._bench, features = Bench.of(bins, lanes), bins.features
        self._tally = _Tally(
            new_cells(bins.cells, lanes),
            np.zeros(bins.cells // 64 + 1, np.int64),
            np.repeat(np.arange(features, dtype=np.int32), np.diff(self._layout.starts)),
            np.zeros(features, bool),
            *np.zeros((2, features + 3), np.int64),
        )

    def grow(self, sapling: Sapling, payload: Array, rows: Array) -> None:
        """`rows` all have a count, and are rearranged."""
        total = np.zeros_like(sapling.sums[:1])
        _add_all(total, payload, rows)
        sapling.plant(total[0])
        stack, waiting = np.zeros((_STACK_SIZE, 3), np.int64), int(sapling.nodes[0]["is_open"])
        stack[0] = 0, 0, len(rows)
        spare, goes_left = np.empty_like(rows), np.zeros(self._max_bins, bool)
        while waiting:
            sapling.make_room(2, self._max_bins)
            waiting = _grow(
                *(self._codes, self._layout, payload, rows, spare, goes_left, stack, waiting),
                *(sapling.nodes, sapling.sums, sapling.levels, sapling.used, sapling.rules),
                *(self._tally, self._bench),
            )


@jit_no_alloc
def _add_all(total: Array, payload: Array, rows: Array) -> None:
    for place in range(len(rows)):
        add_row(total, 0, payload, rows[place])


@jit_no_alloc
def _grow(
    codes: Codes,
    layout: Layout,
    payload: Array,
    order: Array,
    spare: Array,
    goes_left: Array,
    stack: Array,
    waiting: int,
    nodes: Array,
    sums: Array,
    levels: Array,
    used: Array,
    rules: Rules,
    tally: _Tally,
    bench: Bench,
) -> int:
    """Until done or out of room. Returns how many nodes still wait."""
    while waiting and used[0] + 2 <= len(nodes) and used[1] + len(goes_left) <= len(levels):
        waiting -= 1
        index, start, end = stack[waiting, 0], stack[waiting, 1], stack[waiting, 2]
        node, rows, total = nodes[index], order[start:end], sums[index]
        start_search(total, bench)
        touched = _add_sparse(codes, payload, rows, tally)
        candidates = layout.dense + touched
        for place in range(candidates):
            is_dense = place < layout.dense
            bench.features[place] = place if is_dense else tally.touched[place - layout.dense]
        wanted, is_first = rules.subset or candidates, True
        while wanted > 0 and candidates:
            rest = next_features(bench, layout, node, rules, candidates, wanted, is_first)
            batch = bench.features[rest:candidates]
            _add_chosen(codes, layout, payload, rows, batch, tally)
            for place in range(len(batch)):
                feature = np.int64(batch[place])
                first = layout.starts[feature]
                own = tally.cells[first : layout.starts[feature + 1]]
                if feature >= layout.dense or len(rows) < _FEW_ROWS:
                    filled = _list_marked(tally.marks, first, first + len(own), bench.bins)
                else:
                    filled = list_occupied(own, bench.bins)
                if feature >= layout.dense:
                    filled = fill_zero_bin(own, layout.zero[feature], total, bench.bins, filled)
                if filled > 1:
                    try_feature(own, filled, layout, feature, node, total, rules, bench)
                    wanted -= 1
                _clear(own, bench.bins[:filled])
                tally.is_touched[feature] = False
            candidates, is_first = rest, False
        for place in range(candidates if touched else 0):
            feature = np.int64(bench.features[place])
            if feature >= layout.dense:
                first, last = layout.starts[feature], layout.starts[feature + 1]
                filled = _list_marked(tally.marks, first, last, bench.bins)
                _clear(tally.cells[first:last], bench.bins[:filled])
                tally.is_touched[feature] = False
        if not bench.split[GAIN]:
            continue
        add_children(nodes, sums, levels, used, index, bench.split, layout.signs, rules)
        node.is_split = True
        if nodes[node.left].is_open or nodes[node.left + 1].is_open:
            middle = start + partition(codes, layout, node, levels, rows, spare, goes_left)
            for turn in range(2):
                side = turn ^ (2 * middle < start + end)
                if nodes[node.left + side].is_open:
                    stack[waiting, 0] = node.left + side
                    stack[waiting, 1], stack[waiting, 2] = (
                        (middle, end) if side else (start, middle)
                    )
                    waiting += 1
    return waiting


@jit_inline
def _mark(marks: Array, cell: int) -> None:
    marks[np.uint64(cell >> 6)] |= 1 << (cell & 63)


@jit_inline
def _list_marked(marks: Array, first: int, end: int, bins: Array) -> int:
    """Also takes the marks away."""
    filled = 0
    for place in range(first >> 6, (end + 63) >> 6):
        word = marks[np.uint64(place)] & (-1 << max(first - 64 * place, 0))
        if end - 64 * place < 64:
            word &= (1 << (end - 64 * place)) - 1
        marks[np.uint64(place)] ^= word
        filled = list_bits(word, 64 * place - first, bins, filled)
    return filled


@jit_inline
def _clear(cells: Array, bins: Array) -> None:
    for place in range(len(bins)):
        for lane in range(cells.shape[1]):
            cells[np.uint64(bins[place]), lane] = 0


@jit_inner
def _add_sparse(codes: Codes, payload: Array, rows: Array, tally: _Tally) -> int:
    """Returns how many features the rows touch."""
    touched = 0
    for place in range(len(rows) if len(codes.cells) else 0):
        row = rows[place]
        for entry in range(codes.starts[row], codes.starts[row + np.uint32(1)]):
            cell = codes.cells[entry]
            if not tally.cells[cell, COUNT]:
                _mark(tally.marks, np.int64(cell))
                feature = tally.owners[cell]
                if not tally.is_touched[feature]:
                    tally.is_touched[feature], tally.touched[touched] = True, feature
                    touched += 1
            add_row(tally.cells, np.int64(cell), payload, row)
    return touched


@jit_inner
def _add_chosen(
    codes: Codes, layout: Layout, payload: Array, rows: Array, batch: Array, tally: _Tally
) -> None:
    count, width, chosen, has_few = 0, layout.dense, tally.chosen, len(rows) < _FEW_ROWS
    for place in range(len(batch)):
        if batch[place] < width:
            chosen[count], count = batch[place], count + 1
    if count == width and not has_few:
        add_dense(tally.cells, codes, layout, payload, rows)
        return
    for place in range(len(rows) if count else 0):
        row = rows[place]
        if not has_few:
            ahead = np.int64(rows[np.uint64(min(place + ROWS_AHEAD, len(rows) - 1))])
            prefetch(payload, ahead * payload.shape[1])
            for offset in range(0, width + 63, 64):
                prefetch(codes.dense, ahead * width + min(offset, width - 1))
        for which in range(0, count, 4):  # what lies past `count` is a feature too, and is not used
            cells = (
                dense_cell(codes, layout, row, chosen[which]),
                dense_cell(codes, layout, row, chosen[which + 1]),
                dense_cell(codes, layout, row, chosen[which + 2]),
                dense_cell(codes, layout, row, chosen[which + 3]),
            )
            for turn, cell in enumerate(cells):
                if which + turn < count:
                    add_row(tally.cells, cell, payload, row)
                    if has_few:
                        _mark(tally.marks, cell)
