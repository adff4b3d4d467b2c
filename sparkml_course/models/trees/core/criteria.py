"""The split criteria measure what a split gains: Gini, entropy, chi-squared, variance or Newton.

The caller puts a feature's bins in some order, and a split sends a prefix of them left. Every
quantity is in the integer units of the histogram. Gradient sums are stored with their sign flipped,
so a Newton step is gradient / (hessian + l2).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, WEIGHT, Scales
from sparkml_course.numerics import exact
from sparkml_course.numerics.jit import jit_inline, jit_inner, jit_no_alloc, jitable
from sparkml_course.numerics.matrices import Array

CRITERIA = ("gini", "entropy", "chiSquared", "variance", "newton")
GINI, ENTROPY, CHI_SQUARED, VARIANCE, NEWTON = range(5)
# Under the Newton criterion the hessian takes the weight's channel, and the weight comes last.
HESSIAN, NEWTON_WEIGHT = WEIGHT, 3
# The expected gain of a categorical split under noise, for each level. Splitting many normal means
# by their signs explains this share of their variance.
NOISE_GAIN_PER_LEVEL = 2 / math.pi


class SplitConfig(NamedTuple):
    """A split config holds the criterion and the limits on a split, in histogram units."""

    criterion: int
    outputs: int
    max_depth: int
    min_rows: int
    min_weight: int
    min_gain: float  # per unit of weight in the node
    subset: int  # how many features a node tries; zero means all
    is_random: bool  # whether thresholds are drawn at random, as in extra trees
    l2: float = 0.0
    max_step: float = math.inf  # the largest absolute Newton step
    # A categorical split's gain is reduced by this, times `noise_gain`, for each level beyond two.
    level_cost: float = 0.0
    square_unit: float = 0.0  # converts the channel of squares to units of gain
    max_noise: float = math.inf  # so that an outlier in a node cannot forbid categorical splits

    @classmethod
    def of(
        cls, settings: TreeSettings, outputs: int, width: int, weight: float, scales: Scales
    ) -> SplitConfig:
        """Convert the user's settings to histogram units.

        `weight` is that of all the rows. An unset `settings.min_rows` counts as 1.
        """
        criterion, subset = CRITERIA.index(settings.impurity), settings.subset_size(width)
        return cls(
            criterion,
            outputs,
            settings.max_depth,
            settings.min_rows or 1,
            math.floor(settings.min_weight_share * weight * scales.weight),
            float(rescale_gain(settings.min_gain, scales, -1) / scales.weight),
            subset if subset < width else 0,
            settings.is_random,
            square_unit=float(rescale_gain(1 / scales.last, scales, -1)),
        )


@jit_no_alloc
def sum_without_outliers(squares: Array, total: float, rows: int) -> float:
    """Return `total`, the value of an exact sum of squares, winsorised if a few rows dominate it.

    It is then winsorised heavily, since in boosting the rows that shared a leaf with an outlier
    have large residuals too.
    """
    max_outliers = min(max(math.sqrt(rows), 8.0), 64.0)
    if total <= 2 * exact.winsorized_sum(squares, max_outliers):
        return total
    return exact.winsorized_sum(squares, max(max_outliers, rows / 4))


@jitable
def gain_exponent(scales: Scales) -> int:
    """Return the power of two that converts a gain from histogram units to those of the labels."""
    return math.frexp(scales.weight)[1] - 2 * math.frexp(scales.sum)[1] + 1


def rescale_gain(gain: Any, scales: Scales, power: int = 1) -> Any:
    """Convert a gain from histogram units to those of the labels, or back if `power` is -1."""
    with np.errstate(over="ignore"):
        return np.ldexp(gain, power * gain_exponent(scales))


@jit_inline
def weight_channel(config: SplitConfig) -> int:
    """Return the channel that holds the rows' weight."""
    return NEWTON_WEIGHT if config.criterion == NEWTON else WEIGHT


@jit_inline
def newton_step(gradient: int, hessian: int, l2: float, low: float, high: float) -> float:
    """Return the regularised Newton step of a node, clipped to its bounds."""
    return min(max(gradient / (hessian + l2), low), high)


@jit_inline
def _loss_reduction(gradient: int, hessian: int, l2: float, step: float) -> float:
    """Return twice what the step takes off the quadratic model of the loss."""
    return step * (2.0 * gradient - (hessian + l2) * step)


@jit_inner
def best_newton_prefix(
    cells: Array,
    bins: Array,
    min_len: int,
    total: Array,
    node: Any,
    sign: int,
    gain_to_beat: float,
    config: SplitConfig,
) -> tuple[float, int]:
    """Return the Newton gain and the length of the best prefix of `bins`, or a length of zero.

    `cells` is one feature's histogram, bins x channels, and `total` holds the node's sums. All of
    `bins` is the longest prefix allowed. `sign` is the feature's monotone constraint. Prefixes
    that clearly gain less than `gain_to_beat` are skipped.
    """
    l2, low, high = config.l2, node.low, node.high
    sum_grad, sum_hess = total[FIRST_SUM], total[HESSIAN]
    max_rows = total[COUNT] - config.min_rows
    max_weight = total[NEWTON_WEIGHT] - config.min_weight
    parent = _loss_reduction(sum_grad, sum_hess, l2, newton_step(sum_grad, sum_hess, l2, low, high))
    best, length = parent + 1e-12 * abs(parent), 0
    count = weight = gradient = hessian = 0
    bar = (parent + gain_to_beat) * (1 - 1e-9)
    for i in range(len(bins)):
        cell = np.uint64(bins[i])
        count, weight = count + cells[cell, COUNT], weight + cells[cell, NEWTON_WEIGHT]
        gradient, hessian = gradient + cells[cell, FIRST_SUM], hessian + cells[cell, HESSIAN]
        if count < config.min_rows or weight < config.min_weight or i + 1 < min_len:
            continue
        if count > max_rows or weight > max_weight:
            break
        # Unbounded steps gain the most, and their gain can be compared without a division.
        left_hess, right_hess = hessian + l2, sum_hess - hessian + l2
        left_grad, right_grad = float(gradient), float(sum_grad - gradient)
        if left_grad**2 * right_hess + right_grad**2 * left_hess < bar * (left_hess * right_hess):
            continue
        left = newton_step(gradient, hessian, l2, low, high)
        right = newton_step(sum_grad - gradient, sum_hess - hessian, l2, low, high)
        reduction = _loss_reduction(gradient, hessian, l2, left)
        reduction += _loss_reduction(sum_grad - gradient, sum_hess - hessian, l2, right)
        if reduction > best and sign * (right - left) >= 0:
            best, length = reduction, i + 1
    return best - parent, length


@jit_inner
def best_impurity_prefix(
    cells: Array,
    bins: Array,
    min_len: int,
    total: Array,
    left: Array,
    means: Array,
    config: SplitConfig,
) -> tuple[float, int]:
    """Return the fall in impurity and the length of the best prefix of `bins`.

    The arguments are as in `best_newton_prefix`. `left` is a buffer, and `means` are the node's.
    """
    max_rows, sum_weight = total[COUNT] - config.min_rows, total[WEIGHT]
    best, length, count, weight = 0.0, 0, 0, 0
    first, end = np.uint64(FIRST_SUM), np.uint64(FIRST_SUM + config.outputs)
    for channel in range(first, end):
        left[channel] = 0
    for i in range(len(bins)):
        cell = np.uint64(bins[i])
        count, weight = count + cells[cell, COUNT], weight + cells[cell, WEIGHT]
        for channel in range(first, end):
            left[channel] += cells[cell, channel]
        if count < config.min_rows or weight < config.min_weight or i + 1 < min_len:
            continue
        right_weight = sum_weight - weight
        if count > max_rows or right_weight < config.min_weight:
            break
        gain = 0.0
        if config.criterion == ENTROPY:
            for channel in range(first, end):
                gain += _entropy_term(left[channel], weight, means[channel]) + _entropy_term(
                    total[channel] - left[channel], right_weight, means[channel]
                )
        else:
            # The lighter side is used, because rounding does less harm there.
            is_left, lighter = weight <= right_weight, float(min(weight, right_weight))
            for channel in range(first, end):
                side_sum = left[channel] if is_left else total[channel] - left[channel]
                excess = side_sum - means[channel] * lighter
                if config.criterion != CHI_SQUARED:
                    gain += excess * excess
                elif means[channel]:
                    gain += excess * excess / means[channel]
            gain *= sum_weight / (float(weight) * right_weight)
        if gain > best:
            best, length = gain, i + 1
    return best, length


@jit_inline
def noise_gain(total: Array, means: Array, config: SplitConfig) -> float:
    """Return the expected gain of a split that has nothing to do with the labels.

    Under the Newton criterion it is 1, because `level_cost` already includes the noise.
    """
    if config.criterion == NEWTON:
        return 1.0
    squares, present = 0.0, 0
    for channel in range(FIRST_SUM, FIRST_SUM + config.outputs):
        squares, present = squares + total[channel] * means[channel], present + (total[channel] > 0)
    if config.criterion == VARIANCE:
        deviance = max(total[-1] * config.square_unit - squares, 0.0)
        return min(deviance / total[COUNT], config.max_noise)
    if config.criterion == GINI:
        return (total[WEIGHT] - squares) / total[COUNT]
    statistic = (present - 1) * (total[WEIGHT] / total[COUNT])
    return statistic if config.criterion == CHI_SQUARED else statistic / math.log(4)


@jit_inline
def _entropy_term(class_weight: int, weight: int, share: float) -> float:
    return class_weight * np.log2(class_weight / (weight * share)) if class_weight else 0.0


@jit_inline
def exceeds_rounding(left: Array, total: Array, means: Array, config: SplitConfig) -> bool:
    """Tell whether the two sides differ by more than quantising the rows can explain."""
    is_left = 2 * left[WEIGHT] <= total[WEIGHT]
    count = left[COUNT] if is_left else total[COUNT] - left[COUNT]
    weight = left[WEIGHT] if is_left else total[WEIGHT] - left[WEIGHT]
    for channel in range(FIRST_SUM, FIRST_SUM + config.outputs):
        side_sum = left[channel] if is_left else total[channel] - left[channel]
        error = (count + total[COUNT] * (weight / total[WEIGHT])) / 2 + 1e-14 * abs(side_sum)
        if abs(side_sum - means[channel] * weight) > error:
            return True
    return False
