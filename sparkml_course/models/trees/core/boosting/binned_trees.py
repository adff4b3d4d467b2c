"""Binned trees are finished trees whose splits are still in terms of bins.

They are what the boosters produce, and what a shard needs to bring its rows' scores up to date.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.binned import BinnedBlock, BinnedMatrix, sparse_bin
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.growing_tree import (
    NODE,
    TreeStructure,
    fitted_trees,
    list_preorder,
)
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.jit import jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array

_ROWS_IN_STEP = 16
_LEAF_WORDS = 4  # a bit for each bin that a dense feature can have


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
        return BinnedTrees(*(part[:n].copy() for part, n in zip(self, lengths, strict=True)))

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
        matrix, layout, arrays = block.matrix(), bins.layout, BinnedTrees(*map(read_only, self))
        bin_counts = np.diff(layout.starts)
        for tree in trees:
            nodes = arrays.structure(tree).nodes
            sizes = bin_counts[nodes["feature"][nodes["is_split"]]]
            table = np.empty((len(nodes), 3), np.uint32)
            bits = np.zeros(((sizes + 63) // 64).sum() + _LEAF_WORDS, np.uint64)
            _fill_table(layout, nodes, arrays.levels, table, bits)
            steps = self.step_sizes[tree] * self.values[self.starts[tree] : self.starts[tree + 1]]
            buffer = np.empty(_ROWS_IN_STEP, np.uint32)
            _add_tree(matrix, layout, table, bits, steps, buffer, scores, tree % scores.shape[1])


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
def _fill_table(layout: Layout, nodes: Array, levels: Array, table: Array, bits: Array) -> None:
    """Write each node's feature, its left child, and where its words start in `bits`.

    Those mark the bins that go right. A leaf is a split on the first feature whose left child is
    itself, and that marks no bin.
    """
    used = _LEAF_WORDS
    for index in range(len(nodes)):
        node = nodes[index]
        table[index, 0], table[index, 1], table[index, 2] = 0, index, 0
        if node.is_split:
            table[index, 0], table[index, 1], table[index, 2] = node.feature, node.left, used
            size = layout.starts[node.feature + 1] - layout.starts[node.feature]
            for code in range(node.cut + 1, size - node.missing_left):
                bits[used + (code >> 6)] |= np.uint64(1 << (code & 63))
            for i in range(node.first_level, node.first_level + node.level_count):
                bits[used + (levels[i] >> 6)] ^= np.uint64(1 << (levels[i] & 63))
            used += (size + 63) // 64


@jit_no_alloc
def _add_tree(
    matrix: BinnedMatrix,
    layout: Layout,
    table: Array,
    bits: Array,
    steps: Array,
    nodes: Array,
    scores: Array,
    output: int,
) -> None:
    """Add one tree's steps to the scores. Rows go down it in step, so that their loads overlap."""
    width = np.uint64(layout.dense)
    for first in range(0, len(scores), len(nodes)):
        start, count = np.uint64(first), np.uint64(min(len(nodes), len(scores) - first))
        moved = np.int64(1)
        for i in range(count):
            nodes[i] = 0
        while moved:
            moved = np.int64(0)
            for i in range(count):
                node, feature = nodes[i], table[nodes[i], 0]
                if feature < width:
                    code = np.uint64(matrix.dense[(start + i) * width + feature])
                elif table[node, 1] == node:
                    code = np.uint64(0)
                else:
                    cells = layout.starts[feature], layout.starts[feature + 1]
                    code = np.uint64(
                        sparse_bin(matrix, np.int64(start + i), *cells, layout.zero[feature])
                    )
                word = bits[table[node, 2] + (code >> np.uint64(6))]
                nodes[i] = child = table[node, 1] + np.uint32(
                    word >> (code & np.uint64(63)) & np.uint64(1)
                )
                moved |= np.int64(child ^ node)
        for i in range(count):
            scores[start + i, np.uint64(output)] += steps[nodes[i]]
