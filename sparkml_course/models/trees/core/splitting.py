"""This module chooses a node's split, by searching its histogram for the largest gain.

Every grower calls `search_feature`, most of them through `search_histogram`. A numeric
feature's bins are tried in order, with the missing values on either side. A categorical feature's
levels are first sorted by their mean. `criteria` computes the gains. No row is read.
"""

from typing import Any, NamedTuple

import numpy as np

from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.criteria import (
    NEWTON,
    VARIANCE,
    SplitConfig,
    best_impurity_prefix,
    best_newton_prefix,
    exceeds_rounding,
    noise_gain,
    weight_channel,
)
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, WEIGHT
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.heap import pop_smallest
from sparkml_course.numerics.jit import jit_in_caller, jit_inline, jit_inner, lowest_bit
from sparkml_course.numerics.matrices import Array

# A split is an array of integers: these fields, the left side's sums, and the levels that go left.
# GAIN holds a double's bits, which sort as the double does. Among equal gains the larger TIE wins.
# CUT is the last bin that goes left.
GAIN, TIE, FEATURE, CUT, MISSING_LEFT, LEVEL_COUNT, LEFT_SUMS = range(7)

_MAX_ORDERINGS = 8  # how many classes or outputs a category's levels are sorted by, in turn
_MIN_LEVEL_ROWS = 10  # in boosting; rarer levels go with the missing values
_LEVEL_SMOOTHING_ROWS = 10.0


class Workspace(NamedTuple):
    """A workspace holds the buffers of a split search, since the search allocates nothing."""

    split: Array  # the best split so far
    bins: Array  # the occupied bins of the current feature
    bin_keys: Array  # by which a category's bins are sorted
    features: Array  # those that the node has not tried yet
    feature_keys: Array  # which give their random order
    left: Array  # each channel's sum on the left side
    means: Array  # each channel's mean in the node

    @classmethod
    def of(cls, bins: Bins, channels: int) -> Workspace:
        """Allocate a workspace for histograms of these bins."""
        max_bins, features = bins.max_bins, bins.features
        return cls(
            np.zeros(LEFT_SUMS + channels + max_bins, np.int64),
            *(np.zeros(max_bins, np.int32), np.zeros(max_bins)),
            *(np.zeros(features, np.int32), np.zeros(features)),
            *(np.zeros(channels, np.int64), np.zeros(channels)),
        )


@jit_inline
def start_search(total: Array, work: Workspace) -> None:
    """Clear the workspace's best split, and compute the node's means from its sums."""
    work.split[GAIN] = work.split[TIE] = work.split[LEVEL_COUNT] = 0
    for channel in range(FIRST_SUM, len(total)):
        work.means[channel] = total[channel] / total[WEIGHT]


@jit_inline
def is_better(split: Array, other: Array) -> bool:
    """Tell whether one split of a node beats another."""
    return (split[GAIN], split[TIE]) > (other[GAIN], other[TIE])


@jit_inline
def _feature_key(node: Any, rank: int) -> int:
    """Return the random key that the feature of this rank has at this node."""
    return draw(node.key, 2 + rank)


@jit_inner
def draw_features(
    work: Workspace,
    layout: Layout,
    node: Any,
    config: SplitConfig,
    remaining: int,
    to_try: int,
    is_first: bool,
) -> int:
    """Draw the next `to_try` features in the node's random order, and return how many are left.

    The drawn ones move to the end of `work.features[:remaining]`.
    """
    if not config.subset or to_try >= remaining:
        return 0
    if is_first:
        for i in range(remaining):
            work.feature_keys[i] = _feature_key(node, layout.ranks[work.features[i]])
    pop_smallest(work.feature_keys, work.features, remaining, to_try, is_first)
    return remaining - to_try


@jit_inline
def fill_zero_bin(cells: Array, zero: int, total: Array, bins: Array, occupied: int) -> int:
    """Compute a sparse feature's bin of zero as the node's total less the other bins.

    `bins[:occupied]` lists those others. The bin of zero is inserted if it has rows, and the new
    length of the list is returned.
    """
    for channel in range(len(total)):
        rest = total[channel]
        for i in range(occupied):
            rest -= cells[np.uint64(bins[i]), channel]
        cells[zero, channel] = rest
    if not cells[zero, COUNT]:
        return occupied
    i = occupied
    while i and bins[i - 1] > zero:
        bins[i], i = bins[i - 1], i - 1
    bins[i] = zero
    return occupied + 1


@jit_inline
def _list_bits(word: int, first: int, bins: Array, occupied: int) -> int:
    """Append `first` plus the index of each set bit to `bins[:occupied]`; return the new length."""
    while word:
        bins[np.uint64(occupied)] = first + lowest_bit(word)
        occupied, word = occupied + 1, word & (word - 1)
    return occupied


@jit_inline
def list_occupied(cells: Array, bins: Array) -> int:
    """List in `bins` the cells that hold a row, and return their number."""
    occupied: Any = np.int64(0)
    for first in range(0, len(cells), 64):
        word = 0
        for bit in range(min(64, len(cells) - first)):
            word |= int(cells[np.uint64(first + bit), COUNT] > 0) << bit
        occupied = _list_bits(word, first, bins, occupied)
    return occupied


@jit_inline
def list_marked(marks: Array, first: int, end: int, bins: Array, unmarks: bool) -> int:
    """List in `bins` the marked cells from `first` up to `end`, and return their number."""
    occupied = 0
    for i in range(first >> 6, (end + 63) >> 6):
        word = marks[np.uint64(i)] & (-1 << max(first - 64 * i, 0))
        if end - 64 * i < 64:
            word &= (1 << (end - 64 * i)) - 1
        if unmarks:
            marks[np.uint64(i)] ^= word
        occupied = _list_bits(word, 64 * i - first, bins, occupied)
    return occupied


@jit_in_caller
def search_histogram(
    cells: Array,
    marks: Array,
    layout: Layout,
    first: int,
    end: int,
    node: Any,
    total: Array,
    config: SplitConfig,
    work: Workspace,
) -> None:
    """Put the node's best split among the features from `first` up to `end` in `work.split`.

    `cells` holds the histogram of those features alone, cells x channels. `marks` is either
    empty, or has a bit for each occupied cell.
    """
    remaining, base = len(layout.ranks), layout.starts[first]
    start_search(total, work)
    for feature in range(remaining):
        work.features[feature] = feature
    to_try, is_first = config.subset or remaining, True
    while to_try > 0 and remaining:
        left_over = draw_features(work, layout, node, config, remaining, to_try, is_first)
        for i in range(left_over, remaining):
            feature, occupied = work.features[i] + 0, 0
            if first <= feature < end:
                start, stop = layout.starts[feature] - base, layout.starts[feature + 1] - base
                histogram = cells[start:stop]
                zero = -1 if feature < layout.dense else layout.zero[feature]
                if zero >= 0:
                    histogram[zero, COUNT] = 0  # it may be left from the parent
                if len(marks):
                    occupied = list_marked(marks, start, stop, work.bins, False)
                else:
                    occupied = list_occupied(histogram, work.bins)
                if zero >= 0 and occupied:
                    occupied = fill_zero_bin(histogram, zero, total, work.bins, occupied)
                if occupied > 1:
                    search_feature(histogram, occupied, layout, feature, node, total, config, work)
            # A constant feature does not count as tried, except in gradient boosting, where a
            # worker cannot tell whether another worker's feature is constant.
            to_try -= occupied > 1 or config.criterion == NEWTON
        remaining, is_first = left_over, False


@jit_inner
def search_feature(
    cells: Array,
    occupied: int,
    layout: Layout,
    feature: int,
    node: Any,
    total: Array,
    config: SplitConfig,
    work: Workspace,
) -> None:
    """Put one feature's best split in `work.split`, if it beats the one that is there.

    `work.bins[:occupied]` lists the feature's occupied bins, and is rearranged.
    """
    key = draw(_feature_key(node, layout.ranks[feature]), 0)
    # Among random features a fixed preference would bias the importances.
    tie = key if config.subset or config.is_random else -layout.ranks[feature]
    if layout.is_category[feature]:
        _search_levels(cells, occupied, feature, tie, node, total, config, work)
        return
    bins, split, missing = work.bins, work.split, len(cells) - 1
    present, sign = occupied - (bins[occupied - 1] == missing), np.int64(layout.signs[feature])
    min_len, max_len, cut = 1, occupied - 1, -1
    if config.is_random and present > 1:
        cut = bins[0] + key % (bins[present - 1] - bins[0])
        while bins[min_len] <= cut:
            min_len += 1
        max_len = min_len
    for missing_left in range(1 + (1 < present < occupied)):
        if missing_left:
            for i in range(present, 0, -1):
                bins[i] = bins[i - 1]
            bins[0], min_len, max_len = missing, min_len + 1, min(max_len + 1, present)
        length = _try_prefixes(
            cells, min_len, max_len, feature, tie, sign, 0.0, node, total, config, work
        )
        if length:
            last, following = bins[length - 1], bins[length]
            # The middle of the empty bins, rounded towards the nearer tail, where bins are wider.
            middle = (last + following - (last + following <= missing)) // 2
            split[CUT] = cut if cut >= 0 else middle
            if following == missing:
                split[CUT] = missing - 1
            channel = weight_channel(config)
            left_is_heavier = 2 * split[LEFT_SUMS + channel] > total[channel]
            split[MISSING_LEFT] = left_is_heavier if present == occupied else missing_left
            split[LEVEL_COUNT] = 0


@jit_inner
def _try_prefixes(
    cells: Array,
    min_len: int,
    max_len: int,
    feature: int,
    tie: int,
    sign: int,
    cost: float,
    node: Any,
    total: Array,
    config: SplitConfig,
    work: Workspace,
) -> int:
    """Store the best prefix of `work.bins` as the split if it is the best so far.

    Return its length if it was stored, and zero otherwise. `cost` is subtracted from its gain.
    """
    bins, split, left = work.bins[:max_len], work.split, work.left
    if config.criterion == NEWTON:
        to_beat = np.int64(split[GAIN]).view(np.float64) + cost
        gain, length = best_newton_prefix(cells, bins, min_len, total, node, sign, to_beat, config)
    else:
        gain, length = best_impurity_prefix(cells, bins, min_len, total, left, work.means, config)
    gain -= cost
    bits = np.float64(gain).view(np.int64)
    if not length or gain <= 0 or gain < config.min_gain * total[weight_channel(config)]:
        return 0
    if bits < split[GAIN] or (bits == split[GAIN] and tie <= split[TIE]):
        return 0
    for channel in range(len(left)):
        left_sum = 0
        for i in range(length):
            left_sum += cells[np.uint64(bins[i]), channel]
        left[channel] = left_sum
    if config.criterion != NEWTON and not exceeds_rounding(left, total, work.means, config):
        return 0
    split[GAIN], split[TIE], split[FEATURE] = bits, tie, feature
    for channel in range(len(left)):
        split[LEFT_SUMS + channel] = left[channel]
    return length


@jit_inner
def _search_levels(
    cells: Array,
    occupied: int,
    feature: int,
    tie: int,
    node: Any,
    total: Array,
    config: SplitConfig,
    work: Workspace,
) -> None:
    """Search a categorical feature, with its levels in the order of their means, from either end.

    The split lists the levels that go left. All others go right, and so do missing values.
    """
    bins, keys, count = work.bins, work.bin_keys, 0
    is_boosted = config.criterion == NEWTON
    min_rows = min(config.min_rows, _MIN_LEVEL_ROWS) if is_boosted else 1
    for i in range(occupied):
        if bins[i] != len(cells) - 1 and cells[bins[i], COUNT] >= min_rows:
            bins[count], bins[i] = bins[i], bins[count]
            count += 1
    smoothing = is_boosted * _LEVEL_SMOOTHING_ROWS * total[WEIGHT] / total[COUNT]
    cost = config.level_cost * max(0, count - 2) * noise_gain(total, work.means, config)
    is_binary = config.criterion < VARIANCE and config.outputs == 2
    orderings = 1 if is_binary or config.is_random else _MAX_ORDERINGS
    for offset in range(config.outputs if count else 0):
        channel = FIRST_SUM + (offset + node.key % config.outputs) % config.outputs
        if not orderings or (config.criterion < VARIANCE and not total[channel]):
            continue
        orderings -= 1
        for i in range(count):
            level_sum, weight = cells[bins[i], channel], cells[bins[i], WEIGHT]
            keys[i] = (level_sum - work.means[channel] * weight) / (weight + smoothing)
            if config.is_random:
                keys[i] = draw(tie, 1 + bins[i])
        pop_smallest(keys, bins, count, count, count > 0)
        min_len, max_len = 1, min(count, occupied - 1)
        if config.is_random:
            min_len = max_len = 1 + draw(tie, 0) % max_len
        for is_reversed in range(1 + (count < occupied and not config.is_random)):
            for i in range(is_reversed * count // 2):
                bins[i], bins[count - 1 - i] = bins[count - 1 - i], bins[i]
            sign = np.int64(0)
            length = _try_prefixes(
                cells, min_len, max_len, feature, tie, sign, cost, node, total, config, work
            )
            if length:
                _store_levels(bins[:count], length, count == occupied, total, config, work.split)


@jit_inline
def _store_levels(
    bins: Array, length: int, may_swap: bool, total: Array, config: SplitConfig, split: Array
) -> None:
    """Write the levels that go left into `split`.

    If `may_swap`, as when no value is missing, the heavier side becomes the right one, because
    unseen levels go right.
    """
    left_levels, weight = bins[:length], weight_channel(config)
    if may_swap and 2 * split[LEFT_SUMS + weight] > total[weight]:
        left_levels = bins[length:]
        for channel in range(len(total)):
            split[LEFT_SUMS + channel] = total[channel] - split[LEFT_SUMS + channel]
    split[CUT], split[MISSING_LEFT], split[LEVEL_COUNT] = -1, 0, len(left_levels)
    for i in range(len(left_levels)):
        split[LEFT_SUMS + len(total) + i] = left_levels[i]
