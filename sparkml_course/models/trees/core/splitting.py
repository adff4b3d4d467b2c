"""Find a node's best split in its histogram."""

from typing import Any, NamedTuple

import numpy as np

from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.models.trees.core.criteria import (
    NEWTON,
    VARIANCE,
    Rules,
    best_impurity_prefix,
    best_newton_prefix,
    is_beyond_rounding,
    noise,
    weight_lane,
)
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, WEIGHT
from sparkml_course.numerics.hashing import draw
from sparkml_course.numerics.heap import pop_smallest
from sparkml_course.numerics.jit import jit_inline, jit_inner, lowest_bit
from sparkml_course.numerics.matrices import Array

# A split is an array of integers: these, the left side's sums, and the levels that go left. The
# gain is a double's bits, which sort as it does, and of equal gains the larger tie wins.
GAIN, TIE, FEATURE, CUT, MISSING_LEFT, LISTED, LEFT_SUMS = range(7)

_MAX_ORDERINGS = 8  # of a category's levels, each by another class or output
_MIN_LEVEL_ROWS = 10  # in boosting; rarer levels go with the missing values
_LEVEL_SMOOTHING_ROWS = 10.0


class Bench(NamedTuple):
    """Room to work in, since the kernels allocate nothing."""

    split: Array
    bins: Array  # the occupied bins of the feature at hand
    bin_keys: Array
    features: Array
    feature_keys: Array
    left: Array
    means: Array

    @classmethod
    def of(cls, bins: Bins, lanes: int) -> Bench:
        most, features = bins.max_bins, bins.features
        return cls(
            np.zeros(LEFT_SUMS + lanes + most, np.int64),
            *(np.zeros(most, np.int32), np.zeros(most)),
            *(np.zeros(features, np.int32), np.zeros(features)),
            *(np.zeros(lanes, np.int64), np.zeros(lanes)),
        )


@jit_inline
def start_search(total: Array, bench: Bench) -> None:
    bench.split[GAIN] = bench.split[TIE] = bench.split[LISTED] = 0
    for lane in range(FIRST_SUM, len(total)):
        bench.means[lane] = total[lane] / total[WEIGHT]


@jit_inline
def _luck(node: Any, rank: int) -> int:
    return draw(node.key, 2 + rank)


@jit_inner
def next_features(
    bench: Bench, layout: Layout, node: Any, rules: Rules, waiting: int, wanted: int, is_first: bool
) -> int:
    """Move the next of the `waiting` features in the node's random order to their end.

    Returns how many still wait.
    """
    if not rules.subset or wanted >= waiting:
        return 0
    if is_first:
        for place in range(waiting):
            bench.feature_keys[place] = _luck(node, layout.ranks[bench.features[place]])
    pop_smallest(bench.feature_keys, bench.features, waiting, wanted, is_first)
    return waiting - wanted


@jit_inline
def fill_zero_bin(cells: Array, zero: int, total: Array, bins: Array, filled: int) -> int:
    """Add it to `bins[:filled]`, the other occupied bins, if it has rows. Returns their number."""
    for lane in range(len(total)):
        rest = total[lane]
        for place in range(filled):
            rest -= cells[np.uint64(bins[place]), lane]
        cells[zero, lane] = rest
    if not cells[zero, COUNT]:
        return filled
    place = filled
    while place and bins[place - 1] > zero:
        bins[place], place = bins[place - 1], place - 1
    bins[place] = zero
    return filled + 1


@jit_inline
def list_bits(word: int, first: int, bins: Array, filled: int) -> int:
    while word:
        bins[np.uint64(filled)] = first + lowest_bit(word)
        filled, word = filled + 1, word & (word - 1)
    return filled


@jit_inline
def list_occupied(cells: Array, bins: Array) -> int:
    filled: Any = np.int64(0)
    for first in range(0, len(cells), 64):
        word = 0
        for bit in range(min(64, len(cells) - first)):
            word |= int(cells[np.uint64(first + bit), COUNT] > 0) << bit
        filled = list_bits(word, first, bins, filled)
    return filled


@jit_inline
def search_histogram(
    cells: Array,
    layout: Layout,
    first: int,
    end: int,
    node: Any,
    total: Array,
    rules: Rules,
    bench: Bench,
) -> None:
    """`cells` are those of the features from `first` up to `end`."""
    waiting, base = len(layout.ranks), layout.starts[first]
    start_search(total, bench)
    for feature in range(waiting):
        bench.features[feature] = feature
    wanted, is_first = rules.subset or waiting, True
    while wanted > 0 and waiting:
        rest = next_features(bench, layout, node, rules, waiting, wanted, is_first)
        for place in range(rest, waiting):
            feature, filled = bench.features[place] + 0, 0
            if first <= feature < end:
                own = cells[layout.starts[feature] - base : layout.starts[feature + 1] - base]
                zero = -1 if feature < layout.dense else layout.zero[feature]
                if zero >= 0:
                    own[zero, COUNT] = 0  # it may have come down from the parent's
                filled = list_occupied(own, bench.bins)
                if zero >= 0 and filled:
                    filled = fill_zero_bin(own, zero, total, bench.bins, filled)
                if filled > 1:
                    try_feature(own, filled, layout, feature, node, total, rules, bench)
            # A constant feature uses up no turn, except in boosting: a member of a team cannot
            # tell whether another's is constant.
            wanted -= filled > 1 or rules.criterion == NEWTON
        waiting, is_first = rest, False


@jit_inner
def try_feature(
    cells: Array,
    filled: int,
    layout: Layout,
    feature: int,
    node: Any,
    total: Array,
    rules: Rules,
    bench: Bench,
) -> None:
    """Put its best split in `bench.split`, if that is better. `bench.bins` is rearranged."""
    luck = draw(_luck(node, layout.ranks[feature]), 0)
    # Among random features a fixed preference would bias the importances.
    tie = luck if rules.subset or rules.is_random else -layout.ranks[feature]
    if layout.is_category[feature]:
        _try_levels(cells, filled, feature, tie, node, total, rules, bench)
        return
    bins, split, missing = bench.bins, bench.split, len(cells) - 1
    present, sign = filled - (bins[filled - 1] == missing), np.int64(layout.signs[feature])
    shortest, longest, cut = 1, filled - 1, -1
    if rules.is_random and present > 1:
        cut = bins[0] + luck % (bins[present - 1] - bins[0])
        while bins[shortest] <= cut:
            shortest += 1
        longest = shortest
    for missing_left in range(1 + (1 < present < filled)):
        if missing_left:
            for place in range(present, 0, -1):
                bins[place] = bins[place - 1]
            bins[0], shortest, longest = missing, shortest + 1, min(longest + 1, present)
        length = _offer(
            cells, shortest, longest, feature, tie, sign, 0.0, node, total, rules, bench
        )
        if length:
            last, following = bins[length - 1], bins[length]
            # The middle of the empty bins, rounded towards the nearer tail, where bins are wider.
            middle = (last + following - (last + following <= missing)) // 2
            split[CUT] = cut if cut >= 0 else middle
            if following == missing:
                split[CUT] = missing - 1
            lane = weight_lane(rules)
            is_heavier = 2 * split[LEFT_SUMS + lane] > total[lane]
            split[MISSING_LEFT] = is_heavier if present == filled else missing_left
            split[LISTED] = 0


@jit_inner
def _offer(
    cells: Array,
    shortest: int,
    longest: int,
    feature: int,
    tie: int,
    sign: int,
    cost: float,
    node: Any,
    total: Array,
    rules: Rules,
    bench: Bench,
) -> int:
    """The length of the best prefix of `bench.bins` if it is the best split so far, else zero."""
    bins, split, left = bench.bins[:longest], bench.split, bench.left
    if rules.criterion == NEWTON:
        gain, length = best_newton_prefix(cells, bins, shortest, total, node, sign, rules)
    else:
        gain, length = best_impurity_prefix(cells, bins, shortest, total, left, bench.means, rules)
    gain -= cost
    bits = np.float64(gain).view(np.int64)
    if not length or gain <= 0 or gain < rules.min_gain * total[weight_lane(rules)]:
        return 0
    if bits < split[GAIN] or (bits == split[GAIN] and tie <= split[TIE]):
        return 0
    for lane in range(len(left)):
        held = 0
        for place in range(length):
            held += cells[np.uint64(bins[place]), lane]
        left[lane] = held
    if rules.criterion != NEWTON and not is_beyond_rounding(left, total, bench.means, rules):
        return 0
    split[GAIN], split[TIE], split[FEATURE] = bits, tie, feature
    for lane in range(len(left)):
        split[LEFT_SUMS + lane] = left[lane]
    return length


@jit_inner
def _try_levels(
    cells: Array,
    filled: int,
    feature: int,
    tie: int,
    node: Any,
    total: Array,
    rules: Rules,
    bench: Bench,
) -> None:
    """Levels in the order of their means, from either end. What is not listed goes right."""
    bins, keys, count = bench.bins, bench.bin_keys, 0
    is_boosted = rules.criterion == NEWTON
    least = min(rules.min_rows, _MIN_LEVEL_ROWS) if is_boosted else 1
    for place in range(filled):
        if bins[place] != len(cells) - 1 and cells[bins[place], COUNT] >= least:
            bins[count], bins[place] = bins[place], bins[count]
            count += 1
    smoothing = is_boosted * _LEVEL_SMOOTHING_ROWS * total[WEIGHT] / total[COUNT]
    cost = rules.level_cost * max(0, count - 2) * noise(total, bench.means, rules)
    is_binary = rules.criterion < VARIANCE and rules.outputs == 2
    orderings = 1 if is_binary or rules.is_random else _MAX_ORDERINGS
    for turn in range(rules.outputs if count else 0):
        lane = FIRST_SUM + (turn + node.key % rules.outputs) % rules.outputs
        if not orderings or (rules.criterion < VARIANCE and not total[lane]):
            continue
        orderings -= 1
        for place in range(count):
            held, weight = cells[bins[place], lane], cells[bins[place], WEIGHT]
            keys[place] = (held - bench.means[lane] * weight) / (weight + smoothing)
            if rules.is_random:
                keys[place] = draw(tie, 1 + bins[place])
        pop_smallest(keys, bins, count, count, count > 0)
        shortest, longest = 1, min(count, filled - 1)
        if rules.is_random:
            shortest = longest = 1 + draw(tie, 0) % longest
        for is_reversed in range(1 + (count < filled and not rules.is_random)):
            for place in range(is_reversed * count // 2):
                bins[place], bins[count - 1 - place] = bins[count - 1 - place], bins[place]
            sign = np.int64(0)
            length = _offer(
                cells, shortest, longest, feature, tie, sign, cost, node, total, rules, bench
            )
            if length:
                _list_levels(bins[:count], length, count == filled, total, rules, bench.split)


@jit_inline
def _list_levels(
    bins: Array, length: int, may_swap: bool, total: Array, rules: Rules, split: Array
) -> None:
    """Where no row is missing, the heavier side is the right one, which new levels will take."""
    listed, lane = bins[:length], weight_lane(rules)
    if may_swap and 2 * split[LEFT_SUMS + lane] > total[lane]:
        listed = bins[length:]
        for each in range(len(total)):
            split[LEFT_SUMS + each] = total[each] - split[LEFT_SUMS + each]
    split[CUT], split[MISSING_LEFT], split[LISTED] = -1, 0, len(listed)
    for place in range(len(listed)):
        split[LEFT_SUMS + len(total) + place] = listed[place]
