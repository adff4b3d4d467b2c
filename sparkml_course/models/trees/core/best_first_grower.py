"""The best-first grower grows a boosted tree, in compiled code, on rows that are all in memory.

Its threads work as the ranks of a barrier stage do, and give the tree that the level-wise grower
would. Each keeps its own copy of the tree. For every split, a thread partitions its own range of the
rows, and then builds and searches the children's histograms for its own range of the features.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.binned import BinnedBlock, BinnedMatrix
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.criteria import SplitConfig
from sparkml_course.models.trees.core.growing_tree import NODE, add_children, may_split
from sparkml_course.models.trees.core.histograms import (
    add_marked,
    add_row,
    add_rows,
    clear_marked,
    new_cells,
    new_packed,
    subtract_cell,
)
from sparkml_course.models.trees.core.level_wise_grower import histogram_bytes
from sparkml_course.models.trees.core.partitioner import partition_rows
from sparkml_course.models.trees.core.settings import UNLIMITED, TreeSettings
from sparkml_course.models.trees.core.splitting import (
    GAIN,
    LEFT_SUMS,
    LEVEL_COUNT,
    Workspace,
    is_better,
    search_histogram,
)
from sparkml_course.numerics.heap import pop_smallest, push
from sparkml_course.numerics.jit import fill_zeros, jit_in_caller, jit_inline, read_only
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.threads import new_barrier, synchronize

_CHANNELS = 4
# A node whose rows add to fewer cells than this share of all marks them, and keeps no histogram.
_MAX_MARKED_SHARE = 0.5
_ROWS_PER_CELL = 16  # a cell of the histogram costs a tree about as much time as this many entries
_MARKED = 0  # the slot of the histogram that all such nodes share, which is all zero between them
_INDEX_BITS = 32


class Shared(NamedTuple):
    """This is what all the threads of a grower read."""

    matrix: BinnedMatrix
    layout: Layout
    quantized: Array
    order: Array  # the row indices; within each thread's range, they are grouped by node
    buffer: Array
    spans: Array  # threads x nodes x 2: where a node's rows start and end in `order`
    splits: Array  # threads x 2: each thread's best split of each of two siblings
    barrier: Array
    max_splits: int
    max_marked_rows: int
    may_pack: bool


class Histograms(NamedTuple):
    """These are one thread's histograms, which hold only the features from `first` up to `end`."""

    first: int
    end: int
    matrix: BinnedMatrix  # a copy of those features
    layout: Layout
    slots: Array  # slots x cells x channels
    owners: Array  # the node whose histogram is in each slot, or -1
    marks: Array
    packed: Array
    work: Workspace


class Tree(NamedTuple):
    """This is one thread's copy of the tree, as in `GrowingTree`, with the splits yet to take."""

    nodes: Array
    sums: Array
    levels: Array
    used: Array
    heap_keys: Array
    heap_items: Array
    goes_left: Array


def max_leaves(settings: TreeSettings, rows: int) -> int:
    """Return the most leaves that a tree can have on this many rows."""
    return max(1, min(settings.max_leaves, 1 << min(settings.max_depth, 40), rows))


def new_shared(block: BinnedBlock, bins: Bins, settings: TreeSettings, threads: int) -> Shared:
    """Allocate what the threads share. Each one's root has its range of the rows."""
    rows, split_size = len(block), LEFT_SUMS + _CHANNELS + bins.max_bins
    # Splits are found for up to twice as many nodes as take them.
    spans = np.empty((threads, 4 * max_leaves(settings, rows) + 2, 2), np.int64)
    spans[:, 0] = list(pairwise(rows * rank // threads for rank in range(threads + 1)))
    return Shared(
        *(block.matrix(), bins.layout, new_cells(rows, _CHANNELS), *np.empty((2, rows), np.uint32)),
        *(spans, np.zeros((threads, 2, split_size), np.int64), new_barrier(threads)),
        settings.max_leaves - 1,
        int(_MAX_MARKED_SHARE * bins.cells / max(bins.entries_per_row, 1)),
        block.has_equal_weights,
    )


def feature_ranges(block: BinnedBlock, bins: Bins, threads: int) -> list[int]:
    """Return each thread's first feature and then the number of all, so that the work is even."""
    layout = bins.layout
    if threads == 1:
        return [0, bins.features]
    below = np.append(0, np.cumsum(np.bincount(block.cells, minlength=bins.cells)))
    dense_entries = np.minimum(np.arange(bins.features + 1), layout.dense) * len(block)
    work = dense_entries + below[layout.starts] + _ROWS_PER_CELL * layout.starts
    middles = (work[:-1] + work[1:]) / 2
    return np.searchsorted(middles, np.arange(threads + 1) * work[-1] / threads).tolist()


def new_histograms(
    block: BinnedBlock, bins: Bins, settings: TreeSettings, first: int, end: int
) -> Histograms:
    """Allocate one thread's histograms, with as many slots as the settings' memory allows."""
    layout = bins.layout
    starts = layout.starts[first : end + 1] - layout.starts[first]
    dense = max(0, min(end, layout.dense) - first)
    own = layout._replace(starts=read_only(starts), dense=dense)
    count = settings.memory_bytes // histogram_bytes(bins, _CHANNELS)
    count = max(3, min(count, max_leaves(settings, len(block)) + 2, 256))
    return Histograms(
        *(first, end, block.with_features(layout, first, end).matrix(), own),
        *(new_cells(count, int(starts[-1]), _CHANNELS), np.empty(count, np.int64)),
        *(np.zeros(starts[-1] // 64 + 1, np.int64), new_packed(), Workspace.of(bins, _CHANNELS)),
    )


def new_tree(shared: Shared, levels: int) -> Tree:
    """Allocate one thread's tree, with room for this many levels."""
    nodes, max_bins = shared.spans.shape[1], shared.splits.shape[2]
    return Tree(
        *(np.zeros(nodes, NODE), np.empty((nodes, _CHANNELS), np.int64)),
        *(np.empty(levels, np.int32), np.zeros(2, np.int64)),
        *(np.empty(nodes), np.empty(nodes, np.int64), np.zeros(max_bins, bool)),
    )


@jit_in_caller
def grow(
    shared: Shared, rank: int, histograms: Histograms, tree: Tree, key: int, config: SplitConfig
) -> bool:
    """Grow the tree of `shared.quantized`. Return False if it needs more room for its levels.

    Every thread calls this, once it has quantised its own rows.
    """
    nodes, spans, pending, taken = tree.nodes, shared.spans[rank], 0, 0
    _start_tree(shared, rank, tree, key, config)
    for slot in range(len(histograms.owners)):
        histograms.owners[slot] = -1
    parent, first, count = np.int64(-1), np.int64(0), np.int64(1)  # the nodes to search
    while True:
        if nodes[first].is_open or nodes[first + count - 1].is_open:
            synchronize(shared.barrier)
            _search_siblings(shared, rank, histograms, tree, parent, first, count, config)
            synchronize(shared.barrier)
            for index in range(first, first + count):
                split = shared.splits[0, index - first]
                for other in range(1, len(shared.splits)):
                    if is_better(shared.splits[other, index - first], split):
                        split = shared.splits[other, index - first]
                if not split[GAIN]:
                    _release(histograms.owners, index)
                    continue
                if tree.used[1] + split[LEVEL_COUNT] > len(tree.levels):
                    return False
                signs = shared.layout.signs
                add_children(nodes, tree.sums, tree.levels, tree.used, index, split, signs, config)
                # With no limit on leaves every split is taken, and the latest is still in the cache.
                is_limited = shared.max_splits < UNLIMITED - 1
                priority = -nodes[index].gain if is_limited else -np.float64(index)
                item = nodes[index].key >> _INDEX_BITS << _INDEX_BITS | index  # keys break ties
                push(tree.heap_keys, tree.heap_items, pending, priority, item)
                pending += 1
        else:
            _release(histograms.owners, parent)
        if not pending:
            return True
        pop_smallest(tree.heap_keys, tree.heap_items, pending, np.int64(1), np.bool_(False))
        pending, taken = pending - 1, taken + 1
        parent, count = tree.heap_items[pending] & ((1 << _INDEX_BITS) - 1), np.int64(2)
        node, start, end = nodes[parent], spans[parent, 0], spans[parent, 1]
        node.is_split, first = True, np.int64(node.left)
        rows, buffer = shared.order[start:end], shared.buffer[start:end]
        middle = start + partition_rows(
            shared.matrix, shared.layout, node, tree.levels, rows, buffer, tree.goes_left
        )
        spans[first, 0], spans[first, 1] = start, middle
        spans[first + 1, 0], spans[first + 1, 1] = middle, end
        if taken == shared.max_splits:
            return True


@jit_in_caller
def _start_tree(shared: Shared, rank: int, tree: Tree, key: int, config: SplitConfig) -> None:
    """Make the tree a root that holds all the rows."""
    own_total = shared.splits[rank, :, :_CHANNELS]
    for channel in range(_CHANNELS):
        tree.sums[0, channel] = 0
    for row in range(shared.spans[rank, 0, 0], shared.spans[rank, 0, 1]):
        shared.order[np.uint64(row)] = row
        add_row(tree.sums, 0, shared.quantized, np.uint64(row))
    for channel in range(_CHANNELS):
        own_total[0, channel], tree.sums[0, channel] = tree.sums[0, channel], 0
    synchronize(shared.barrier)
    for other in range(len(shared.splits)):
        for channel in range(_CHANNELS):
            tree.sums[0, channel] += shared.splits[other, 0, channel]
    root, tree.used[0], tree.used[1] = tree.nodes[0], 1, 0
    root.key, root.low, root.high = key, -config.max_step, config.max_step
    root.is_open, root.is_split, root.left = may_split(tree.sums[0], np.int64(0), config), False, 0


@jit_inline
def _slot_of(owners: Array, index: int) -> int:
    """Return the first slot of this node, or for -1 the first free one; `_MARKED` if there is none."""
    for slot in range(1, len(owners)):
        if owners[slot] == index:
            return slot
    return _MARKED


@jit_inline
def _release(owners: Array, index: int) -> None:
    owners[_slot_of(owners, index)] = -1


@jit_inline
def _count_rows(spans: Array, index: int) -> int:
    count = 0
    for rank in range(len(spans)):
        count += spans[rank, index, 1] - spans[rank, index, 0]
    return count


@jit_in_caller
def _search_siblings(
    shared: Shared,
    rank: int,
    histograms: Histograms,
    tree: Tree,
    parent: int,
    first: int,
    count: int,
    config: SplitConfig,
) -> None:
    """Write this thread's best splits of the `count` nodes from `first` on to `shared.splits`.

    If the parent's histogram was kept, the larger child's is found by subtracting the smaller's.
    """
    slots, owners, marks, spans = (
        histograms.slots,
        histograms.owners,
        histograms.marks,
        shared.spans,
    )
    last = first + count - 1
    larger = last if _count_rows(spans, last) > _count_rows(spans, first) else first
    parent_slot = _slot_of(owners, parent) if parent >= 0 else _MARKED
    subtracts = parent_slot != _MARKED and tree.nodes[larger].is_open
    subtracts &= _count_rows(spans, larger) > shared.max_marked_rows
    owners[parent_slot] = larger if subtracts else -1
    for turn in range(count):
        index = larger if turn == count - 1 else first + last - larger
        node, best, slot = tree.nodes[index], shared.splits[rank, index - first], parent_slot
        best[GAIN] = 0
        if not (node.is_open or subtracts):
            continue
        if not (subtracts and index == larger):
            is_marked = _count_rows(spans, index) <= shared.max_marked_rows
            # When no slot is free, marking serves for a node of any size.
            slot = _MARKED if is_marked else _slot_of(owners, np.int64(-1))
            owners[slot] = index
            _build(
                shared,
                histograms.matrix,
                histograms.layout,
                slots[slot],
                marks,
                histograms.packed,
                index,
                slot == _MARKED,
            )
        cells, minuend = (
            slots[slot],
            slots[parent_slot][: slots.shape[1] * (subtracts and index != larger)],
        )
        if node.is_open:
            work, own_marks = histograms.work, marks[: len(marks) * (slot == _MARKED)]
            search_histogram(
                cells,
                own_marks,
                shared.layout,
                histograms.first,
                histograms.end,
                node,
                tree.sums[index],
                config,
                work,
            )
            for i in range(LEFT_SUMS + _CHANNELS + work.split[LEVEL_COUNT]):
                best[i] = work.split[i]
        if slot == _MARKED:
            clear_marked(cells, marks, minuend)
        else:
            for cell in range(len(minuend)):
                subtract_cell(minuend, cells, cell)


@jit_in_caller
def _build(
    shared: Shared,
    matrix: BinnedMatrix,
    layout: Layout,
    cells: Array,
    marks: Array,
    packed: Array,
    index: int,
    is_marked: bool,
) -> None:
    """Build a node's histogram from its rows in every thread's range."""
    if not is_marked:
        fill_zeros(cells)
    for rank in range(len(shared.spans)):
        rows = shared.order[shared.spans[rank, index, 0] : shared.spans[rank, index, 1]]
        if is_marked:
            add_marked(cells, marks, matrix, layout, shared.quantized, rows)
        else:
            add_rows(cells, packed, shared.may_pack, matrix, layout, shared.quantized, rows)
