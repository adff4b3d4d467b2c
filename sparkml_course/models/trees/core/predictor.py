"""The predictor finds the leaves that rows reach in fitted trees, and adds up their values."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.jit import jit_inline, jit_no_alloc, read_only, select_or_zero
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, tile_slices

# Small trees are quickest on rows that stay in the cache; large ones must stay there themselves.
_SMALL_NODES, _SMALL_CHUNK_VALUES, _LARGE_CHUNK_VALUES = 1 << 16, 1 << 15, 1 << 20
_MAX_LEAVES = 1 << 22  # in one chunk's result
_ROWS_IN_STEP = 16


class SplitTable(NamedTuple):
    """A split table holds each node's split in the form that compiled functions read.

    A leaf is stored as a split on the first column whose children are the leaf itself.
    """

    column: Array  # the index of a node's column among those that are used
    threshold: Array
    missing_left: Array
    children: Array  # flat: the left and then the right child of each node
    first_level: Array
    levels: Array


class TreePredictor:
    """A tree predictor sends the rows of a matrix down fitted trees."""

    def __init__(self, trees: Trees) -> None:
        self.used_columns = np.flatnonzero(np.bincount(trees.column + 1)[1:])
        indices = np.zeros(self.used_columns.max(initial=0) + 2, np.uint32)
        indices[self.used_columns] = np.arange(len(self.used_columns))
        topology, is_split = trees.topology, trees.column >= 0
        nodes = np.arange(len(is_split), dtype=np.uint32)
        children = np.column_stack([nodes + is_split, np.where(is_split, topology.right, nodes)])
        children = children.astype(np.uint32).ravel()
        per_node = indices[trees.column], trees.threshold, trees.missing_left, children
        self.table = SplitTable(*map(read_only, (*per_node, topology.first_level, trees.levels)))
        self._roots, self._leaf_ids = topology.roots, topology.right
        self._depths = np.maximum.reduceat(topology.depth, topology.roots[:-1])
        width = len(self.used_columns) + 1
        rows = _LARGE_CHUNK_VALUES // width
        if len(trees.column) <= _SMALL_NODES:
            rows = min(rows, max(256, _SMALL_CHUNK_VALUES // width))
        self._chunk_rows = max(1, min(rows, _MAX_LEAVES // (trees.count + 1)))

    def chunks(self, x: Matrix) -> Iterator[tuple[slice, Array]]:
        """Yield the columns that the trees use as dense arrays, a few rows at a time."""
        if not is_dense(x):
            x = x[:, self.used_columns]
        for rows in tile_slices(x.shape[0], self._chunk_rows):
            chunk = x[rows] if is_dense(x) else x[rows].toarray()
            if chunk.shape[1] > len(self.used_columns):
                chunk = chunk.take(self.used_columns, axis=1)
            yield rows, read_only(np.ascontiguousarray(chunk))

    def leaves(self, x: Matrix) -> Iterator[tuple[slice, Array]]:
        """Yield each chunk's rows and the indices of the leaves that they reach, trees x rows."""
        for rows, chunk in self.chunks(x):
            leaves = np.empty((len(self._depths), len(chunk)), np.uint32)
            _traverse(chunk, self.table, self._roots, self._depths, self._leaf_ids, leaves)
            yield rows, leaves


@jit_inline
def goes_right(table: SplitTable, node: int, value: float) -> bool:
    """Tell whether a value goes right at a numeric or a categorical split."""
    threshold = table.threshold[node]
    if not np.isnan(value - threshold):
        return value > threshold
    if not np.isnan(threshold):
        return not table.missing_left[node]
    i = table.first_level[node]
    span = table.first_level[node + np.uint32(1)] - i
    if not span:
        return True
    while span > 1:
        half = span >> 1
        i += select_or_zero(table.levels[np.uint64(i + half)] <= value, half)
        span -= half
    return table.levels[np.uint64(i)] != value


@jit_no_alloc
def _traverse(
    x: Array, table: SplitTable, roots: Array, depths: Array, leaf_ids: Array, leaves: Array
) -> None:
    """Write the leaf that each row reaches in each tree.

    Several rows take one step before any takes the next, so that their loads overlap.
    """
    for tree in range(len(leaves)):
        nodes = leaves[tree]
        for start in range(0, len(x), _ROWS_IN_STEP):
            first, end = np.uint64(start), np.uint64(min(start + _ROWS_IN_STEP, len(x)))
            for row in range(first, end):
                nodes[row] = roots[tree]
            for _ in range(depths[tree]):
                moved = 0
                for row in range(first, end):
                    node = nodes[row]
                    side = goes_right(table, node, x[row, table.column[node]])
                    child = nodes[row] = table.children[np.uint64(2 * node + side)]
                    moved |= child ^ node
                if not moved:
                    break
            for row in range(first, end):
                nodes[row] = leaf_ids[nodes[row]]


@jit_no_alloc
def add_values(leaves: Array, values: Array, weights: Array, margins: Array) -> None:
    """Add each tree's weighted leaf values to `margins`, which is rows x outputs.

    Trees with fewer outputs than there are margins add to the margins in turn.
    """
    outputs = values.shape[1]
    for tree in range(len(leaves)):
        first = tree * outputs % margins.shape[1]
        for output in range(outputs):
            margin, weight = np.uint64(first + output), weights[tree]
            for row in range(len(margins)):
                margins[row, margin] += weight * values[leaves[tree, row], output]
