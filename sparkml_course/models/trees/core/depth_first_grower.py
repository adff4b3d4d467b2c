"""The depth-first grower grows a tree, or a subtree, whose rows are all in one task's memory.

It builds and searches one node's histogram at a time, and takes no pass over the cluster. The
result is the tree that the level-wise grower would grow.
"""

from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.binned import BinnedBlock, BinnedMatrix
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.criteria import SplitConfig
from sparkml_course.models.trees.core.growing_tree import GrowingTree, add_children
from sparkml_course.models.trees.core.histograms import (
    ROWS_AHEAD,
    add_dense,
    add_row,
    dense_cell,
    mark,
    new_cells,
)
from sparkml_course.models.trees.core.partitioner import partition_rows
from sparkml_course.models.trees.core.splitting import (
    GAIN,
    Workspace,
    draw_features,
    fill_zero_bin,
    list_marked,
    list_occupied,
    search_feature,
    start_search,
)
from sparkml_course.models.trees.core.targets import COUNT
from sparkml_course.numerics.jit import jit_inline, jit_inner, jit_no_alloc, prefetch
from sparkml_course.numerics.matrices import Array

# Below this many rows, marking the occupied cells is quicker than looking for them.
_MAX_MARKED_ROWS = 192
# Taking the smaller child first keeps fewer nodes than this on the stack.
_STACK_SIZE = 64


class _Histogram(NamedTuple):
    """This is the one histogram that all nodes share. It is all zero between nodes."""

    cells: Array
    marks: Array  # a bit for each occupied cell
    features: Array  # each cell's feature
    is_touched: Array  # whether the node's rows have a value for each sparse feature
    chosen: Array  # a buffer for the dense features that are being tried
    touched: Array  # a buffer for the sparse features that are touched


class DepthFirstGrower:
    """A depth-first grower grows any number of trees, one after another, on one block."""

    def __init__(self, block: BinnedBlock, bins: Bins, channels: int) -> None:
        self._matrix, self._layout, self._max_bins = block.matrix(), bins.layout, bins.max_bins
        self._work, features = Workspace.of(bins, channels), bins.features
        self._histogram = _Histogram(
            new_cells(bins.cells, channels),
            np.zeros(bins.cells // 64 + 1, np.int64),
            np.repeat(np.arange(features, dtype=np.int32), np.diff(self._layout.starts)),
            np.zeros(features, bool),
            *np.zeros((2, features + 3), np.int64),
        )

    def grow(self, tree: GrowingTree, quantized: Array, rows: Array) -> None:
        """Grow `tree` from the rows at the indices `rows`, which are rearranged.

        Each of those rows must have a positive count in `quantized`.
        """
        total = np.zeros_like(tree.sums[:1])
        _add_all(total, quantized, rows)
        tree.set_root(total[0])
        stack, pending = np.zeros((_STACK_SIZE, 3), np.int64), int(tree.nodes[0]["is_open"])
        stack[0] = 0, 0, len(rows)
        buffer, goes_left = np.empty_like(rows), np.zeros(self._max_bins, bool)
        while pending:
            tree.reserve(2, self._max_bins)
            pending = _grow(
                *(self._matrix, self._layout, quantized, rows, buffer, goes_left, stack, pending),
                *(tree.nodes, tree.sums, tree.levels, tree.used, tree.config),
                *(self._histogram, self._work),
            )


@jit_no_alloc
def _add_all(total: Array, quantized: Array, rows: Array) -> None:
    for i in range(len(rows)):
        add_row(total, 0, quantized, rows[i])


@jit_no_alloc
def _grow(
    matrix: BinnedMatrix,
    layout: Layout,
    quantized: Array,
    order: Array,
    buffer: Array,
    goes_left: Array,
    stack: Array,
    pending: int,
    nodes: Array,
    sums: Array,
    levels: Array,
    used: Array,
    config: SplitConfig,
    histogram: _Histogram,
    work: Workspace,
) -> int:
    """Split nodes until the stack is empty or the tree's arrays are full.

    Return how many nodes are still on the stack. An entry is a node with its range in `order`.
    """
    while pending and used[0] + 2 <= len(nodes) and used[1] + len(goes_left) <= len(levels):
        pending -= 1
        index, start, end = stack[pending, 0], stack[pending, 1], stack[pending, 2]
        node, rows, total = nodes[index], order[start:end], sums[index]
        start_search(total, work)
        touched = _add_sparse(matrix, quantized, rows, histogram)
        candidates = layout.dense + touched
        for i in range(candidates):
            is_dense = i < layout.dense
            work.features[i] = i if is_dense else histogram.touched[i - layout.dense]
        to_try, is_first = config.subset or candidates, True
        while to_try > 0 and candidates:
            left_over = draw_features(work, layout, node, config, candidates, to_try, is_first)
            batch = work.features[left_over:candidates]
            _add_dense_subset(matrix, layout, quantized, rows, batch, histogram)
            for i in range(len(batch)):
                feature = np.int64(batch[i])
                first = layout.starts[feature]
                cells = histogram.cells[first : layout.starts[feature + 1]]
                if feature >= layout.dense or len(rows) < _MAX_MARKED_ROWS:
                    n_bins = list_marked(
                        histogram.marks, first, first + len(cells), work.bins, True
                    )
                else:
                    n_bins = list_occupied(cells, work.bins)
                if feature >= layout.dense:
                    n_bins = fill_zero_bin(cells, layout.zero[feature], total, work.bins, n_bins)
                if n_bins > 1:
                    search_feature(cells, n_bins, layout, feature, node, total, config, work)
                    to_try -= 1
                _clear(cells, work.bins[:n_bins])
                histogram.is_touched[feature] = False
            candidates, is_first = left_over, False
        for i in range(candidates if touched else 0):
            feature = np.int64(work.features[i])
            if feature >= layout.dense:
                first, last = layout.starts[feature], layout.starts[feature + 1]
                n_bins = list_marked(histogram.marks, first, last, work.bins, True)
                _clear(histogram.cells[first:last], work.bins[:n_bins])
                histogram.is_touched[feature] = False
        if not work.split[GAIN]:
            continue
        add_children(nodes, sums, levels, used, index, work.split, layout.signs, config)
        node.is_split = True
        if nodes[node.left].is_open or nodes[node.left + 1].is_open:
            middle = start + partition_rows(matrix, layout, node, levels, rows, buffer, goes_left)
            for turn in range(2):
                side = turn ^ (2 * middle < start + end)
                if nodes[node.left + side].is_open:
                    stack[pending, 0] = node.left + side
                    stack[pending, 1], stack[pending, 2] = (
                        (middle, end) if side else (start, middle)
                    )
                    pending += 1
    return pending


@jit_inline
def _clear(cells: Array, bins: Array) -> None:
    for i in range(len(bins)):
        for channel in range(cells.shape[1]):
            cells[np.uint64(bins[i]), channel] = 0


@jit_inner
def _add_sparse(matrix: BinnedMatrix, quantized: Array, rows: Array, histogram: _Histogram) -> int:
    """Add the rows' sparse features to the histogram, and return how many features they touch."""
    touched = 0
    for i in range(len(rows) if len(matrix.cells) else 0):
        row = rows[i]
        for entry in range(matrix.starts[row], matrix.starts[row + np.uint32(1)]):
            cell = matrix.cells[entry]
            if not histogram.cells[cell, COUNT]:
                mark(histogram.marks, np.int64(cell))
                feature = histogram.features[cell]
                if not histogram.is_touched[feature]:
                    histogram.is_touched[feature], histogram.touched[touched] = True, feature
                    touched += 1
            add_row(histogram.cells, np.int64(cell), quantized, row)
    return touched


@jit_inner
def _add_dense_subset(
    matrix: BinnedMatrix,
    layout: Layout,
    quantized: Array,
    rows: Array,
    batch: Array,
    histogram: _Histogram,
) -> None:
    """Add the rows to the histogram, for the dense features that are in `batch`."""
    count, width, chosen, is_small = 0, layout.dense, histogram.chosen, len(rows) < _MAX_MARKED_ROWS
    for i in range(len(batch)):
        if batch[i] < width:
            chosen[count], count = batch[i], count + 1
    if count == width and not is_small:
        add_dense(histogram.cells, matrix, layout, quantized, rows)
        return
    for i in range(len(rows) if count else 0):
        row = rows[i]
        if not is_small:
            ahead = np.int64(rows[np.uint64(min(i + ROWS_AHEAD, len(rows) - 1))])
            prefetch(quantized, ahead * quantized.shape[1])
            for offset in range(0, width + 63, 64):
                prefetch(matrix.dense, ahead * width + min(offset, width - 1))
        for first in range(0, count, 4):  # entries past `count` are valid features, but not used
            cells = (
                dense_cell(matrix, layout, row, chosen[first]),
                dense_cell(matrix, layout, row, chosen[first + 1]),
                dense_cell(matrix, layout, row, chosen[first + 2]),
                dense_cell(matrix, layout, row, chosen[first + 3]),
            )
            for k, cell in enumerate(cells):
                if first + k < count:
                    add_row(histogram.cells, cell, quantized, row)
                    if is_small:
                        mark(histogram.marks, cell)
