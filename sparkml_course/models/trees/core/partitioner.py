"""Send binned rows down a sapling, keeping each node's rows together and in order."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from sparkml_course.models.trees.core.binned import Binned, Codes, sparse_bin
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.growing_tree import Paths
from sparkml_course.models.trees.core.histograms import add_dense, add_packed, add_sparse
from sparkml_course.numerics.jit import jit_inner, jit_no_alloc, prefetch
from sparkml_course.numerics.matrices import Array

_ROWS_AHEAD = 48
_WORTH_PACKING = 1024  # rows


class Workpiece:
    """A block under some growing trees. If it `remembers`, a later round goes on from this one."""

    def __init__(
        self,
        block: Binned,
        bins: Bins,
        make_payload: Callable[[int], Array],
        remembers: bool,
        scores: Any = None,
    ) -> None:
        self.block, self._make_payload, self._remembers = block, make_payload, remembers
        self.scores = scores  # in boosting
        self._codes, self._layout = block.codes(), bins.layout
        self._spare = np.empty(len(block), np.uint32)
        self._goes_left = np.zeros(bins.max_bins, bool)
        self._payloads: dict[int, Array] = {}
        self._routes: dict[int, tuple[Array, Array]] = {}

    def payload(self, tree: int) -> Array:
        if tree not in self._payloads:
            if not self._remembers:
                self._payloads.clear()
            self._payloads[tree] = self._make_payload(tree)
        return self._payloads[tree]

    def route(self, tree: int, paths: Paths) -> tuple[Array, Array]:
        """Row numbers, and where each node's begin and end among them."""
        order, known = self._routes.get(tree) or (
            np.arange(len(self.block), dtype=np.uint32),
            np.array([[0, len(self.block)]]),
        )
        spans = np.full((len(paths.nodes), 2), -1)
        spans[: len(known)] = known
        nodes, levels = paths
        _route(self._codes, self._layout, nodes, levels, spans, order, self._spare, self._goes_left)
        if self._remembers:
            self._routes[tree] = order, spans
        return order, spans

    def leaves(self, tree: int, paths: Paths) -> Array:
        """Each row's node."""
        order, spans = self.route(tree, paths)
        leaves, is_reached = np.empty(len(order), np.int64), np.zeros(len(spans), bool)
        _mark_leaves(paths.nodes, spans, order, is_reached, leaves)
        return leaves

    def add_histograms(
        self,
        tree: int,
        paths: Paths,
        nodes: Array,
        histograms: Array,
        packed: Array,
        may_pack: bool,
    ) -> None:
        order, spans = self.route(tree, paths)
        where = self._codes, self._layout, self.payload(tree), order, spans[nodes]
        least = _WORTH_PACKING if may_pack and self._is_even else len(order) + 1
        _add_nodes(histograms, packed, least, *where)

    @cached_property
    def _is_even(self) -> bool:
        return bool((self.block.w == self.block.w[:1]).all())


@jit_no_alloc
def _add_nodes(
    histograms: Array,
    packed: Array,
    min_packed: int,
    codes: Codes,
    layout: Layout,
    payload: Array,
    order: Array,
    spans: Array,
) -> None:
    for place in range(len(spans)):
        cells, rows = histograms[place], order[spans[place, 0] : spans[place, 1]]
        if len(rows) >= min_packed:
            add_packed(cells, packed, codes, layout, payload, rows)
        else:
            add_dense(cells, codes, layout, payload, rows)
        add_sparse(cells, codes, payload, rows)


@jit_inner
def partition(
    codes: Codes,
    layout: Layout,
    node: Any,
    levels: Array,
    rows: Array,
    spare: Array,
    goes_left: Array,
) -> int:
    """Put the rows that go left first, and count them. `goes_left` is all zero, and stays so."""
    feature, cut, width = np.int64(node.feature), np.int64(node.cut), layout.dense
    first, end = layout.starts[feature], layout.starts[feature + 1]
    listed = levels[node.first_level : node.first_level + node.listed]
    goes_left[end - first - 1] = node.missing_left
    for place in range(len(listed)):
        goes_left[listed[place]] = 1
    lefts, last, zero = 0, len(rows) - 1, layout.zero[feature]
    for start in range(0, len(rows), 64):
        stop, sides = min(start + 64, len(rows)), 0
        for place in range(start, stop):
            row = np.int64(rows[np.uint64(place)])
            if feature < width:
                ahead = np.int64(rows[np.uint64(min(place + _ROWS_AHEAD, last))])
                prefetch(codes.dense, ahead * width + feature)
                code = np.int64(codes.dense[np.uint64(row * width + feature)])
            else:
                code = np.int64(sparse_bin(codes, row, first, end, zero))
            sides |= (int(code <= cut) | int(goes_left[np.uint64(code)])) << (place - start)
        for place in range(start, stop):
            rows[np.uint64(lefts)] = spare[np.uint64(place - lefts)] = rows[np.uint64(place)]
            lefts, sides = lefts + (sides & 1), sides >> 1
    for place in range(len(rows) - lefts):
        rows[np.uint64(lefts + place)] = spare[place]
    goes_left[end - first - 1] = 0
    for place in range(len(listed)):
        goes_left[listed[place]] = 0
    return lefts


@jit_no_alloc
def _route(
    codes: Codes,
    layout: Layout,
    nodes: Array,
    levels: Array,
    spans: Array,
    order: Array,
    spare: Array,
    goes_left: Array,
) -> None:
    for index in range(len(nodes)):
        node, start, end = nodes[index], spans[index, 0], spans[index, 1]
        if node.is_split and start >= 0 and spans[node.left, 0] < 0:
            rows = order[start:end]
            middle = start + partition(codes, layout, node, levels, rows, spare, goes_left)
            spans[node.left, 0], spans[node.left + 1, 1] = start, end
            spans[node.left, 1] = spans[node.left + 1, 0] = middle


@jit_no_alloc
def _mark_leaves(
    nodes: Array, spans: Array, order: Array, is_reached: Array, leaves: Array
) -> None:
    is_reached[0] = True
    for index in range(len(nodes)):
        if is_reached[index] and nodes[index].is_split:
            is_reached[nodes[index].left] = is_reached[nodes[index].left + 1] = True
        elif is_reached[index]:
            for place in range(spans[index, 0], spans[index, 1]):
                leaves[order[np.uint64(place)]] = index
