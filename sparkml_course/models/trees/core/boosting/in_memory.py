"""The in-memory booster runs many rounds in one compiled call, on all the cores it may use.

Its rows are one block: a sample, or all the rows of a small data set. Each thread computes the
gradients and updates the scores of its own range of rows, and they grow each tree together with the
best-first grower. Python regains control a few times a second, to show progress and to stop early.
"""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkml_course.data.rows.base import Monitor
from sparkml_course.models.trees.core import best_first_grower as grower
from sparkml_course.models.trees.core.binned import BinnedBlock
from sparkml_course.models.trees.core.binning import Bins
from sparkml_course.models.trees.core.boosting import line_search, losses, rounds
from sparkml_course.models.trees.core.boosting.binned_trees import BinnedTrees
from sparkml_course.models.trees.core.boosting.distributed import GradientBooster, Run
from sparkml_course.models.trees.core.boosting.rounds import RoundConfig, RowValues
from sparkml_course.models.trees.core.growing_tree import is_leaf
from sparkml_course.models.trees.core.loss_history import LossHistory, check_finite
from sparkml_course.models.trees.core.partitioner import mark_leaves
from sparkml_course.numerics.jit import fill_zeros, jit_in_caller, jit_no_alloc
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.threads import run_threads, synchronize, usable_cores

# Work is counted in additions to a histogram at the root.
_ROW_WORK = 10  # what a row costs a tree beside its features
_WORK_PER_THREAD = 1 << 17  # in one tree; less does not repay the threads' waiting for each other
_WORK_PER_CALL = 1 << 27
_NODES_PER_CALL = 1 << 20
_FIRST_LEVELS = 1 << 12  # the room for a tree's levels, which is doubled whenever it is too small


class _Buffers(NamedTuple):
    """These are the arrays that a round passes from one thread to another."""

    sums: Array  # each thread's exact sums, which are merged into the first thread's
    totals: Array
    leaves: Array  # outputs x rows: the node that each row reaches in each of the round's trees
    searched_values: Array
    buckets: Array  # threads x 2: the buffers of a line search


def tree_work(bins: Bins, rows: int) -> float:
    """Estimate the work of one tree on this many rows."""
    return rows * (bins.entries_per_row + _ROW_WORK)


def row_bytes(booster: GradientBooster) -> float:
    """Return the memory that a row takes, with the threads' copies of its features."""
    return 2 * booster.bins.row_bytes + 36 * booster.outputs + 40


def boost_in_memory(
    block: BinnedBlock, booster: GradientBooster, history: LossHistory, monitor: Monitor
) -> Run:
    """Run rounds on the block until `history` is done."""
    bins = booster.bins
    settings = booster.settings
    config = booster.config
    outputs = booster.outputs
    work = tree_work(bins, len(block))
    threads = max(1, min(int(work // _WORK_PER_THREAD), bins.features))
    threads = min(threads, usable_cores()) if threads > 1 else 1
    shared = grower.new_shared(block, bins, settings, threads)
    ranges = grower.feature_ranges(block, bins, threads)
    histograms = [grower.new_histograms(block, bins, settings, *own) for own in pairwise(ranges)]
    rows, nodes = RowValues.of(block, booster.initial_scores(block)), shared.spans.shape[1]
    buffers = _Buffers(
        *(np.zeros((threads, *config.new_sums().shape), np.int64), config.new_totals()),
        *(np.empty((outputs, len(block)), np.int32), np.zeros(nodes)),
        np.zeros((threads, 2, line_search.BUCKETS), np.int64),
    )
    levels = _FIRST_LEVELS * bool(bins.layout.is_category.any())
    parts: list[BinnedTrees] = []

    def run(growing: list[grower.Tree], trees: BinnedTrees, loss_table: Array, rank: int) -> int:
        own = rank, histograms[rank], growing[rank]
        is_first = not parts
        return _run_rounds(
            config, rows, buffers, shared, *own, history.rounds, is_first, trees, loss_table
        )

    while not parts or not history.is_done:
        most = min(
            _WORK_PER_CALL / (work + nodes * bins.cells), _NODES_PER_CALL / (nodes + levels / 16)
        )
        wanted = min(history.certain_rounds, max(1, int(most / outputs)))
        trees = BinnedTrees.empty(wanted * outputs, nodes, levels)
        loss_table = np.empty((wanted + 1, 2))
        growing = [grower.new_tree(shared, levels) for _ in range(threads)]
        done = run_threads(partial(run, growing, trees, loss_table), threads)
        check_finite(buffers.totals)
        history = history.extended(loss_table[bool(history.training) : done + 1].tolist())
        parts.append(trees.head(done * outputs))
        levels *= 1 + (done < wanted)
        monitor.on_step(history.rounds, settings.trees, history.training[-1])
    return Run(parts, history, buffers.sums[0])


@jit_no_alloc
def _run_rounds(
    config: RoundConfig,
    rows: RowValues,
    buffers: _Buffers,
    shared: grower.Shared,
    rank: int,
    histograms: grower.Histograms,
    tree: grower.Tree,
    first_round: int,
    is_first: bool,
    trees: BinnedTrees,
    loss_table: Array,
) -> int:
    """Fill `trees` with rounds, and `loss_table` with the mean losses before and after each.

    Return the number of rounds. That is fewer if the loss overflows, or if a tree has no room for
    its levels. Unless `is_first`, the gradients and totals are those that the last call left.
    """
    outputs, totals, spans = len(config.outputs), buffers.totals, shared.spans[rank]
    start, end = spans[0, 0], spans[0, 1]
    for done in range(len(loss_table)):
        if done or is_first:
            _update_totals(config, rows, buffers, shared.barrier, rank, start, end)
        loss_table[done, 0], loss_table[done, 1] = rounds.mean_losses(totals)
        for index in range(len(totals)):
            if done == len(loss_table) - 1 or not math.isfinite(totals[index]):
                return done
        iteration, first_tree = first_round + done, done * outputs
        for output in range(outputs):
            rounds.quantize(config, totals, iteration, output, rows, start, end, shared.quantized)
            key = rounds.tree_key(config, iteration, output)
            split_config = rounds.split_config(config, totals, iteration, output)
            if not grower.grow(shared, rank, histograms, tree, key, split_config):
                return done
            nodes, levels = tree.nodes[: tree.used[0]], tree.levels[: tree.used[1]]
            mark_leaves(nodes, spans, shared.order, buffers.leaves[output])
            synchronize(shared.barrier)
            if losses.needs_line_search(config.loss.kind):
                _search_leaves(config, rows, buffers, shared, rank, nodes, output)
            if not rank:
                grown = nodes, tree.sums, levels, buffers.searched_values, shared.layout.signs
                rounds.store_tree(config, totals, iteration, *grown, trees, first_tree + output)
        if not rank:
            rounds.set_step_sizes(config, totals, iteration, trees, first_tree)
        synchronize(shared.barrier)
        for output in range(outputs):
            step_size, leaves = trees.step_sizes[first_tree + output], buffers.leaves[output]
            values = trees.values[trees.starts[first_tree + output] :]
            for row in range(np.uint64(start), np.uint64(end)):
                rows.scores[row, output] += step_size * values[np.uint64(leaves[row])]
    return 0


@jit_in_caller
def _update_totals(
    config: RoundConfig,
    rows: RowValues,
    buffers: _Buffers,
    barrier: Array,
    rank: int,
    start: int,
    end: int,
) -> None:
    """Compute this thread's gradients, and wait until the totals over all the rows are known."""
    sums = buffers.sums
    fill_zeros(sums[rank])
    rounds.add_terms(config, rows, start, end, sums[rank])
    synchronize(barrier)
    if not rank:
        for other in range(1, len(sums)):
            for index in range(sums.shape[1]):
                for counter in range(sums.shape[2]):
                    sums[0, index, counter] += sums[other, index, counter]
        rounds.fill_totals(config, sums[0], buffers.totals)
    synchronize(barrier)


@jit_in_caller
def _search_leaves(
    config: RoundConfig,
    rows: RowValues,
    buffers: _Buffers,
    shared: grower.Shared,
    rank: int,
    nodes: Array,
    output: int,
) -> None:
    """Set the leaves' values by a line search. The threads take the leaves in turn."""
    std, spans, buckets, turn = config.outputs[output].std, shared.spans, buffers.buckets[rank], 0
    for index in range(len(nodes)):
        turn += is_leaf(nodes, index)
        if is_leaf(nodes, index) and turn % len(spans) == rank:
            for other in range(len(spans)):
                own = shared.order[spans[other, index, 0] : spans[other, index, 1]]
                line_search.add_residuals(
                    rows.y, rows.scores, output, std, shared.quantized, own, buckets[0]
                )
            value = line_search.best_value(config.loss, std, buckets[0], buckets[1])
            buffers.searched_values[index] = value
    synchronize(shared.barrier)
