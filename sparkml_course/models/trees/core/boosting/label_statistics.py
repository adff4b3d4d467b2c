"""These statistics of the labels are what gradient boosting needs before its first round.

Every scale here follows the labels' units, and none can be set by one outlier. Most come from the
sketch's sample, on the driver. `best_constant` takes one pass, or two for regression, and
`check_counts` takes one.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import xlogy

from sparkml_course.core.state import ABSENT_CLASS_SCORE
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.boosting import losses
from sparkml_course.models.trees.core.dataset import BlockEncoder, TreeDataset
from sparkml_course.models.trees.core.sketch import weighted_quantile
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.numerics.moments import is_rounding_error

_STD_PER_MAD = 1.4826
_SMALL_QUANTILE = 0.1


def best_constant(data: TreeDataset, loss: losses.Loss) -> Array:
    """Return the margins that predict the labels' mean or quantile, or the classes' shares."""
    targets, sample = data.targets, data.sketch.sample
    if losses.needs_line_search(loss.kind):
        return sample.quantile(
            sample.rows.y, loss.parameter if loss.kind == losses.QUANTILE else 0.5
        )
    scales = targets.scales(exact.values_of(data.exact_sums()))
    (means,) = targets.means(data.root_sums(scales), scales)
    if loss.kind == losses.POISSON:
        return np.log(np.maximum(means, np.finfo(float).tiny))
    if not losses.is_classification(loss.kind):
        return means
    if len(means) == 1:
        return np.zeros(1)
    with np.errstate(divide="ignore"):
        odds = means[1:] / means[0] if len(means) == 2 else means / (1 - means)
        base = np.log(means if loss.kind == losses.SOFTMAX else odds)
    return base.clip(ABSENT_CLASS_SCORE, -ABSENT_CLASS_SCORE)


def robust_stds(data: TreeDataset) -> Array:
    """Estimate each output's standard deviation from its median absolute deviation.

    Where most labels equal the median, a small deviation among the others stands in.
    """
    center = data.targets.center
    assert center is not None
    offsets = np.abs(data.sketch.sample.rows.y - center)
    offsets[is_rounding_error(offsets, center)] = 0
    medians = data.sketch.sample.quantile(offsets, 0.5)
    medians = np.where(medians > 0, medians, _small_positives(data, offsets))
    return _STD_PER_MAD * medians


def count_units(data: TreeDataset) -> Array:
    """Estimate, for each output of counts or rates, the label that stands for one event."""
    return _small_positives(data, data.sketch.sample.rows.y)


def _small_positives(data: TreeDataset, values: Array) -> Array:
    """Return a low quantile of each column's positive values in the sample, or 1 if it has none."""
    copies, quantiles = data.sketch.sample.copies, np.ones(values.shape[1])
    for output, column in enumerate(values.T):
        if (weights := copies * (column > 0)).any():
            quantiles[output] = weighted_quantile(column[:, None], weights, _SMALL_QUANTILE)[0]
    return quantiles


def check_counts(data: TreeDataset) -> tuple[float, float]:
    """Refuse negative labels; return the lowest possible training and held-out Poisson losses."""
    negative, *totals = exact.values_of(data.raw.reduce(partial(_count_sums, data.encoder)))
    if negative:
        raise InputError(f"The Poisson loss needs labels of zero or more; {negative:,.0f} are not.")
    training, held_out = ratio(np.array(totals[1::2]), np.array(totals[::2])).tolist()
    return training, held_out


def _count_sums(encoder: BlockEncoder, blocks: Iterable[RawBlock]) -> Array:
    """Return exact sums of the negative labels, then of each part's weight and its lowest loss."""
    sums = exact.new_sums(5)
    for block in blocks:
        assert isinstance(block.label, np.ndarray)
        exact.add_products(sums[0], (block.w > 0)[:, None], 1.0 * (block.label < 0))
        is_held_out = encoder.held_out(block)
        for first, rows, bounds in (
            (1, ~is_held_out, None),
            (3, is_held_out, encoder.label_bounds),
        ):
            y, w = block.label[rows].clip(0), block.w[rows]
            y = y.clip(*bounds) if bounds else y
            exact.add_products(sums[first], w, 1.0)
            exact.add_products(sums[first + 1], w[:, None], y - xlogy(y, y))
    return sums


def without_held_out_outliers(data: TreeDataset, base: Array) -> TreeDataset:
    """Keep held-out labels that are unlike any in training from deciding when boosting stops."""
    encoder, y = data.encoder, data.sketch.sample.rows.y
    if not encoder.held_out.is_enabled:
        return data
    if encoder.classes:
        margins = np.append(-base, base) if len(encoder.classes) == 2 else base
        untrained = tuple(np.flatnonzero(margins <= ABSENT_CLASS_SCORE).tolist())
        return replace(data, encoder=replace(encoder, untrained_classes=untrained))
    low, high = y.min(axis=0), y.max(axis=0)
    spread = np.where(low < high, high - low, np.inf)
    return replace(data, encoder=replace(encoder, label_bounds=(low - spread, high + spread)))
