"""Binned trees are finished trees whose splits are still in terms of bins.

They are what the boosters produce, and what a shard needs to bring its rows' scores up to date.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.binned import BinnedBlock, BinnedMatrix
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.growing_tree import (
    NODE,
    TreeStructure,
    fitted_trees,
    is_leaf,
    list_preorder,
)
from sparkml_course.models.trees.core.partitioner import partition_nodes
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.jit import jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array

_TILE_BYTES = 1 << 18  # rows of this size stay in the L2 cache while they go down every tree
_MIN_TILE_ROWS = 2048


class BinnedTrees(NamedTuple):
    """This holds the trees of some whole rounds, one tree after another.

    A node's `left` and `parent` count from its tree's root, and its gain is in the labels' units.
    """

    nodes: Array
    values: Array  # of each node, before the step size shrinks it
    weights: Array  # of the training rows in each node
    levels: Array  # of all the trees
    step_sizes: Array  # of each tree
    starts: Array  # each tree's first node, and then the number of nodes
    level_starts: Array  # the same for its levels

    @classmethod
    def empty(cls, trees: int, nodes: int, levels: int) -> BinnedTrees:
        """Return room for this many trees, each with at most this many nodes and levels."""
        per_node = (np.empty(trees * nodes, dtype) for dtype in (NODE, float, float))
        per_tree = np.empty(trees), *np.zeros((2, trees + 1), np.int64)
        return cls._make([*per_node, np.empty(trees * levels, np.int32), *per_tree])

    def head(self, trees: int) -> BinnedTrees:
        """Return a copy of the first trees, or of all of them if there are no more."""
        trees = min(trees, len(self.step_sizes))
        lengths = *3 * [self.starts[trees]], self.level_starts[trees], trees, trees + 1, trees + 1
        return self._make(part[:length].copy() for part, length in zip(self, lengths, strict=True))

    def structure(self, tree: int) -> TreeStructure:
        """Return a view of one tree's nodes, with the levels that they refer to."""
        return TreeStructure(self.nodes[self.starts[tree] : self.starts[tree + 1]], self.levels)

    def fitted(self, bins: Bins) -> Trees:
        """Return the trees as a model keeps them."""
        order = np.empty(len(self.nodes), np.int64)
        order = order[: _list_all_in_preorder(self.nodes, self.starts, order)]
        nodes = self.nodes.take(order)
        values = self.values[order[~nodes["is_split"]], None]
        structure, impurities = TreeStructure(nodes, self.levels), np.zeros(len(values))
        return fitted_trees(bins, structure, self.weights[order], values, impurities)

    def add_to_scores(self, block: BinnedBlock, bins: Bins, scores: Array, trees: range) -> None:
        """Add the shrunken leaf values of these trees to the scores of a block's rows."""
        tile = max(_MIN_TILE_ROWS, int(_TILE_BYTES / bins.row_bytes))
        spans = np.empty((np.diff(self.starts).max(initial=1), 2), np.int64)
        buffers = spans, *np.empty((2, tile), np.uint32), np.zeros(bins.max_bins, bool)
        arrays = block.matrix(), bins.layout, self._make(map(read_only, self)), scores
        _add_to_scores(*arrays, trees.start, trees.stop, *buffers)


def first_trees(parts: Sequence[BinnedTrees], count: int) -> list[BinnedTrees]:
    """Return the first `count` trees of all the parts."""
    kept = []
    for part in parts:
        if count > 0:
            kept.append(part if len(part.step_sizes) <= count else part.head(count))
        count -= len(part.step_sizes)
    return kept


@jit_no_alloc
def _list_all_in_preorder(nodes: Array, starts: Array, order: Array) -> int:
    count = 0
    for tree in range(len(starts) - 1):
        listed = list_preorder(nodes[starts[tree] :], order[count:])
        for i in range(count, count + listed):
            order[i] += starts[tree]
        count += listed
    return count


@jit_no_alloc
def _add_to_scores(
    matrix: BinnedMatrix,
    layout: Layout,
    trees: BinnedTrees,
    scores: Array,
    first_tree: int,
    end_tree: int,
    spans: Array,
    order: Array,
    buffer: Array,
    goes_left: Array,
) -> None:
    for first_row in range(0, len(scores), len(order)):
        rows = min(len(order), len(scores) - first_row)
        for tree in range(first_tree, end_tree):
            nodes = trees.nodes[trees.starts[tree] : trees.starts[tree + 1]]
            for i in range(rows):
                order[i] = first_row + i
            for index in range(1, len(nodes)):
                spans[index, 0] = -1
            spans[0, 0], spans[0, 1], output = 0, rows, np.uint64(tree % scores.shape[1])
            partition_nodes(matrix, layout, nodes, trees.levels, spans, order, buffer, goes_left)
            for index in range(len(nodes)):
                if is_leaf(nodes, index):
                    step = trees.step_sizes[tree] * trees.values[trees.starts[tree] + index]
                    for i in range(spans[index, 0], spans[index, 1]):
                        scores[order[np.uint64(i)], output] += step
