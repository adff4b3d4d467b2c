"""The row partitioner sends binned rows down growing trees.

It keeps each node's rows together and in their original order, so that a histogram is built from
one range of row indices.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparkml_course.models.trees.core.binned import BinnedBlock, BinnedMatrix, sparse_bin
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.growing_tree import TreeStructure, is_leaf
from sparkml_course.models.trees.core.histograms import add_rows
from sparkml_course.numerics.jit import jit_inner, jit_no_alloc, prefetch
from sparkml_course.numerics.matrices import Array

_ROWS_AHEAD = 48


class RowPartitioner:
    """A row partitioner tracks which rows of one block are in which node of each growing tree.

    `quantize` gives the rows' quantised statistics for a tree. With `keeps_state`, those and the
    partitions are kept, so that the next pass goes on from where this one ended.
    """

    def __init__(
        self,
        block: BinnedBlock,
        bins: Bins,
        quantize: Callable[[int], Array],
        keeps_state: bool,
        scores: Any = None,
    ) -> None:
        self.block, self._quantize, self._keeps_state = block, quantize, keeps_state
        self.scores = scores  # the rows' current scores, in boosting
        self._matrix, self._layout = block.matrix(), bins.layout
        self._buffer = np.empty(len(block), np.uint32)
        self._goes_left = np.zeros(bins.max_bins, bool)
        self._quantized: dict[int, Array] = {}
        self._partitions: dict[int, tuple[Array, Array]] = {}

    def quantized(self, tree_id: int) -> Array:
        """Return the rows' quantised statistics for a tree, rows x channels."""
        if tree_id not in self._quantized:
            if not self._keeps_state:
                self._quantized.clear()
            self._quantized[tree_id] = self._quantize(tree_id)
        return self._quantized[tree_id]

    def partition(self, tree_id: int, structure: TreeStructure) -> tuple[Array, Array]:
        """Return the row indices grouped by node, and each node's start and end among them."""
        count, kept = len(self.block), self._partitions.get(tree_id)
        order, known = kept or (np.arange(count, dtype=np.uint32), np.array([[0, count]]))
        spans = np.full((len(structure.nodes), 2), -1)
        spans[: len(known)] = known
        buffers = self._buffer, self._goes_left
        partition_nodes(self._matrix, self._layout, *structure, spans, order, *buffers)
        if self._keeps_state:
            self._partitions[tree_id] = order, spans
        return order, spans

    def leaves(self, tree_id: int, structure: TreeStructure) -> Array:
        """Return the index of the leaf node that each row reaches."""
        order, spans = self.partition(tree_id, structure)
        leaves = np.empty(len(order), np.int32)
        mark_leaves(structure.nodes, spans, order, leaves)
        return leaves

    def add_histograms(
        self,
        tree_id: int,
        structure: TreeStructure,
        nodes: Array,
        histograms: Array,
        packed: Array,
        may_pack: bool,
    ) -> None:
        """Add the block's rows to the histograms of `nodes`, which are nodes x cells x channels."""
        order, spans = self.partition(tree_id, structure)
        arrays = self._matrix, self._layout, self.quantized(tree_id), order, spans[nodes]
        _add_nodes(histograms, packed, may_pack and self.block.has_equal_weights, *arrays)


@jit_no_alloc
def _add_nodes(
    histograms: Array,
    packed: Array,
    may_pack: bool,
    matrix: BinnedMatrix,
    layout: Layout,
    quantized: Array,
    order: Array,
    spans: Array,
) -> None:
    for i in range(len(spans)):
        rows = order[spans[i, 0] : spans[i, 1]]
        add_rows(histograms[i], packed, may_pack, matrix, layout, quantized, rows)


@jit_inner
def partition_rows(
    matrix: BinnedMatrix,
    layout: Layout,
    node: Any,
    levels: Array,
    rows: Array,
    buffer: Array,
    goes_left: Array,
) -> int:
    """Move the rows that go left to the front of `rows`, and return their number.

    The order within each side is kept. `goes_left` is all zero before and after.
    """
    feature, cut, width = np.int64(node.feature), np.int64(node.cut), layout.dense
    first, end = layout.starts[feature], layout.starts[feature + 1]
    left_levels = levels[node.first_level : node.first_level + node.level_count]
    goes_left[end - first - 1] = node.missing_left
    for i in range(len(left_levels)):
        goes_left[left_levels[i]] = 1
    n_left, last, zero = 0, len(rows) - 1, layout.zero[feature]
    for start in range(0, len(rows), 64):
        stop, sides = min(start + 64, len(rows)), 0
        for i in range(start, stop):
            row = np.int64(rows[np.uint64(i)])
            if feature < width:
                ahead = np.int64(rows[np.uint64(min(i + _ROWS_AHEAD, last))])
                prefetch(matrix.dense, ahead * width + feature)
                code = np.int64(matrix.dense[np.uint64(row * width + feature)])
            else:
                code = np.int64(sparse_bin(matrix, row, first, end, zero))
            sides |= (int(code <= cut) | int(goes_left[np.uint64(code)])) << (i - start)
        for i in range(start, stop):
            rows[np.uint64(n_left)] = buffer[np.uint64(i - n_left)] = rows[np.uint64(i)]
            n_left, sides = n_left + (sides & 1), sides >> 1
    for i in range(len(rows) - n_left):
        rows[np.uint64(n_left + i)] = buffer[i]
    goes_left[end - first - 1] = 0
    for i in range(len(left_levels)):
        goes_left[left_levels[i]] = 0
    return n_left


@jit_no_alloc
def partition_nodes(
    matrix: BinnedMatrix,
    layout: Layout,
    nodes: Array,
    levels: Array,
    spans: Array,
    order: Array,
    buffer: Array,
    goes_left: Array,
) -> None:
    """Partition the rows of every split node whose children have no range in `spans` yet."""
    for index in range(len(nodes)):
        node, start, end = nodes[index], spans[index, 0], spans[index, 1]
        if node.is_split and start >= 0 and spans[node.left, 0] < 0:
            rows = order[start:end]
            middle = start + partition_rows(matrix, layout, node, levels, rows, buffer, goes_left)
            spans[node.left, 0], spans[node.left + 1, 1] = start, end
            spans[node.left, 1] = spans[node.left + 1, 0] = middle


@jit_no_alloc
def mark_leaves(nodes: Array, spans: Array, order: Array, leaves: Array) -> None:
    """Write each row's leaf node into `leaves`, given the ranges of the nodes' rows in `order`."""
    for index in range(len(nodes)):
        if is_leaf(nodes, index):
            for i in range(spans[index, 0], spans[index, 1]):
                leaves[order[np.uint64(i)]] = index
