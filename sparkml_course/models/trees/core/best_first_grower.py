"""The best-first grower grows a boosted tree, in compiled code, on rows that are all in memory.

Its threads work as the ranks of a barrier stage do, and give the tree that the level-wise grower
would. Each keeps its own copy of the tree. For every split, a thread partitions its own range of
the rows, and then builds and searches the children's histograms for its own range of the features.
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
_COUNTED_CELLS = 1 << 18  # enough sparse entries to tell how they are spread over the features
_MARKED = 0  # the slot of the histogram that all such nodes share, which is all zero between them
_MAX_SLOTS = 256  # which are searched one by one
_INDEX_BITS = 32  # of an item in the heap; the rest are those of the node's key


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
        matrix=block.matrix(),
        layout=bins.layout,
        quantized=new_cells(rows, _CHANNELS),
        order=np.empty(rows, np.uint32),
        buffer=np.empty(rows, np.uint32),
        spans=spans,
        splits=np.zeros((threads, 2, split_size), np.int64),
        barrier=new_barrier(threads),
        max_splits=settings.max_leaves - 1,
        max_marked_rows=int(_MAX_MARKED_SHARE * bins.cells / max(bins.entries_per_row, 1)),
        may_pack=block.has_equal_weights,
    )


def feature_ranges(block: BinnedBlock, bins: Bins, threads: int) -> list[int]:
    """Return each thread's first feature and then the number of all, so that the work is even."""
    layout = bins.layout
    if threads == 1:
        return [0, bins.features]
    step = len(block.cells) // _COUNTED_CELLS | 1
    below = step * np.append(0, np.cumsum(np.bincount(block.cells[::step], minlength=bins.cells)))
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
    count = max(3, min(count, max_leaves(settings, len(block)) + 2, _MAX_SLOTS))
    return Histograms(
        first=first,
        end=end,
        matrix=block.with_features(layout, first, end).matrix(),
        layout=own,
        slots=new_cells(count, int(starts[-1]), _CHANNELS),
        owners=np.empty(count, np.int64),
        marks=np.zeros(starts[-1] // 64 + 1, np.int64),
        packed=new_packed(),
        work=Workspace.of(bins, _CHANNELS),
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
    # The nodes to search are the root, and later the two children of each split that is taken.
    parent, first, count = np.int64(-1), np.int64(0), np.int64(1)
    while True:
        if nodes[first].is_open or nodes[first + count - 1].is_open:
            synchronize(shared.barrier)
            _search_siblings(shared, rank, histograms, tree, parent, first, count, config)
            synchronize(shared.barrier)
            for index in range(first, first + count):
                split = shared.splits[_best_rank(shared.splits, index - first), index - first]
                if not split[GAIN]:
                    _release(histograms.owners, index)
                    continue
                if tree.used[1] + split[LEVEL_COUNT] > len(tree.levels):
                    return False
                signs = shared.layout.signs
                add_children(nodes, tree.sums, tree.levels, tree.used, index, split, signs, config)
                _queue(tree, pending, index, shared.max_splits)
                pending += 1
        else:
            _release(histograms.owners, parent)
        if not pending:
            return True
        pop_smallest(tree.heap_keys, tree.heap_items, pending, np.int64(1), np.bool_(False))
        pending, taken = pending - 1, taken + 1
        parent = tree.heap_items[pending] & ((1 << _INDEX_BITS) - 1)
        node, start, end = nodes[parent], spans[parent, 0], spans[parent, 1]
        node.is_split, first, count = True, np.int64(node.left), np.int64(2)
        rows, buffer = shared.order[start:end], shared.buffer[start:end]
        middle = start + partition_rows(
            shared.matrix, shared.layout, node, tree.levels, rows, buffer, tree.goes_left
        )
        spans[first, 0], spans[first, 1] = start, middle
        spans[first + 1, 0], spans[first + 1, 1] = middle, end
        if taken == shared.max_splits:
            return True


@jit_inline
def _best_rank(splits: Array, side: int) -> int:
    """Return the thread that found the best split of one of two siblings."""
    best = 0
    for rank in range(1, len(splits)):
        if is_better(splits[rank, side], splits[best, side]):
            best = rank
    return best


@jit_in_caller
def _queue(tree: Tree, pending: int, index: int, max_splits: int) -> None:
    """Queue a node's split by its gain. As in the level-wise grower, the node's key breaks ties."""
    node = tree.nodes[index]
    # With no limit every split is taken, so the latest goes first, while it is in the cache.
    priority = -node.gain if max_splits < UNLIMITED - 1 else -np.float64(index)
    item = node.key >> _INDEX_BITS << _INDEX_BITS | index
    push(tree.heap_keys, tree.heap_items, pending, priority, item)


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
    """Return this node's slot, or for -1 a free one. `_MARKED` means that there is none."""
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
    slots = histograms.slots
    owners = histograms.owners
    spans = shared.spans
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
            slot = _build(shared, histograms, index)
        cells, work = slots[slot], histograms.work
        if node.is_open:
            marks = histograms.marks[: len(histograms.marks) if slot == _MARKED else 0]
            start, end, total = histograms.first, histograms.end, tree.sums[index]
            search_histogram(cells, marks, shared.layout, start, end, node, total, config, work)
            for i in range(LEFT_SUMS + _CHANNELS + work.split[LEVEL_COUNT]):
                best[i] = work.split[i]
        parent_cells = slots[parent_slot, : len(cells) if subtracts and index != larger else 0]
        if slot == _MARKED:
            clear_marked(cells, histograms.marks, parent_cells)
        else:
            for cell in range(len(parent_cells)):
                subtract_cell(parent_cells, cells, cell)


@jit_in_caller
def _build(shared: Shared, histograms: Histograms, index: int) -> int:
    """Build a node's histogram from its rows in every thread's range, and return its slot."""
    spans, matrix, layout = shared.spans, histograms.matrix, histograms.layout
    is_small = _count_rows(spans, index) <= shared.max_marked_rows
    # When no slot is free, marking serves for a node of any size.
    slot = _MARKED if is_small else _slot_of(histograms.owners, np.int64(-1))
    cells, histograms.owners[slot] = histograms.slots[slot], index
    if slot != _MARKED:
        fill_zeros(cells)
    for rank in range(len(spans)):
        rows = shared.order[spans[rank, index, 0] : spans[rank, index, 1]]
        quantized = shared.quantized
        if slot == _MARKED:
            add_marked(cells, histograms.marks, matrix, layout, quantized, rows)
        else:
            add_rows(cells, histograms.packed, shared.may_pack, matrix, layout, quantized, rows)
    return slot
