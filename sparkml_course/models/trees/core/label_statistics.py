"""What gradient boosting must know of the labels before its first round.

Every scale here follows the labels' units, and none can be set by one outlier.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import xlogy

from sparkml_course.core.state import ABSENT_CLASS_SCORE
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.prepare import Prepared, Reader, weighted_quantile
from sparkml_course.numerics import exact
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import is_rounding_error
from sparkml_course.optim import losses

_SPREAD_PER_MAD = 1.4826
_SMALL_QUANTILE = 0.1


def best_constant(prepared: Prepared, loss: losses.Loss) -> Array:
    """Return the margins that predict the mean label, or the classes' shares."""
    targets = prepared.targets
    scales = targets.scales(exact.values_of(prepared.exact_sums()))
    (means,) = targets.means(prepared.root_sums(scales), scales)
    if isinstance(loss, losses.Poisson):
        return np.log(np.maximum(means, np.finfo(float).tiny))
    if not isinstance(loss, losses.ClassificationLoss):
        return means
    if len(means) == 1:
        return np.zeros(1)
    with np.errstate(divide="ignore"):
        base = np.log(means) if loss.coupled else loss.best_constant(means)
    return base.clip(ABSENT_CLASS_SCORE, -ABSENT_CLASS_SCORE)


def spreads(prepared: Prepared) -> Array:
    """Estimate each output's standard deviation from its median absolute deviation.

    Where most labels equal the median, a small deviation among the others stands in.
    """
    center = prepared.targets.center
    assert center is not None
    offsets = np.abs(prepared.sketch.sample.rows.y - center)
    offsets[is_rounding_error(offsets, center)] = 0
    medians = prepared.quantile(offsets, 0.5)
    medians = np.where(medians > 0, medians, _small_positives(prepared, offsets))
    return _SPREAD_PER_MAD * medians


def count_units(prepared: Prepared) -> Array:
    """Estimate, for each output of counts or rates, the label that stands for one event."""
    return _small_positives(prepared, prepared.sketch.sample.rows.y)


def _small_positives(prepared: Prepared, values: Array) -> Array:
    """Return a low quantile of each column's positive values in the sample, or 1 if it has none."""
    copies, found = prepared.sketch.sample.copies, np.ones(values.shape[1])
    for output, column in enumerate(values.T):
        if (weights := copies * (column > 0)).any():
            found[output] = weighted_quantile(column[:, None], weights, _SMALL_QUANTILE)[0]
    return found


def check_counts(prepared: Prepared) -> float:
    """Refuse negative labels, and return the least mean Poisson loss of the held-out rows."""
    sums = prepared.raw.reduce(partial(_count_sums, prepared.reader))
    negative, weight, min_loss = exact.values_of(sums)
    if negative:
        raise InputError(f"The Poisson loss needs labels of zero or more; {negative:,.0f} are not.")
    return float(min_loss / weight) if weight else 0.0


def _count_sums(reader: Reader, blocks: Iterable[RawBlock]) -> Array:
    sums = exact.new_sums(3)
    for block in blocks:
        assert isinstance(block.label, np.ndarray)
        exact.add_products(sums[0], (block.w > 0)[:, None], 1.0 * (block.label < 0))
        is_held_out = reader.held_out(block)
        y, w = block.label[is_held_out].clip(0), block.w[is_held_out]
        y = y.clip(*reader.label_bounds) if reader.label_bounds else y
        exact.add_products(sums[1], w, 1.0)
        exact.add_products(sums[2], w[:, None], y - xlogy(y, y))
    return sums


def without_held_out_outliers(prepared: Prepared, base: Array) -> Prepared:
    """Keep held-out labels that are unlike any in training from deciding when boosting stops."""
    reader, y = prepared.reader, prepared.sketch.sample.rows.y
    if not reader.held_out.is_wanted:
        return prepared
    if reader.classes:
        margins = np.append(-base, base) if len(reader.classes) == 2 else base
        untrained = tuple(np.flatnonzero(margins <= ABSENT_CLASS_SCORE).tolist())
        return replace(prepared, reader=replace(reader, untrained_classes=untrained))
    low, high = y.min(axis=0), y.max(axis=0)
    reach = np.where(low < high, high - low, np.inf)
    return replace(prepared, reader=replace(reader, label_bounds=(low - reach, high + reach)))
