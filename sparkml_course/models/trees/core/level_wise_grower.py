"""Grow trees over all the shards, many nodes in each round.

Of two children only the smaller is counted; the other is their parent less it. In a team, each
member adds up and searches the histograms of its own range of features.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.criteria import NEWTON, Rules
from sparkml_course.models.trees.core.growing_tree import Paths, Sapling, add_children
from sparkml_course.models.trees.core.histograms import new_cells, new_packed, sum_rows
from sparkml_course.models.trees.core.partitioner import Workpiece
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.splitting import (
    GAIN,
    LEFT_SUMS,
    LISTED,
    TIE,
    Bench,
    search_histogram,
)
from sparkml_course.models.trees.core.targets import COUNT
from sparkml_course.numerics.jit import jit, jit_inline, jit_no_alloc
from sparkml_course.numerics.matrices import Array

ROUND_BYTES = 32 << 20
MAX_HISTOGRAM_BYTES = 512 << 20

# Runs a task on the workpieces of every shard; takes the size of its result, too.
type Reduce = Callable[[Callable[[Iterable[Workpiece]], Any], int], Any]


class _Request(NamedTuple):
    tree: int
    node: int
    parent: Array | None = None  # its histogram, if the sibling's is wanted too


def histogram_bytes(bins: Bins, lanes: int) -> int:
    if (size := 8 * lanes * (bins.cells + 1)) > MAX_HISTOGRAM_BYTES:
        raise InputError(
            f"One node's histogram would take {size >> 20:,} MB, and the limit is "
            f"{MAX_HISTOGRAM_BYTES >> 20} MB. Use fewer features, levels, classes or maxBins."
        )
    return size


class LevelwiseGrower:
    """Nodes of `few_rows` or fewer are left open."""

    def __init__(
        self,
        reduce: Reduce,
        communicator: Communicator,
        bins: Bins,
        saplings: Sequence[Sapling],
        settings: TreeSettings,
        few_rows: int = 0,
    ) -> None:
        self._reduce, self._team, self._bins, self._saplings = reduce, communicator, bins, saplings
        self._max_splits, self._few_rows = settings.max_leaves - 1, few_rows
        self._layout, self._lanes = bins.layout, saplings[0].sums.shape[1]
        self._bench, self._bytes = Bench.of(bins, self._lanes), histogram_bytes(bins, self._lanes)
        self._max_kept = settings.memory_bytes * communicator.size // self._bytes
        self._kept: dict[tuple[int, int], Array] = {}
        self._has_levels = bool(self._layout.is_category.any())
        shares = np.arange(communicator.size + 1) * bins.cells // communicator.size
        self._ranges = np.searchsorted(self._layout.starts, shares).tolist()

    def grow(self) -> None:
        requests = [_Request(tree, 0) for tree in range(len(self._saplings))]
        batch = max(1, ROUND_BYTES // self._bytes)
        while requests:
            trees = sorted({request.tree for request in requests})
            while requests:
                self._search(requests[:batch])
                del requests[:batch]
            requests = [request for tree in trees for request in self._next_requests(tree)]
            self._kept.clear()

    def _next_requests(self, tree: int) -> Iterator[_Request]:
        sapling = self._saplings[tree]
        opened = _take_best(sapling.paths().nodes, sapling.sums, self._max_splits, self._few_rows)
        for node, smaller, larger, wants_smaller, wants_larger in opened.tolist():
            parent = self._kept.get((tree, node)) if wants_larger else None
            if wants_smaller or parent is not None:
                yield _Request(tree, smaller, parent)
            if wants_larger and parent is None:
                yield _Request(tree, larger)

    def _search(self, requests: list[_Request]) -> None:
        communicator, used, searched = self._team, 0, defaultdict[int, dict[int, Array]](dict)
        splits = np.empty(2 * len(requests) * len(self._bench.split), np.int64)
        where = (
            self._layout,
            *self._ranges[communicator.rank : communicator.rank + 2],
            self._bench,
            self._few_rows,
        )
        for (tree, node, parent), cells in zip(requests, self._count(requests), strict=True):
            family, sapling = {node: cells}, self._saplings[tree]
            if parent is not None:
                parent -= cells
                family[node + 1 if node % 2 else node - 1] = parent
            searched[tree] |= family
            for index, own in family.items():
                used = _search_node(
                    own, sapling.nodes, sapling.sums, index, sapling.rules, *where, splits, used
                )
        offers = communicator.allgather(splits[:used])
        cursors, offered = np.cumsum([0, *map(len, offers[:-1])]), np.concatenate(offers)
        for tree, histograms in searched.items():
            sapling = self._saplings[tree]
            sapling.make_room(2 * len(histograms), len(offered) * self._has_levels)
            growing = sapling.nodes, sapling.sums, sapling.levels, sapling.used, sapling.rules
            _adopt(*growing, self._layout.signs, np.array(list(histograms)), offered, cursors)
            for index, own in histograms.items():
                if len(self._kept) < self._max_kept // 2:  # the last level's are still held
                    self._kept[tree, index] = own

    def _count(self, requests: list[_Request]) -> Array:
        """The requested histograms, over all the rows but this member's features alone."""
        communicator, by_tree = self._team, groupby(requests, lambda request: request.tree)
        wanted = {
            tree: (self._saplings[tree].paths(), np.array([request.node for request in group]))
            for tree, group in by_tree
        }
        may_pack = self._saplings[0].rules.criterion == NEWTON
        shape = len(requests), self._bins.cells + 1, self._lanes
        task = partial(_add_up, wanted, shape, may_pack)
        histograms = self._reduce(task, len(requests) * self._bytes)
        if not requests[0].node:
            for request, total in zip(
                requests, communicator.allreduce(histograms[:, -1]), strict=True
            ):
                self._saplings[request.tree].plant(total)
        ends = self._layout.starts[self._ranges]
        parts = [histograms[:, start:end] for start, end in pairwise(ends)]
        own = parts[communicator.rank]
        for theirs in communicator.alltoall(parts):
            own += theirs.reshape(own.shape)
        return own


def _add_up(
    wanted: Mapping[int, tuple[Paths, Array]],
    shape: tuple[int, ...],
    may_pack: bool,
    pieces: Iterable[Workpiece],
) -> Array:
    """A root's histogram has its total in one more cell."""
    histograms, packed = new_cells(*shape), new_packed()
    for piece in pieces:
        start = 0
        for tree, (paths, nodes) in wanted.items():
            piece.add_histograms(
                tree, paths, nodes, histograms[start : start + len(nodes)], packed, may_pack
            )
            if not nodes[0]:
                histograms[start, -1] += sum_rows(piece.payload(tree), shape[-1])
            start += len(nodes)
    return histograms


@jit_inline
def _is_wanted(nodes: Array, sums: Array, index: int, few_rows: int) -> bool:
    return nodes[index].is_open and sums[index, COUNT] > few_rows


@jit
def _take_best(nodes: Array, sums: Array, max_splits: int, few_rows: int) -> Array:
    """Take the splits that best-first growth would, as far as is known, and list the new ones.

    What turns up below them can only displace splits, so the end is exactly the best-first tree.
    """
    heap, is_taken = [(0.0, np.int64(0), np.int64(0))], np.zeros(len(nodes), np.bool_)
    opened, count, taken = np.empty((len(nodes), 5), np.int64), 0, 0
    while nodes[0].left and len(heap) and taken < max_splits:
        node = heapq.heappop(heap)[2]
        left, is_taken[node], taken = np.int64(nodes[node].left), True, taken + 1
        for child in (left, left + 1):
            if nodes[child].left:
                heapq.heappush(heap, (-nodes[child].gain, nodes[child].key, child))
        if taken < max_splits and not nodes[node].is_split:
            opened[count, 0], is_larger = node, sums[left, COUNT] > sums[left + 1, COUNT]
            for side in range(2):
                child = opened[count, 1 + side] = left + (side ^ is_larger)
                opened[count, 3 + side] = _is_wanted(nodes, sums, child, few_rows)
            count += 1
    for index in range(len(nodes)):
        nodes[index].is_split = is_taken[index]
    return opened[:count]


@jit_no_alloc
def _search_node(
    cells: Array,
    nodes: Array,
    sums: Array,
    index: int,
    rules: Rules,
    layout: Layout,
    first: int,
    end: int,
    bench: Bench,
    few_rows: int,
    splits: Array,
    used: int,
) -> int:
    """Append this member's best split, which has no gain if there is none."""
    bench.split[GAIN] = bench.split[TIE] = bench.split[LISTED] = 0
    if _is_wanted(nodes, sums, index, few_rows):
        search_histogram(cells, layout, first, end, nodes[index], sums[index], rules, bench)
        nodes[index].is_open = False
    length = LEFT_SUMS + sums.shape[1] + bench.split[LISTED]
    for place in range(length):
        splits[used + place] = bench.split[place]
    return used + length


@jit_no_alloc
def _adopt(
    nodes: Array,
    sums: Array,
    levels: Array,
    used: Array,
    rules: Rules,
    signs: Array,
    indices: Array,
    offers: Array,
    cursors: Array,
) -> None:
    """For each node, the best of the members' next offers."""
    for place in range(len(indices)):
        best = offers[cursors[0] :]
        for member in range(len(cursors)):
            offer = offers[cursors[member] :]
            cursors[member] += LEFT_SUMS + sums.shape[1] + offer[LISTED]
            if (offer[GAIN], offer[TIE]) > (best[GAIN], best[TIE]):
                best = offer
        if best[GAIN]:
            add_children(nodes, sums, levels, used, indices[place], best, signs, rules)
