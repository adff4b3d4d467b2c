"""This module finds rows whose feature values dwarf the rest of their column, such as 999999.

Such a value dominates its column's mean and variance. Scaled by those, all the other rows look
constant to a solver. The columns are found on the driver, by comparing the variance of all the rows
with a robust variance of the sample, so ordinary data pays no pass for it. A few rows that hold
nearly all the weight mask the others in the same way, and count as outliers too.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.data.outliers import inlier_variances
from sparkml_course.data.rows.base import Additive, LocalRows, Rows
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.training import TrainingData
from sparkml_course.numerics import matrices
from sparkml_course.numerics.matrices import Array, Matrix
from sparkml_course.numerics.moments import ColumnMoments, is_rounding_error

# A column has outliers where its variance is this many times that of its inliers.
VARIANCE_RATIO = 100.0
# An outlier is this many median deviations from the median, or this many times the median weight.
_OUTLIER_RATIO = 100.0
# Heavy rows are outliers while they are this few; more would determine every coefficient.
_HEAVY_ROWS_PER_PARAMETER, _HEAVY_SHARE = 10, 0.05
_TAIL_SHARE = 0.005
_MAX_COLLECTED_BYTES = 32 << 20


@dataclass(frozen=True)
class OutlierLimits:
    """The outlier limits say which feature values and weights make a row an outlier.

    They are false if no row is one. The other rows are the inliers.
    """

    columns: Array  # the indices of the columns with outliers; the next three follow their order
    median: Array
    radius: Array  # a value further than this from the median is an outlier
    variance: Array  # of the values within `radius` of the median
    max_weight: float = np.inf  # the greatest weight of a row that is no outlier

    @classmethod
    def of(cls, x: Matrix, columns: Array, variances: Array) -> OutlierLimits:
        """Return the limits of those `columns` that have outliers, judging by the sample `x`.

        `variances` are those of all the rows, for every column.
        """
        part = sparse.csc_array(x[:, columns])
        stored = np.split(part.data, part.indptr[1:-1])
        median, radius, variance = np.array([_inlier_range(v, x.shape[0]) for v in stored]).T
        # If the inliers vary only by rounding, the other values are the column's real spread.
        varies = ~is_rounding_error(np.sqrt(variance), median)
        chosen = varies & (variances[columns] > VARIANCE_RATIO * variance)
        limits = cls(columns[chosen], median[chosen], radius[chosen], variance[chosen])
        # Where most rows have such a value, as under a narrow kernel, they are the ordinary rows.
        return limits if np.mean(limits._outlier_counts(x) > 0) < 0.5 else cls.none()

    @classmethod
    def none(cls) -> OutlierLimits:
        """Return limits under which no row is an outlier."""
        return cls(np.empty(0, int), *np.empty((3, 0)))

    def __bool__(self) -> bool:
        return len(self.columns) > 0 or self.max_weight < np.inf

    def inlier_moments(self, moments: ColumnMoments) -> ColumnMoments:
        """Return the moments that the columns would have without their outliers, roughly."""
        mean, squares = moments.mean.copy(), moments.squares.copy()
        mean[self.columns] = self.median
        squares[self.columns] = self.variance * moments.weight[self.columns]
        return ColumnMoments(moments.weight, mean, squares)

    def _outlier_counts(self, x: Matrix) -> Array:
        """Count each row's values that lie outside their limits."""
        deviations = matrices.subtract_row(x[:, self.columns], self.median)
        return (abs(matrices.scale_columns(deviations, 1 / self.radius)) > 1).sum(axis=1)

    def _is_outlier(self, block: Block) -> Array:
        return (self._outlier_counts(block.x) > 0) | (block.w > self.max_weight)

    def count_multiple_outliers(self, blocks: Iterable[Block]) -> int:
        """Count the rows that have outliers in several columns."""
        return sum(int((self._outlier_counts(b.x)[b.w > 0] > 1).sum()) for b in blocks)

    def inliers(self, block: Block) -> Block:
        """Return the block with no weight on its outliers."""
        return replace(block, w=block.w * ~self._is_outlier(block)) if self else block

    def outliers(self, block: Block) -> Block:
        """Return the block's outliers that have weight."""
        return block.take(np.flatnonzero(self._is_outlier(block) * block.w))


def suspect_columns(x: Matrix, variances: Array) -> Array:
    """Screen all columns at once, on a few rows `x`, for those that may have outliers."""
    return np.flatnonzero(variances > VARIANCE_RATIO / 3 * inlier_variances(x))


def _inlier_range(stored: Array, rows: int) -> tuple[float, float, float]:
    """Return a column's median, radius and inlier variance, from its values other than zero."""
    median, values = 0.0, stored
    if 2 * len(stored) >= rows:
        values = np.pad(stored, (0, rows - len(stored)))
        median = float(np.median(values))
    deviations = np.abs(values[values != median] - median)
    if not len(deviations):
        return median, np.inf, 0.0
    radius = _OUTLIER_RATIO * float(np.quantile(deviations, 0.5, method="lower"))
    # Values that continue, with many in every power of ten, are a long tail and not outliers.
    many = max(2, _TAIL_SHARE * len(deviations))
    while np.histogram(deviations, radius * np.array([0.1, 1, 10]))[0].min() >= many:
        radius *= 10
    return median, radius, float((deviations[deviations <= radius] ** 2).sum() / rows)


def median_imputer(encoding: Encoding, x: Matrix) -> Matrix | None:
    """Return the matrix whose product with encoded rows imputes medians instead of means.

    An outlier drags the mean, and with it every imputed value, far from the rest. `x` is a few
    encoded rows. The result is width x width, or None if no mean lies so far away.
    """
    fills, moves = encoding.fill[encoding.missing_columns], []
    for column, indicator, fill in zip(*encoding.imputed_columns, fills, strict=True):
        values, is_filled = matrices.to_format(False, x[:, [column, indicator]]).T
        if len(present := values[is_filled == 0]):
            median, radius, _ = _inlier_range(present, len(present))
            if abs(fill - median) > radius / 2:
                moves.append((median - fill, indicator, column))
    if not moves:
        return None
    amounts, *indices = zip(*moves, strict=True)
    identity = sparse.eye_array(encoding.width, format="csr")
    return identity + sparse.csr_array((amounts, tuple(indices)), identity.shape)


def with_clipped_weights(training: TrainingData, ridge: float) -> tuple[TrainingData, float]:
    """Return the rows to take scales from, and the weight above which a row is an outlier."""
    stats = training.data_stats
    few = min(_HEAVY_ROWS_PER_PARAMETER * (training.encoding.width + 1), _HEAVY_SHARE * stats.rows)
    if stats.weight**2 >= few * stats.squared_weight or VARIANCE_RATIO * ridge >= 1:
        return training, np.inf
    w = np.concatenate([block.w for block in training.sample.blocks] or [np.zeros(1)])
    if not w.any():
        return training, np.inf
    max_weight = _OUTLIER_RATIO * float(np.median(w[w > 0]))
    if stats.weight <= VARIANCE_RATIO * stats.rows * np.minimum(w, max_weight).mean():
        return training, np.inf
    return training.reweighted(partial(_clipped, max_weight)), max_weight


def _clipped(max_weight: float, block: RawBlock) -> RawBlock:
    return replace(block, w=np.minimum(block.w, max_weight))


@dataclass(frozen=True)
class _Collected(Additive):
    """This holds the blocks that shards have sent to the driver."""

    blocks: tuple[Block, ...]
    overflows: int  # the number of shards whose rows did not fit in the budget


def _collect(budget: int, blocks: Iterable[Block]) -> _Collected:
    kept = []
    for block in blocks:
        if len(block.w):
            kept.append(block)
            if (budget := budget - matrices.byte_size(block.x) - 24 * len(block.w)) < 0:
                return _Collected((), 1)
    return _Collected(tuple(kept), 0)


def collect_few(rows: Rows[Block]) -> Rows[Block] | None:
    """Return the rows on the driver if they fit, else `rows` itself, or None if there are none."""
    budget = _MAX_COLLECTED_BYTES // rows.shard_count
    result = rows.reduce(partial(_collect, budget))
    if result.overflows:
        return rows
    return LocalRows([[concatenate(result.blocks)]]) if result.blocks else None
