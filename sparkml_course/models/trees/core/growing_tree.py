"""A growing tree holds its splits in terms of bins, and every node's integer sums."""

from typing import Any, NamedTuple

import numpy as np

from sparkml_course.models.trees.core import criteria
from sparkml_course.models.trees.core.binning import Bins
from sparkml_course.models.trees.core.criteria import HESSIAN, VARIANCE, SplitConfig, newton_step
from sparkml_course.models.trees.core.splitting import (
    CUT,
    FEATURE,
    GAIN,
    LEFT_SUMS,
    LEVEL_COUNT,
    MISSING_LEFT,
)
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, WEIGHT, Scales
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.jit import jit_inline, jit_inner, jit_no_alloc
from sparkml_course.numerics.matrices import Array, concat_ranges

NODE = np.dtype(
    [
        ("key", "i8"),  # seeds the node's random draws, and follows from the path to the node
        ("gain", "f8"),
        ("low", "f8"),  # bounds on a Newton step
        ("high", "f8"),
        ("left", "i4"),  # zero until a split is found; the right child comes next
        ("parent", "i4"),
        ("depth", "i4"),
        ("feature", "i4"),
        ("cut", "i4"),  # the last bin that goes left
        ("first_level", "i4"),  # where the levels that go left start in the tree's `levels`
        ("level_count", "i4"),
        ("missing_left", "?"),
        ("is_open", "?"),  # whether a split may yet be looked for
        ("is_split", "?"),  # whether the split that was found is taken
    ],
    align=True,
)


class TreeStructure(NamedTuple):
    """A tree's structure is all that a task needs to send rows down a growing tree."""

    nodes: Array
    levels: Array


class GrowingTree:
    """A growing tree holds an array of `NODE` records and their sums, nodes x channels.

    `levels` holds, for each categorical split, the levels that go left.
    """

    def __init__(self, key: int, channels: int, config: SplitConfig, depth: int = 0) -> None:
        self.config = config
        self.nodes, self.sums = np.zeros(64, NODE), np.zeros((64, channels), np.int64)
        self.levels = np.zeros(64, np.int32)
        self.used = np.array([1, 0])  # how many nodes and how many levels are in use
        root = self.nodes[0]
        root["key"], root["depth"] = key, depth
        root["low"], root["high"] = -config.max_step, config.max_step

    @property
    def size(self) -> int:
        """Return the number of nodes."""
        return int(self.used[0])

    def structure(self) -> TreeStructure:
        """Return a view of the nodes and the levels that are in use."""
        return TreeStructure(self.nodes[: self.size], self.levels[: self.used[1]])

    def set_root(self, total: Array) -> None:
        """Set the root's sums, and open it if it may be split."""
        self.sums[0] = total
        self.nodes[0]["is_open"] = may_split(self.sums[0], int(self.nodes[0]["depth"]), self.config)

    def reserve(self, nodes: int, levels: int) -> None:
        """Make room for this many more nodes and levels."""
        if self.used[0] + nodes > len(self.nodes):
            self.nodes, self.sums = _enlarged(self.nodes, nodes), _enlarged(self.sums, nodes)
        if self.used[1] + levels > len(self.levels):
            self.levels = _enlarged(self.levels, levels)

    def preorder(self) -> Array:
        """Return the indices of the nodes that the taken splits reach, in preorder."""
        order = np.empty(self.size, np.int64)
        return order[: list_preorder(self.nodes, order)]

    def leaves(self) -> Array:
        """Return the indices of the leaves, from left to right."""
        order = self.preorder()
        return order[~self.nodes["is_split"][order]]

    def finalize(self, bins: Bins, scales: Scales, values: Array, impurities: Array) -> Trees:
        """Return the fitted tree, with thresholds, weights and gains in the data's own units.

        `values` and `impurities` have a row for each of the `leaves`.
        """
        order = self.preorder()
        nodes, weights = self.nodes.take(order), self.sums[order, WEIGHT] / scales.weight
        nodes["gain"] = criteria.rescale_gain(nodes["gain"], scales)
        return fitted_trees(bins, TreeStructure(nodes, self.levels), weights, values, impurities)


def fitted_trees(
    bins: Bins, structure: TreeStructure, weights: Array, values: Array, impurities: Array
) -> Trees:
    """Return trees that split on values, from nodes in preorder that split on bins.

    `weights` has an entry for each node, and `values` and `impurities` have one for each leaf.
    """
    (nodes, levels), layout = structure, bins.layout
    is_split, counts = nodes["is_split"], nodes["level_count"] * nodes["is_split"]
    features = nodes["feature"][is_split]
    columns, thresholds = np.full(len(nodes), -1, np.int32), np.zeros(len(nodes))
    columns[is_split] = layout.columns[features]
    thresholds[is_split] = bins.edges[layout.starts[features] + nodes["cut"][is_split]]
    thresholds[counts > 0] = np.nan
    levels = levels[concat_ranges(nodes["first_level"], counts)]
    levels = levels[np.lexsort((levels, np.repeat(np.arange(len(nodes)), counts)))]
    gains = np.where(is_split, nodes["gain"], 0.0)
    per_node = columns, thresholds, nodes["missing_left"] & is_split, counts, weights, gains
    return Trees(*per_node, levels, values, impurities)


def _enlarged(array: Array, more: int) -> Array:
    larger = np.zeros((2 * len(array) + more, *array.shape[1:]), array.dtype)
    larger.view(np.uint8)[: len(array.view(np.uint8))] = array.view(np.uint8)
    return larger


@jit_no_alloc
def may_split(total: Array, depth: int, config: SplitConfig) -> bool:
    """Tell whether a node is impure, shallow and large enough to be searched for a split."""
    if config.criterion < VARIANCE:
        for channel in range(FIRST_SUM, FIRST_SUM + config.outputs):
            if total[channel] == total[WEIGHT]:
                return False
    return depth < config.max_depth and total[COUNT] >= 2 * config.min_rows


@jit_inner
def add_children(
    nodes: Array,
    sums: Array,
    levels: Array,
    used: Array,
    index: int,
    split: Array,
    signs: Array,
    config: SplitConfig,
) -> None:
    """Record `split` at the node `index`, and append its two children."""
    node, left, channels = nodes[index], used[0], sums.shape[1]
    node.gain, node.left = np.int64(split[GAIN]).view(np.float64), left
    node.feature, node.cut, node.missing_left = split[FEATURE], split[CUT], split[MISSING_LEFT] > 0
    node.first_level, node.level_count, node.is_open = used[1], split[LEVEL_COUNT], False
    for i in range(node.level_count):
        levels[used[1] + i] = split[LEFT_SUMS + channels + i]
    used[0], used[1] = left + 2, used[1] + node.level_count
    for channel in range(channels):
        sums[left, channel] = split[LEFT_SUMS + channel]
        sums[left + 1, channel] = sums[index, channel] - sums[left, channel]
    for side in range(2):
        child = nodes[left + side]
        child.key, child.depth = draw(node.key, side), node.depth + 1
        child.parent, child.left, child.gain, child.is_split = index, 0, 0.0, False
        child.low, child.high = node.low, node.high
        child.is_open = may_split(sums[left + side], np.int64(child.depth), config)
    sign = signs[node.feature]
    if sign:  # under a monotone constraint, the two subtrees' values must not cross
        middle = (_step(sums[left], node, config) + _step(sums[left + 1], node, config)) / 2
        nodes[left + (sign < 0)].high = nodes[left + (sign > 0)].low = middle


@jit_inline
def _step(total: Array, node: Any, config: SplitConfig) -> float:
    return newton_step(total[FIRST_SUM], total[HESSIAN], config.l2, node.low, node.high)


@jit_inline
def is_leaf(nodes: Array, index: int) -> bool:
    """Tell whether the splits that are taken lead to this node, and no further."""
    return not nodes[index].is_split and (not index or nodes[nodes[index].parent].is_split)


@jit_inline
def next_in_preorder(nodes: Array, index: int) -> int:
    """Return the node that follows this one in preorder, or zero after the last."""
    if nodes[index].is_split:
        return nodes[index].left
    while index and not index % 2:  # left children have odd indices
        index = nodes[index].parent
    return index + 1 if index else 0


@jit_no_alloc
def list_preorder(nodes: Array, order: Array) -> int:
    """List in `order` the nodes that the taken splits reach, and return their number."""
    count, index = 0, np.int64(0)
    while index or not count:
        order[count], count, index = index, count + 1, next_in_preorder(nodes, index)
    return count
