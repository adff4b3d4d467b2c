"""The level-wise grower grows trees on rows that are spread over shards.

Each pass builds the histograms of the open nodes of all the trees, up to `PASS_BYTES` of them, so a
tree takes about one pass for each depth. Of two children only the smaller is built from rows; the
other is their parent's histogram less that one.

Shards build the histograms. Usually they are merged on the driver, which searches them. In a
barrier stage, each worker instead receives and searches the histograms of its own range of
features, and the workers exchange their best splits.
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
from sparkml_course.models.trees.core.criteria import NEWTON, SplitConfig
from sparkml_course.models.trees.core.growing_tree import GrowingTree, TreeStructure, add_children
from sparkml_course.models.trees.core.histograms import new_cells, new_packed, sum_rows
from sparkml_course.models.trees.core.partitioner import RowPartitioner
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.splitting import (
    GAIN,
    LEFT_SUMS,
    LEVEL_COUNT,
    TIE,
    Workspace,
    is_better,
    search_histogram,
)
from sparkml_course.models.trees.core.targets import COUNT
from sparkml_course.numerics.jit import jit, jit_inline, jit_no_alloc
from sparkml_course.numerics.matrices import Array

PASS_BYTES = 32 << 20
MAX_HISTOGRAM_BYTES = 512 << 20

type PartitionerTask = Callable[[Iterable[RowPartitioner]], Any]
# Runs a task on each shard's partitioners and merges the results. The int is a result's size.
type Reduce = Callable[[PartitionerTask, int], Any]
type _Histograms = dict[int, dict[int, Array]]  # by tree and node


class _Request(NamedTuple):
    """A request asks for the histogram of one node."""

    tree_id: int
    node: int
    parent: Array | None = None  # the parent's histogram, if the sibling's is needed too


def histogram_bytes(bins: Bins, channels: int) -> int:
    """Return the size of one node's histogram, or raise an error if it is over the limit."""
    if (size := 8 * channels * (bins.cells + 1)) > MAX_HISTOGRAM_BYTES:
        raise InputError(
            f"One node's histogram would take {size >> 20:,} MB, and the limit is "
            f"{MAX_HISTOGRAM_BYTES >> 20} MB. Use fewer features, levels, classes or maxBins."
        )
    return size


class LevelwiseGrower:
    """A level-wise grower grows several trees at once, in place.

    Nodes of at most `subtree_rows` rows are left open, for the depth-first grower to finish.
    """

    def __init__(
        self,
        reduce: Reduce,
        communicator: Communicator,
        bins: Bins,
        trees: Sequence[GrowingTree],
        settings: TreeSettings,
        subtree_rows: int = 0,
    ) -> None:
        self._reduce, self._communicator = reduce, communicator
        self._bins, self._trees = bins, trees
        self._max_splits, self._subtree_rows = settings.max_leaves - 1, subtree_rows
        self._layout, self._channels = bins.layout, trees[0].sums.shape[1]
        self._work = Workspace.of(bins, self._channels)
        self._bytes = histogram_bytes(bins, self._channels)
        self._max_cached = settings.memory_bytes * communicator.size // self._bytes
        self._cache: dict[tuple[int, int], Array] = {}  # histograms, by tree and node
        self._has_levels = bool(self._layout.is_category.any())
        shares = np.arange(communicator.size + 1) * bins.cells // communicator.size
        self._ranges = np.searchsorted(self._layout.starts, shares).tolist()  # workers' features

    def grow(self) -> None:
        """Split nodes until none is left to search."""
        requests = [_Request(tree_id, 0) for tree_id in range(len(self._trees))]
        batch = max(1, PASS_BYTES // self._bytes)
        while requests:
            tree_ids = sorted({request.tree_id for request in requests})
            while requests:
                self._apply(*self._search(requests[:batch]))
                del requests[:batch]
            requests = [request for tree_id in tree_ids for request in self._next_requests(tree_id)]
            self._cache.clear()

    def _next_requests(self, tree_id: int) -> Iterator[_Request]:
        """Take a tree's best new splits, and yield the histograms that their children need."""
        nodes, sums = self._trees[tree_id].structure().nodes, self._trees[tree_id].sums
        opened = _select_splits(nodes, sums, self._max_splits, self._subtree_rows)
        for node, smaller, larger, wants_smaller, wants_larger in opened.tolist():
            parent = self._cache.get((tree_id, node)) if wants_larger else None
            if wants_smaller or parent is not None:
                yield _Request(tree_id, smaller, parent)
            if wants_larger and parent is None:
                yield _Request(tree_id, larger)

    def _search(self, requests: list[_Request]) -> tuple[_Histograms, Array]:
        """Build these histograms in one pass, and return them with this worker's best splits."""
        used, searched = 0, defaultdict[int, dict[int, Array]](dict)
        splits = np.empty(2 * len(requests) * len(self._work.split), np.int64)
        first, end = self._ranges[self._communicator.rank : self._communicator.rank + 2]
        shared = self._layout, first, end, self._work, self._subtree_rows, splits
        built = self._reduce_histograms(requests)
        for (tree_id, node, parent), cells in zip(requests, built, strict=True):
            siblings, tree = {node: cells}, self._trees[tree_id]
            if parent is not None:
                parent -= cells
                siblings[node + 1 if node % 2 else node - 1] = parent
            searched[tree_id] |= siblings
            for index, hist in siblings.items():
                used = _search_node(hist, tree.nodes, tree.sums, index, tree.config, *shared, used)
        return searched, splits[:used]

    def _apply(self, searched: _Histograms, splits: Array) -> None:
        """Give each searched node the best split of any worker, and cache its histogram."""
        candidates, signs = self._communicator.allgather(splits), self._layout.signs
        cursors, all_splits = np.cumsum([0, *map(len, candidates[:-1])]), np.concatenate(candidates)
        for tree_id, histograms in searched.items():
            tree = self._trees[tree_id]
            tree.reserve(2 * len(histograms), len(all_splits) * self._has_levels)
            arrays = tree.nodes, tree.sums, tree.levels, tree.used, tree.config
            _apply_best_splits(*arrays, signs, np.array(list(histograms)), all_splits, cursors)
            for index, hist in histograms.items():
                if len(self._cache) < self._max_cached // 2:  # the parents' are still cached
                    self._cache[tree_id, index] = hist

    def _reduce_histograms(self, requests: list[_Request]) -> Array:
        """Return the requested histograms over all the rows, for this worker's features alone."""
        communicator, requested = self._communicator, {}
        for tree_id, group in groupby(requests, lambda request: request.tree_id):
            nodes = np.array([request.node for request in group])
            requested[tree_id] = self._trees[tree_id].structure(), nodes
        may_pack = self._trees[0].config.criterion == NEWTON
        shape = len(requests), self._bins.cells + 1, self._channels
        task = partial(_build_histograms, requested, shape, may_pack)
        histograms = self._reduce(task, len(requests) * self._bytes)
        if not requests[0].node:
            totals = communicator.allreduce(histograms[:, -1])
            for request, total in zip(requests, totals, strict=True):
                self._trees[request.tree_id].set_root(total)
        ends = self._layout.starts[self._ranges]
        parts = [histograms[:, start:end] for start, end in pairwise(ends)]
        merged = parts[communicator.rank]
        for received in communicator.alltoall(parts):
            merged += received.reshape(merged.shape)
        return merged


def _build_histograms(
    requested: Mapping[int, tuple[TreeStructure, Array]],
    shape: tuple[int, ...],
    may_pack: bool,
    partitioners: Iterable[RowPartitioner],
) -> Array:
    """Return one shard's histograms, requests x cells x channels.

    A root's histogram has the sums of all its rows in one extra cell.
    """
    histograms, packed = new_cells(*shape), new_packed()
    for partitioner in partitioners:
        start = 0
        for tree_id, (structure, nodes) in requested.items():
            cells = histograms[start : start + len(nodes)]
            partitioner.add_histograms(tree_id, structure, nodes, cells, packed, may_pack)
            if not nodes[0]:
                histograms[start, -1] += sum_rows(partitioner.quantized(tree_id), shape[-1])
            start += len(nodes)
    return histograms


@jit_inline
def _needs_search(nodes: Array, sums: Array, index: int, subtree_rows: int) -> bool:
    return nodes[index].is_open and sums[index, COUNT] > subtree_rows


@jit
def _select_splits(nodes: Array, sums: Array, max_splits: int, subtree_rows: int) -> Array:
    """Take the splits that best-first growth would, as far as is known, and list the new ones.

    Splits that are found later can only displace these, so the final tree is exactly the best-first
    one. A row of the result holds a node, its smaller and its larger child, and whether each child
    needs a search.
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
                opened[count, 3 + side] = _needs_search(nodes, sums, child, subtree_rows)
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
    config: SplitConfig,
    layout: Layout,
    first: int,
    end: int,
    work: Workspace,
    subtree_rows: int,
    splits: Array,
    used: int,
) -> int:
    """Append this worker's best split to `splits[:used]`, and return the new length.

    A split with a gain of zero means that there is none.
    """
    work.split[GAIN] = work.split[TIE] = work.split[LEVEL_COUNT] = 0
    if _needs_search(nodes, sums, index, subtree_rows):
        node, no_marks = nodes[index], splits[:0]
        search_histogram(cells, no_marks, layout, first, end, node, sums[index], config, work)
        nodes[index].is_open = False
    length = LEFT_SUMS + sums.shape[1] + work.split[LEVEL_COUNT]
    for i in range(length):
        splits[used + i] = work.split[i]
    return used + length


@jit_no_alloc
def _apply_best_splits(
    nodes: Array,
    sums: Array,
    levels: Array,
    used: Array,
    config: SplitConfig,
    signs: Array,
    indices: Array,
    candidates: Array,
    cursors: Array,
) -> None:
    """Give each node the best of the workers' splits. `cursors` points at each worker's next."""
    for i in range(len(indices)):
        best = candidates[cursors[0] :]
        for worker in range(len(cursors)):
            candidate = candidates[cursors[worker] :]
            cursors[worker] += LEFT_SUMS + sums.shape[1] + candidate[LEVEL_COUNT]
            if is_better(candidate, best):
                best = candidate
        if best[GAIN]:
            add_children(nodes, sums, levels, used, indices[i], best, signs, config)
