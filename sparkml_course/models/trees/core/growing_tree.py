"""A tree while it grows: splits in terms of bins, and every node's integer sums."""

from typing import Any, NamedTuple

import numpy as np

from sparkml_course.models.trees.core.binning import Bins
from sparkml_course.models.trees.core.criteria import (
    CURVATURE,
    NEWTON,
    NEWTON_WEIGHT,
    VARIANCE,
    Rules,
    newton_step,
    real_gain,
)
from sparkml_course.models.trees.core.splitting import (
    CUT,
    FEATURE,
    GAIN,
    LEFT_SUMS,
    LISTED,
    MISSING_LEFT,
)
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, WEIGHT, Scales
from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.jit import jit, jit_inline, jit_inner, jit_no_alloc
from sparkml_course.numerics.matrices import Array, spans

NODE = np.dtype(
    [
        ("key", "i8"),  # of the node's random draws; it follows from the path to the node
        ("gain", "f8"),
        ("low", "f8"),  # bounds on a Newton step
        ("high", "f8"),
        ("left", "i4"),  # zero until a split is found; the right child comes next
        ("depth", "i4"),
        ("feature", "i4"),
        ("cut", "i4"),  # the last bin that goes left
        ("first_level", "i4"),
        ("listed", "i4"),
        ("missing_left", "?"),
        ("is_open", "?"),  # whether a split may yet be looked for
        ("is_split", "?"),  # whether the split that was found is taken
    ],
    align=True,
)


class Paths(NamedTuple):
    """What it takes to send rows down a sapling."""

    nodes: Array
    levels: Array


class Sapling:
    def __init__(self, key: int, lanes: int, rules: Rules, depth: int = 0) -> None:
        self.rules = rules
        self.nodes, self.sums = np.zeros(64, NODE), np.zeros((64, lanes), np.int64)
        self.levels = np.zeros(64, np.int32)
        self.used = np.array([1, 0])  # of the nodes, and of the levels
        root = self.nodes[0]
        root["key"], root["depth"] = key, depth
        root["low"], root["high"] = -rules.longest_step, rules.longest_step

    @property
    def size(self) -> int:
        return int(self.used[0])

    def paths(self) -> Paths:
        return Paths(self.nodes[: self.size], self.levels[: self.used[1]])

    def plant(self, total: Array) -> None:
        self.sums[0] = total
        self.nodes[0]["is_open"] = may_split(self.sums[0], int(self.nodes[0]["depth"]), self.rules)

    def make_room(self, nodes: int, levels: int) -> None:
        if self.used[0] + nodes > len(self.nodes):
            self.nodes, self.sums = _longer(self.nodes, nodes), _longer(self.sums, nodes)
        if self.used[1] + levels > len(self.levels):
            self.levels = _longer(self.levels, levels)

    def preorder(self) -> Array:
        """The nodes that the taken splits reach."""
        return _preorder(self.nodes[: self.size])

    def leaves(self) -> Array:
        order = self.preorder()
        return order[~self.nodes["is_split"][order]]

    def finish(self, bins: Bins, scales: Scales, values: Array, impurities: Array) -> Trees:
        """`values` and `impurities` are for the `leaves`."""
        order, layout = self.preorder(), bins.layout
        nodes = self.nodes.take(order)
        is_split, listed = nodes["is_split"], nodes["listed"] * nodes["is_split"]
        features = nodes["feature"][is_split]
        columns, thresholds = np.full(len(order), -1, np.int32), np.zeros(len(order))
        columns[is_split] = layout.columns[features]
        thresholds[is_split] = bins.edges[layout.starts[features] + nodes["cut"][is_split]]
        thresholds[listed > 0] = np.nan
        levels = self.levels[spans(nodes["first_level"], listed)]
        levels = levels[np.lexsort((levels, np.repeat(np.arange(len(order)), listed)))]
        weights = self.sums[order, WEIGHT] / scales.weight
        if self.rules.criterion == NEWTON:
            weights = self.sums[order, NEWTON_WEIGHT] / scales.last
        gains, missing_left = real_gain(nodes["gain"] * is_split, scales), nodes["missing_left"]
        return Trees(
            columns,
            thresholds,
            missing_left & is_split,
            listed,
            weights,
            gains,
            levels,
            values,
            impurities,
        )


def _longer(array: Array, more: int) -> Array:
    longer = np.zeros((2 * len(array) + more, *array.shape[1:]), array.dtype)
    longer.view(np.uint8)[: len(array.view(np.uint8))] = array.view(np.uint8)
    return longer


@jit_no_alloc
def may_split(total: Array, depth: int, rules: Rules) -> bool:
    if rules.criterion < VARIANCE:
        for lane in range(FIRST_SUM, FIRST_SUM + rules.outputs):
            if total[lane] == total[WEIGHT]:
                return False
    return depth < rules.max_depth and total[COUNT] >= 2 * rules.min_rows


@jit_inner
def add_children(
    nodes: Array,
    sums: Array,
    levels: Array,
    used: Array,
    index: int,
    split: Array,
    signs: Array,
    rules: Rules,
) -> None:
    node, left, lanes = nodes[index], used[0], sums.shape[1]
    node.gain, node.left = np.int64(split[GAIN]).view(np.float64), left
    node.feature, node.cut, node.missing_left = split[FEATURE], split[CUT], split[MISSING_LEFT] > 0
    node.first_level, node.listed, node.is_open = used[1], split[LISTED], False
    for place in range(node.listed):
        levels[used[1] + place] = split[LEFT_SUMS + lanes + place]
    used[0], used[1] = left + 2, used[1] + node.listed
    for lane in range(lanes):
        sums[left, lane] = split[LEFT_SUMS + lane]
        sums[left + 1, lane] = sums[index, lane] - sums[left, lane]
    for side in range(2):
        child = nodes[left + side]
        child.key, child.depth = draw(node.key, side), node.depth + 1
        child.low, child.high = node.low, node.high
        child.is_open = may_split(sums[left + side], np.int64(child.depth), rules)
    sign = signs[node.feature]
    if sign:  # the two subtrees must not cross
        middle = (_step(sums[left], node, rules) + _step(sums[left + 1], node, rules)) / 2
        nodes[left + (sign < 0)].high = nodes[left + (sign > 0)].low = middle


@jit_inline
def _step(total: Array, node: Any, rules: Rules) -> float:
    return newton_step(total[FIRST_SUM], total[CURVATURE], rules.l2, node.low, node.high)


@jit
def _preorder(nodes: Array) -> Array:
    order, stack = np.empty(len(nodes), np.int64), np.empty(len(nodes) + 1, np.int64)
    stack[0], waiting, count = 0, 1, 0
    while waiting:
        waiting -= 1
        order[count], node = stack[waiting], nodes[stack[waiting]]
        count += 1
        if node.is_split:
            stack[waiting], stack[waiting + 1] = node.left + 1, node.left
            waiting += 2
    return order[:count]
