"""This module estimates means and variances that outliers or a heavy tail cannot dominate.

The exact moments of all the rows stand wherever outliers do not dominate them, so ordinary data is
scaled in the usual way. Elsewhere the moments are those of a sample without its outliers. This runs
on the driver, and takes no pass.
"""

from dataclasses import replace

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.training import TrainingData
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, ratio, stack_rows, to_format
from sparkml_course.numerics.moments import ColumnAccumulator, ColumnMoments, is_rounding_error

# Outliers dominate a column when they multiply its standard deviation by more than this.
MAX_INFLATION = 3.0
# A value is an outlier beyond this many median deviations: ten sigmas of a normal distribution.
_FENCE = 15.0
# Fewer values than this away from the median tell nothing about a column's usual spread.
_MIN_VALUES = 8
_RARE_FRACTION, _MAX_RARE_COLUMNS = 0.05, 2000
_MAX_ROWS, _MAX_VALUES = 1000, 300_000


def reference_rows(training: TrainingData) -> list[RawBlock]:
    """Return a random sample so small that every partitioning of the data gives the same one."""
    data_stats = training.data_stats
    affordable = _MAX_VALUES * data_stats.rows // max(1, data_stats.stored_values)
    return training.sample.first(max(2 * _MIN_VALUES, min(_MAX_ROWS, affordable)))


def robust_feature_moments(training: TrainingData) -> ColumnMoments:
    """Return the moments of the raw numeric columns, without outliers where those dominate."""
    blocks, exact = reference_rows(training), training.data_stats.columns
    return _robust_moments(exact, [block.features.x for block in blocks], blocks)


def robust_label_moments(training: TrainingData) -> ColumnMoments:
    """Return the moments of a regressor's outputs, without outliers where those dominate."""
    blocks, exact = reference_rows(training), training.data_stats.label
    assert isinstance(exact, ColumnMoments)
    return _robust_moments(exact, [block.label for block in blocks], blocks)


def _robust_moments(
    exact: ColumnMoments, parts: list[Matrix], blocks: list[RawBlock]
) -> ColumnMoments:
    """Return `exact`, with trimmed moments in the columns that outliers dominate.

    `parts` holds the values of those columns in each of the sample's `blocks`.
    """
    if not blocks:
        return exact
    x, w = stack_rows(parts), np.concatenate([block.w for block in blocks])
    columns = _columns_to_trim(x, exact.variance)
    trimmed = _trimmed_moments(to_format(False, x[:, columns]), w)
    variance = trimmed.variance
    is_dominated = (variance > 0) & (exact.variance[columns] > MAX_INFLATION**2 * variance)
    dominated, mean, squares = columns[is_dominated], exact.mean.copy(), exact.squares.copy()
    mean[dominated] = trimmed.mean[is_dominated]
    squares[dominated] = variance[is_dominated] * exact.weight[dominated]
    return replace(exact, mean=mean, squares=squares)


def _columns_to_trim(x: Matrix, variances: Array) -> Array:
    """Return the columns to examine for outliers, which must be few enough for a dense copy.

    Of the mostly zero columns, only those that are likely to have outliers are included.
    """
    counts = (x != 0).sum(axis=0)
    is_common = counts >= max(_MIN_VALUES, _RARE_FRACTION * x.shape[0])
    rare = np.flatnonzero((counts >= _MIN_VALUES) & ~is_common)
    likely = rare[variances[rare] > MAX_INFLATION**2 * inlier_variances(x[:, rare])]
    return np.append(np.flatnonzero(is_common), likely[:_MAX_RARE_COLUMNS])


def inlier_variances(x: Matrix) -> Array:
    """Estimate roughly, from a few rows, the variances that the columns have without outliers."""
    rows, width = x.shape
    if is_dense(x):
        deviations = np.sort(np.abs(x - np.sort(x, axis=0)[rows // 2]), axis=0)
        counts = np.count_nonzero(deviations, axis=0)
        typical = deviations[rows - 1 - counts // 2, np.arange(width)]
    else:
        columns, sizes = x.indices[x.data != 0], np.abs(x.data[x.data != 0])
        counts = np.bincount(columns, minlength=width)
        typical = np.exp(ratio(np.bincount(columns, np.log(sizes), width), counts))
    return np.where(counts > 0, typical**2 * counts, 1.0) / rows


def _trimmed_moments(x: Array, w: Array) -> ColumnMoments:
    """Return each column's moments without the values that lie beyond the fence.

    Values at the median do not set the fence, so a column of mostly zeros has one too.
    """
    median = _lower_medians(x)
    deviations = np.abs(x - median)
    others = np.where(is_rounding_error(deviations, median), np.nan, deviations)
    is_known = np.isfinite(others).sum(axis=0) >= _MIN_VALUES
    is_inlier = is_known & (deviations <= _FENCE * _lower_medians(others))
    accumulator = ColumnAccumulator(x.shape[1])
    accumulator.add(np.where(is_inlier, x, np.nan), w)
    return accumulator.result()


def _lower_medians(x: Array) -> Array:
    """Return each column's lower median, ignoring NaN, many times quicker than `nanmedian`."""
    middles = np.maximum(np.isfinite(x).sum(axis=0) - 1, 0) // 2
    return np.sort(x, axis=0)[middles, np.arange(x.shape[1])]
