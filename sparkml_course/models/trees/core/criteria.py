"""What a split gains. Bins come in some order, and a split sends a prefix of them left.

All is in the integer units of the histogram.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, WEIGHT, Scales
from sparkml_course.numerics import exact
from sparkml_course.numerics.jit import jit_inline, jit_inner
from sparkml_course.numerics.matrices import Array

CRITERIA = ("gini", "entropy", "chiSquared", "variance", "newton")
GINI, ENTROPY, CHI_SQUARED, VARIANCE, NEWTON = range(5)
# Newton's payload has the curvature where others have the weight, which then comes last.
CURVATURE, NEWTON_WEIGHT = WEIGHT, 3
# Parting many normal means by their signs explains this share of their variance.
LUCK_PER_LEVEL = 2 / math.pi


class Rules(NamedTuple):
    criterion: int
    outputs: int
    max_depth: int
    min_rows: int
    min_weight: int
    min_gain: float  # per weight
    subset: int  # features that a node tries; zero for all
    is_random: bool
    l2: float = 0.0
    longest_step: float = math.inf
    # A category's split loses this for each level, times `noise` unless the criterion is Newton's.
    level_cost: float = 0.0
    square_unit: float = 0.0  # from the lane of squares to units of gain
    max_noise: float = math.inf  # so that an outlier in a node cannot forbid its category splits

    @classmethod
    def of(
        cls, settings: TreeSettings, outputs: int, width: int, weight: float, scales: Scales
    ) -> Rules:
        """`weight` is that of all the rows, and `settings.min_rows` must be decided."""
        criterion, subset = CRITERIA.index(settings.impurity), settings.subset_size(width)
        weight_scale = scales.last if criterion == NEWTON else scales.weight
        return cls(
            criterion,
            outputs,
            settings.max_depth,
            settings.min_rows or 1,
            math.floor(settings.min_weight_share * weight * weight_scale),
            float(real_gain(settings.min_gain, scales, -1) / weight_scale),
            subset if subset < width else 0,
            settings.is_random,
            square_unit=float(real_gain(1 / scales.last, scales, -1)),
        )


def sum_without_outliers(squares: Array, whole: float, rows: int) -> float:
    """Return `whole`, the value of an exact sum of squares, winsorised if a few rows dominate it.

    It is then winsorised heavily, since in boosting the rows that shared a leaf with an outlier
    have large residuals too.
    """
    few = min(max(math.sqrt(rows), 8.0), 64.0)
    if whole <= 2 * exact.winsorized_sum(squares, few):
        return whole
    return exact.winsorized_sum(squares, max(few, rows / 4))


def real_gain(gain: Any, scales: Scales, power: int = 1) -> Any:
    """From integer units to those of the labels, or with a power of -1 back."""
    exponent = math.frexp(scales.weight)[1] - 2 * math.frexp(scales.sum)[1] + 1
    with np.errstate(over="ignore"):
        return np.ldexp(gain, power * exponent)


@jit_inline
def weight_lane(rules: Rules) -> int:
    return NEWTON_WEIGHT if rules.criterion == NEWTON else WEIGHT


@jit_inline
def newton_step(pull: int, curvature: int, l2: float, low: float, high: float) -> float:
    return min(max(pull / (curvature + l2), low), high)


@jit_inline
def _fall(pull: int, curvature: int, l2: float, step: float) -> float:
    """Twice what the step takes off the quadratic model of the loss."""
    return step * (2.0 * pull - (curvature + l2) * step)


@jit_inner
def best_newton_prefix(
    cells: Array, bins: Array, shortest: int, total: Array, node: Any, sign: int, rules: Rules
) -> tuple[float, int]:
    """`bins` is the longest prefix allowed."""
    l2, low, high = rules.l2, node.low, node.high
    all_pull, all_curvature = total[FIRST_SUM], total[CURVATURE]
    max_rows = total[COUNT] - rules.min_rows
    max_weight = total[NEWTON_WEIGHT] - rules.min_weight
    whole = _fall(all_pull, all_curvature, l2, newton_step(all_pull, all_curvature, l2, low, high))
    best, length = whole + 1e-12 * abs(whole), 0
    count = weight = pull = curvature = 0
    for place in range(len(bins)):
        cell = np.uint64(bins[place])
        count, weight = count + cells[cell, COUNT], weight + cells[cell, NEWTON_WEIGHT]
        pull, curvature = pull + cells[cell, FIRST_SUM], curvature + cells[cell, CURVATURE]
        if count < rules.min_rows or weight < rules.min_weight or place + 1 < shortest:
            continue
        if count > max_rows or weight > max_weight:
            break
        left = newton_step(pull, curvature, l2, low, high)
        right = newton_step(all_pull - pull, all_curvature - curvature, l2, low, high)
        fall = _fall(pull, curvature, l2, left)
        fall += _fall(all_pull - pull, all_curvature - curvature, l2, right)
        if fall > best and sign * (right - left) >= 0:
            best, length = fall, place + 1
    return best - whole, length


@jit_inner
def best_impurity_prefix(
    cells: Array, bins: Array, shortest: int, total: Array, left: Array, means: Array, rules: Rules
) -> tuple[float, int]:
    """`left` is room to work in, and `means` are the node's."""
    max_rows, all_weight = total[COUNT] - rules.min_rows, total[WEIGHT]
    best, length, count, weight = 0.0, 0, 0, 0
    first, end = np.uint64(FIRST_SUM), np.uint64(FIRST_SUM + rules.outputs)
    for lane in range(first, end):
        left[lane] = 0
    for place in range(len(bins)):
        cell = np.uint64(bins[place])
        count, weight = count + cells[cell, COUNT], weight + cells[cell, WEIGHT]
        for lane in range(first, end):
            left[lane] += cells[cell, lane]
        if count < rules.min_rows or weight < rules.min_weight or place + 1 < shortest:
            continue
        other = all_weight - weight
        if count > max_rows or other < rules.min_weight:
            break
        gain = 0.0
        if rules.criterion == ENTROPY:
            for lane in range(first, end):
                gain += _surprise(left[lane], weight, means[lane]) + _surprise(
                    total[lane] - left[lane], other, means[lane]
                )
        else:
            # From the lighter side, where rounding does less harm.
            is_left, lighter = weight <= other, float(min(weight, other))
            for lane in range(first, end):
                held = left[lane] if is_left else total[lane] - left[lane]
                excess = held - means[lane] * lighter
                if rules.criterion != CHI_SQUARED:
                    gain += excess * excess
                elif means[lane]:
                    gain += excess * excess / means[lane]
            gain *= all_weight / (float(weight) * other)
        if gain > best:
            best, length = gain, place + 1
    return best, length


@jit_inline
def noise(total: Array, means: Array, rules: Rules) -> float:
    """What a split that has nothing to do with the labels would gain."""
    if rules.criterion == NEWTON:
        return 1.0
    squares, present = 0.0, 0
    for lane in range(FIRST_SUM, FIRST_SUM + rules.outputs):
        squares, present = squares + total[lane] * means[lane], present + (total[lane] > 0)
    if rules.criterion == VARIANCE:
        spread = max(total[-1] * rules.square_unit - squares, 0.0)
        return min(spread / total[COUNT], rules.max_noise)
    if rules.criterion == GINI:
        return (total[WEIGHT] - squares) / total[COUNT]
    statistic = (present - 1) * (total[WEIGHT] / total[COUNT])
    return statistic if rules.criterion == CHI_SQUARED else statistic / math.log(4)


@jit_inline
def _surprise(held: int, weight: int, share: float) -> float:
    return held * np.log2(held / (weight * share)) if held else 0.0


@jit_inline
def is_beyond_rounding(left: Array, total: Array, means: Array, rules: Rules) -> bool:
    """Whether the two sides differ by more than making integers of the rows can explain."""
    is_left = 2 * left[WEIGHT] <= total[WEIGHT]
    count = left[COUNT] if is_left else total[COUNT] - left[COUNT]
    weight = left[WEIGHT] if is_left else total[WEIGHT] - left[WEIGHT]
    for lane in range(FIRST_SUM, FIRST_SUM + rules.outputs):
        held = left[lane] if is_left else total[lane] - left[lane]
        noise = (count + total[COUNT] * (weight / total[WEIGHT])) / 2 + 1e-14 * abs(held)
        if abs(held - means[lane] * weight) > noise:
            return True
    return False
