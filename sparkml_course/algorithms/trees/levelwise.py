"""Grow trees over all the shards, many nodes in each round.

Of two children only the smaller is counted; the other is their parent less it. In a team, each
member adds up and searches the histograms of its own range of features.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.algorithms.trees.bins import Bins
from sparkml_course.algorithms.trees.criteria import NEWTON
from sparkml_course.algorithms.trees.histograms import new_cells, new_packed, sum_rows
from sparkml_course.algorithms.trees.routing import Workpiece
from sparkml_course.algorithms.trees.sapling import Paths, Sapling
from sparkml_course.algorithms.trees.settings import TreeSettings
from sparkml_course.algorithms.trees.splitting import (
    GAIN,
    LEFT_SUMS,
    LISTED,
    TIE,
    Bench,
    search_histogram,
)
from sparkml_course.algorithms.trees.targets import COUNT
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.team import Team

ROUND_BYTES = 32 << 20
MOST_HISTOGRAM_BYTES = 512 << 20

# Runs a task on the workpieces of every shard; takes the size of its result, too.
Reduce = Callable[[Callable[[Iterable[Workpiece]], Any], int], Any]


class _Request(NamedTuple):
    tree: int
    node: int
    parent: Array | None = None  # its histogram, if the sibling's is wanted too


def histogram_bytes(bins: Bins, lanes: int) -> int:
    if (size := 8 * lanes * (bins.cells + 1)) > MOST_HISTOGRAM_BYTES:
        raise InputError(
            f"One node's histogram would take {size >> 20:,} MB, and the limit is "
            f"{MOST_HISTOGRAM_BYTES >> 20} MB. Use fewer features, levels, classes or maxBins."
        )
    return size


class LevelwiseGrower:
    """Nodes of `few_rows` or fewer are left open."""

    def __init__(
        self,
        reduce: Reduce,
        team: Team,
        bins: Bins,
        saplings: Sequence[Sapling],
        settings: TreeSettings,
        few_rows: int = 0,
    ) -> None:
        self._reduce, self._team, self._bins, self._saplings = reduce, team, bins, saplings
        self._most_splits, self._few_rows = settings.most_leaves - 1, few_rows
        self._layout, self._lanes = bins.layout, saplings[0].sums.shape[1]
        self._bench, self._bytes = Bench.of(bins, self._lanes), histogram_bytes(bins, self._lanes)
        self._most_kept = settings.memory_bytes * team.size // self._bytes
        self._kept: dict[tuple[int, int], Array] = {}
        shares = np.arange(team.size + 1) * bins.cells // team.size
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

    def _is_wanted(self, sapling: Sapling, node: int) -> bool:
        return bool(sapling.nodes["is_open"][node] and sapling.sums[node, COUNT] > self._few_rows)

    def _next_requests(self, tree: int) -> Iterator[_Request]:
        """Takes the splits that best-first growth would, as far as is known, and looks below them.

        What turns up there can only displace splits, so the end is exactly the best-first tree.
        """
        sapling = self._saplings[tree]
        nodes = sapling.paths().nodes
        lefts, gains, keys = (nodes[name].tolist() for name in ("left", "gain", "key"))
        heap = [(0.0, 0, 0)] if lefts[0] else []
        taken: list[int] = []
        while heap and len(taken) < self._most_splits:
            taken.append(heapq.heappop(heap)[-1])
            for child in (lefts[taken[-1]], lefts[taken[-1]] + 1):
                if lefts[child]:
                    heapq.heappush(heap, (-gains[child], keys[child], child))
        were_split = nodes["is_split"].tolist()
        nodes["is_split"] = False
        nodes["is_split"][taken] = True
        for node in (node for node in taken[: self._most_splits - 1] if not were_split[node]):
            left, parent = lefts[node], self._kept.get((tree, node))
            is_larger = sapling.sums[left, COUNT] > sapling.sums[left + 1, COUNT]
            smaller, larger = (left + 1, left) if is_larger else (left, left + 1)
            wanted = [child for child in (smaller, larger) if self._is_wanted(sapling, child)]
            if parent is not None and larger in wanted:
                yield _Request(tree, smaller, parent)
            else:
                yield from (_Request(tree, child) for child in wanted)

    def _search(self, requests: list[_Request]) -> None:
        team, searched, splits = self._team, [], []
        for (tree, node, parent), cells in zip(requests, self._count(requests), strict=True):
            family = [(node, cells)]
            if parent is not None:
                parent -= cells
                family.append((node + 1 if node % 2 else node - 1, parent))
            sapling, (first, end) = self._saplings[tree], self._ranges[team.rank : team.rank + 2]
            for index, own in family:
                if self._is_wanted(sapling, index):
                    where = sapling.nodes, index, sapling.sums[index], sapling.rules
                    search_histogram(own, self._layout, first, end, *where, self._bench)
                    splits.append(self._cut_off(self._bench.split).copy())
                    searched.append((tree, index, own))
        offers = team.gather(np.concatenate([np.empty(0, np.int64), *splits]))
        for tree, index, own in searched:
            splits = [self._cut_off(offer) for offer in offers]
            offers = [offer[len(split) :] for offer, split in zip(offers, splits, strict=True)]
            best = max(splits, key=lambda split: (split[GAIN], split[TIE]))
            self._saplings[tree].nodes["is_open"][index] = False
            if best[GAIN]:
                self._saplings[tree].add(index, best.copy(), self._layout)
                if len(self._kept) < self._most_kept // 2:  # the last level's are still held
                    self._kept[tree, index] = own

    def _cut_off(self, splits: Array) -> Array:
        return splits[: LEFT_SUMS + self._lanes + splits[LISTED]]

    def _count(self, requests: list[_Request]) -> Array:
        """The requested histograms, over all the rows but this member's features alone."""
        team, by_tree = self._team, groupby(requests, lambda request: request.tree)
        wanted = {
            tree: (self._saplings[tree].paths(), np.array([request.node for request in group]))
            for tree, group in by_tree
        }
        may_pack = self._saplings[0].rules.criterion == NEWTON
        shape = len(requests), self._bins.cells + 1, self._lanes
        task = partial(_add_up, wanted, shape, may_pack)
        histograms = self._reduce(task, len(requests) * self._bytes)
        if not requests[0].node:
            for request, total in zip(requests, team.total(histograms[:, -1]), strict=True):
                self._saplings[request.tree].plant(total)
        ends = self._layout.starts[self._ranges]
        parts = [histograms[:, start:end] for start, end in pairwise(ends)]
        own = parts[team.rank]
        for theirs in team.trade(parts):
            own += theirs.reshape(own.shape)
        return own


def _add_up(
    wanted: Mapping[int, tuple[Paths, Array]],
    shape: tuple[int, ...],
    may_pack: bool,
    pieces: Iterable[Workpiece],
) -> Array:
    """A root's histogram has its total in one more cell."""
    histograms, packed = new_cells(*shape), new_packed() if may_pack else None
    for piece in pieces:
        start = 0
        for tree, (paths, nodes) in wanted.items():
            piece.add_histograms(tree, paths, nodes, histograms[start : start + len(nodes)], packed)
            if not nodes[0]:
                histograms[start, -1] += sum_rows(piece.payload(tree), shape[-1])
            start += len(nodes)
    return histograms
