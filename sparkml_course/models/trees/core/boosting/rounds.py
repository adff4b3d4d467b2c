"""This is the compiled arithmetic of a boosting round, apart from growing its trees.

Scores are rows x outputs, and a round grows one tree for each output. In order, a round calls:

1. `add_terms` on all the rows, for their gradients and hessians and the exact sums of those.
2. `fill_totals`, which turns the sums into the round's `totals`.
3. For each tree, `split_config` and `quantize`; and once it is grown, `store_tree`. A leaf's value
   is a Newton step with an L2 penalty. Under a loss with no useful hessian, `line_search` sets it.
4. `set_step_sizes`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.models.trees.core import criteria
from sparkml_course.models.trees.core.binned import BinnedBlock
from sparkml_course.models.trees.core.boosting import line_search, losses, schedule
from sparkml_course.models.trees.core.boosting.binned_trees import BinnedTrees
from sparkml_course.models.trees.core.boosting.losses import Loss
from sparkml_course.models.trees.core.criteria import HESSIAN, NEWTON_WEIGHT, SplitConfig
from sparkml_course.models.trees.core.growing_tree import next_in_preorder
from sparkml_course.models.trees.core.histograms import PACKING_HEADROOM
from sparkml_course.models.trees.core.targets import (
    COUNT,
    FIRST_SUM,
    Scales,
    largest_scale,
    row_draw,
)
from sparkml_course.numerics import exact
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.jit import jit_inline, jit_inner, jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array

# The exact sums are these four, and then three for each group of outputs.
WEIGHT, LOSS, HELD_OUT_WEIGHT, HELD_OUT_LOSS, FIRST_GROUP = range(5)
HESSIANS, GRADIENTS, _SQUARED_GRADIENTS, GROUP_SUMS = range(4)
# In a group's totals, the squares are replaced by two numbers: a split's expected gain under noise,
# with and without outliers.
_NOISE, _ROBUST_NOISE, _GROUP_TOTALS = 2, 3, 4
# These limits are in log-odds or log-counts, where a flat loss would send a Newton step too far.
_MAX_STEP, _MAX_SHRUNK_STEP = 10.0, 3.0
_MAX_EXACT_STEP = 5.0
_TILE_ROWS = 256

# For each output: its initial score, its L2 penalty and its labels' robust standard deviation.
OUTPUT = np.dtype([("base", "f8"), ("l2", "f8"), ("std", "f8")])


class RoundConfig(NamedTuple):
    """A round config holds all that is the same in every round of a fit."""

    loss: Loss
    outputs: Array  # of `OUTPUT` records
    # Outputs in a group share their scales. All classes form one group, but each output of a
    # regression may have units of its own.
    groups: int
    trained_classes: int  # the classes that have training rows, or 1 in regression
    rows: int  # the number of training rows
    weight_scale: float  # brings the weights near 1, so that their squares fit a double
    key: int  # from which all random draws follow
    rate: float  # the share of the rows that is drawn for each round
    min_draw: int  # a row is drawn for a round if its random draw reaches this
    schedule: schedule.Schedule
    # The rest limit a tree, in the user's units.
    max_depth: int
    min_rows: int
    max_count: int  # the most that one row of a sample counts towards `min_rows`
    min_weight_share: float
    min_gain: float
    subset: int

    def new_sums(self) -> Array:
        """Return the zeroed exact sums that `add_terms` adds to."""
        return exact.new_sums(FIRST_GROUP + GROUP_SUMS * self.groups)

    def new_totals(self) -> Array:
        """Return the array that `fill_totals` fills."""
        return np.zeros(FIRST_GROUP + _GROUP_TOTALS * self.groups)


class RowValues(NamedTuple):
    """Row values are what a round reads or writes for each row of a block, beside its features."""

    y: Array
    w: Array
    copies: Array  # how many training rows it stands for: none if it is held out
    key: Array
    scores: Array
    gradients: Array  # outputs x rows
    hessians: Array
    losses: Array

    @classmethod
    def of(cls, block: BinnedBlock, scores: Array, terms: Any = None) -> RowValues:
        """Return a block's values. `terms` are its gradients and hessians, if they are known."""
        gradients, hessians = np.empty((2, *scores.T.shape)) if terms is None else terms
        fixed = map(read_only, (block.w, block.training_copies(), block.key))
        return cls._make(
            [
                losses.label_matrix(block.y),
                *fixed,
                scores,
                gradients,
                hessians,
                np.empty(len(block)),
            ]
        )


@jit_no_alloc
def add_terms(config: RoundConfig, rows: RowValues, start: int, end: int, sums: Array) -> None:
    """Write the gradients and hessians of the rows from `start` up to `end`, and add to `sums`.

    If `sums` has no room for the groups, only the weights and the losses are added up.
    """
    gradients, hessians, size = rows.gradients, rows.hessians, len(config.outputs) // config.groups
    # The losses of a tile come first, since no load could pass the additions that depend on them.
    for tile in range(start, end, _TILE_ROWS):
        own = range(np.uint64(tile), np.uint64(min(tile + _TILE_ROWS, end)))
        for row in own:
            rows.losses[row] = losses.row_terms(
                config.loss, rows.y, rows.scores, row, gradients, hessians
            )
        for row in own:
            w, copies = rows.w[row], rows.copies[row]
            first = np.uint64(WEIGHT if copies else HELD_OUT_WEIGHT)
            weight = max(copies, 1) * w
            loss = weight * rows.losses[row]
            exact.add_value(sums[first], weight)
            exact.add_value(sums[first + np.uint64(LOSS)], loss)
        for group in range(config.groups if len(sums) > FIRST_GROUP else 0):
            first = np.uint64(FIRST_GROUP + GROUP_SUMS * group)
            for row in own:
                w, copies = rows.w[row], rows.copies[row]
                hessian = gradient = squares = 0.0
                for output in range(np.uint64(group * size), np.uint64(group * size + size)):
                    weighted = w * abs(gradients[output, row])
                    hessian, gradient = hessian + w * hessians[output, row], gradient + weighted
                    squares += weighted * (weighted * config.weight_scale)
                if copies:
                    exact.add_value(sums[first + np.uint64(HESSIANS)], copies * hessian)
                    exact.add_value(sums[first + np.uint64(GRADIENTS)], copies * gradient)
                    exact.add_value(sums[first + np.uint64(_SQUARED_GRADIENTS)], copies * squares)


@jit_no_alloc
def fill_totals(config: RoundConfig, sums: Array, totals: Array) -> None:
    """Turn the exact sums over all the rows into a round's `totals`."""
    for index in range(FIRST_GROUP):
        totals[index] = exact.value_of(sums[index])
    # The few rows of a rare class have the largest gradients, and are no outliers.
    rows = 0 if losses.is_classification(config.loss.kind) else config.rows
    for group in range(config.groups):
        first, own = FIRST_GROUP + GROUP_SUMS * group, totals[FIRST_GROUP + _GROUP_TOTALS * group :]
        for index in range(GROUP_SUMS):
            own[index] = exact.value_of(sums[first + index])
        squares, unit = own[_SQUARED_GRADIENTS], own[HESSIANS] * config.weight_scale
        robust = criteria.sum_without_outliers(sums[first + _SQUARED_GRADIENTS], squares, rows)
        unit = unit if unit else math.inf
        own[_NOISE], own[_ROBUST_NOISE] = squares / unit, robust / unit


@jit_inline
def _group_total(config: RoundConfig, totals: Array, output: int, index: int) -> float:
    return totals[FIRST_GROUP + _GROUP_TOTALS * (output % config.groups) + index]


@jit_inner
def _scales(config: RoundConfig, totals: Array, output: int) -> Scales:
    hessians = _group_total(config, totals, output, np.int64(HESSIANS)) * PACKING_HEADROOM
    gradients = _group_total(config, totals, output, np.int64(GRADIENTS))
    return Scales(largest_scale(hessians), largest_scale(gradients), largest_scale(totals[WEIGHT]))


@jit_inline
def _takes_exact_steps(config: RoundConfig, iteration: int) -> bool:
    """Tell whether this round replaces Newton steps, which could overshoot, by exact ones."""
    is_logarithmic = config.loss.kind <= losses.SOFTMAX or config.loss.kind == losses.POISSON
    return is_logarithmic and config.schedule.lengthens_first and not iteration


@jit_no_alloc
def tree_key(config: RoundConfig, iteration: int, output: int) -> int:
    """Return the random key of one output's tree in this round."""
    return draw(config.key, iteration * len(config.outputs) + output)


@jit_no_alloc
def split_config(config: RoundConfig, totals: Array, iteration: int, output: int) -> SplitConfig:
    """Return the split config of one output's tree in this round."""
    scales, max_step = _scales(config, totals, output), math.inf
    is_flat = losses.is_classification(config.loss.kind) or config.loss.kind == losses.POISSON
    if is_flat and not _takes_exact_steps(config, iteration):
        max_step = min(_MAX_STEP, _MAX_SHRUNK_STEP / config.schedule.step_size)
    to_histogram_units = -criteria.gain_exponent(scales)
    noise = _group_total(config, totals, output, np.int64(_ROBUST_NOISE))
    return SplitConfig(
        criterion=criteria.NEWTON,
        outputs=1,
        max_depth=config.max_depth,
        min_rows=config.min_rows,
        min_weight=math.floor(config.min_weight_share * totals[WEIGHT] * scales.last),
        min_gain=math.ldexp(config.min_gain, to_histogram_units) / scales.last,
        subset=config.subset,
        is_random=False,
        l2=config.outputs[output].l2 * scales.weight,
        max_step=max_step / (scales.weight / scales.sum),
        level_cost=criteria.NOISE_GAIN_PER_LEVEL * math.ldexp(noise, to_histogram_units),
        square_unit=0.0,
        max_noise=math.inf,
    )


@jit_no_alloc
def quantize(
    config: RoundConfig,
    totals: Array,
    iteration: int,
    output: int,
    rows: RowValues,
    start: int,
    end: int,
    quantized: Array,
) -> None:
    """Fill `quantized` with the count, hessian, negative gradient and weight of these rows.

    The hessian and the gradient are weighted, and a row that is not used gets zeros.
    """
    scales, key = _scales(config, totals, output), draw(config.key, ~iteration)
    gradients, hessians = rows.gradients[output], rows.hessians[output]
    for row in range(np.uint64(start), np.uint64(end)):
        count = np.int64(rows.copies[row])
        if config.min_draw:
            count *= row_draw(rows.key[row], key) >= config.min_draw
        weight, count = rows.w[row] * count, min(count, np.int64(config.max_count))
        quantized[row, COUNT] = count
        quantized[row, HESSIAN] = max(np.int64(weight * hessians[row] * scales.weight), count)
        quantized[row, FIRST_SUM] = np.int64(-weight * gradients[row] * scales.sum)
        quantized[row, NEWTON_WEIGHT] = max(np.int64(weight * scales.last), count)


@jit_inline
def _exact_step(config: RoundConfig, output: int, step: float) -> float:
    """Turn a first Newton step into the exact one, which follows as all rows share one score."""
    kind, odds, share = config.loss.kind, math.exp(config.outputs[output].base), 0.0
    if kind != losses.POISSON:
        share = odds if kind == losses.SOFTMAX else 1 / (1 + 1 / odds)
    floor = math.expm1(-_MAX_EXACT_STEP)
    exact_step = math.log1p(max(step * (1 - share), floor))
    return exact_step - (math.log1p(max(-step * share, floor)) if kind == losses.LOGISTIC else 0.0)


@jit_no_alloc
def store_tree(
    config: RoundConfig,
    totals: Array,
    iteration: int,
    nodes: Array,
    sums: Array,
    levels: Array,
    searched_values: Array,
    signs: Array,
    trees: BinnedTrees,
    tree: int,
) -> None:
    """Store a grown tree, with its nodes' values, as number `tree` of `trees`.

    `searched_values` has the leaves' values if they come from a line search.
    """
    output = tree % len(config.outputs)
    first = trees.starts[tree]
    first_level = trees.level_starts[tree]
    trees.starts[tree + 1] = first + len(nodes)
    trees.level_starts[tree + 1] = first_level + len(levels)
    scales = _scales(config, totals, output)
    is_searched = losses.needs_line_search(config.loss.kind)
    l2, exponent = config.outputs[output].l2 * scales.weight, criteria.gain_exponent(scales)
    if is_searched:
        line_search.make_monotone(nodes, sums, signs, searched_values)
    for index in range(len(nodes)):
        node, at = nodes[index], first + index
        step = sums[index, FIRST_SUM] / max(sums[index, HESSIAN] + l2, 1.0)
        value = min(max(step, node.low), node.high) * (scales.weight / scales.sum)
        if _takes_exact_steps(config, iteration):
            value = _exact_step(config, output, value)
        trees.nodes[at], trees.values[at] = node, searched_values[index] if is_searched else value
        trees.nodes[at].gain = math.ldexp(node.gain, exponent)
        trees.nodes[at].first_level += first_level
        trees.weights[at] = sums[index, NEWTON_WEIGHT] / scales.last
    for i in range(len(levels)):
        trees.levels[first_level + i] = levels[i]


@jit_no_alloc
def set_step_sizes(
    config: RoundConfig, totals: Array, iteration: int, trees: BinnedTrees, first_tree: int
) -> None:
    """Set the step sizes of a round's trees, which start at `first_tree`, by the schedule."""
    size, rows = len(config.outputs) // config.groups, config.rows * config.rate
    for group in range(config.groups):
        gain, splits, first = 0.0, 0, first_tree + group * size
        for tree in range(first, first + size):
            nodes = trees.nodes[trees.starts[tree] :]
            index = np.int64(0)
            while nodes[0].is_split:  # in preorder, since the boosters number the nodes differently
                if nodes[index].is_split:
                    gain, splits = gain + nodes[index].gain, splits + 1
                index = next_in_preorder(nodes, index)
                if not index:
                    break
        # An outlier must neither stall a short run nor hurry a long one.
        is_long = schedule.is_long(config.schedule)
        noise = _group_total(config, totals, group, _NOISE if is_long else _ROBUST_NOISE)
        ratio = schedule.signal_to_noise(gain, splits, noise, rows * config.trained_classes)
        step = schedule.step_size(config.schedule, iteration, ratio)
        # A softmax of only two trained classes takes the same Newton step once for each.
        is_twice = config.loss.kind == losses.SOFTMAX and config.trained_classes == 2
        for tree in range(first, first + size):
            trees.step_sizes[tree] = step / (
                1 + (is_twice and not _takes_exact_steps(config, iteration))
            )


@jit_no_alloc
def mean_losses(totals: Array) -> tuple[float, float]:
    """Return the training loss and the held-out loss, each of which is NaN without such rows."""
    return totals[LOSS] / totals[WEIGHT], totals[HELD_OUT_LOSS] / totals[HELD_OUT_WEIGHT]
