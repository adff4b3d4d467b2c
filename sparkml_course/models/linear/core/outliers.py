"""Find the rows whose feature values dwarf the rest of their column, such as a code of 999999.

Such a value sets its column's mean and variance, so that scaling by them hides all other rows from
a solver. The columns are found on the driver, by comparing the variance of all the rows with that
of the sample's bulk, so ordinary data pays no pass for it. A few rows that hold nearly all the
weight hide the others in the same way, and count as outliers too.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.encoding import Encoding
from sparkml_course.data.outliers import bulk_variances
from sparkml_course.data.rows.base import Additive, LocalRows, Rows
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.training import TrainingData
from sparkml_course.numerics.matrices import (
    Array,
    Matrix,
    byte_size,
    in_form,
    scale_columns,
    subtract_row,
)
from sparkml_course.numerics.moments import ColumnMoments, is_rounding_error

# A column has outliers where its variance is this many times that of the values inside its fence.
VARIANCE_RATIO = 100.0
_FENCE = 100.0  # in median deviations from the median
# Heavy rows are outliers while they are this few; more would settle every coefficient themselves.
_HEAVY_ROWS_PER_PARAMETER, _HEAVY_SHARE = 10, 0.05
_TAIL_SHARE = 0.005
_MAX_COLLECTED_BYTES = 32 << 20


@dataclass(frozen=True)
class Fences:
    """For each column with outliers, where its other values lie."""

    columns: Array
    median: Array
    radius: Array
    variance: Array  # of the values within `radius` of the median
    heaviest: float = np.inf  # the greatest weight of a row that is no outlier

    @classmethod
    def of(cls, x: Matrix, columns: Array, variances: Array) -> Fences:
        """Judge `columns` by the sample `x`. `variances` are those of all the rows."""
        part = sparse.csc_array(x[:, columns])
        found = np.array(
            [_bulk(values, x.shape[0]) for values in np.split(part.data, part.indptr[1:-1])]
        )
        median, radius, inner = found.T
        # A bulk that varies only by rounding leaves the other values as the column's real spread.
        varies = ~is_rounding_error(np.sqrt(inner), median)
        chosen = varies & (variances[columns] > VARIANCE_RATIO * inner)
        fences = cls(columns[chosen], median[chosen], radius[chosen], inner[chosen])
        # Where most rows have such a value, as under a narrow kernel, they are the ordinary rows.
        return fences if np.mean(fences._crossings(x) > 0) < 0.5 else cls.none()

    @classmethod
    def none(cls) -> Fences:
        return cls(np.empty(0, int), *np.empty((3, 0)))

    def __bool__(self) -> bool:
        return len(self.columns) > 0 or self.heaviest < np.inf

    def inside(self, moments: ColumnMoments) -> ColumnMoments:
        """Return the moments that the columns would have without their outliers, roughly."""
        mean, squares = moments.mean.copy(), moments.squares.copy()
        mean[self.columns] = self.median
        squares[self.columns] = self.variance * moments.weight[self.columns]
        return ColumnMoments(moments.weight, mean, squares)

    def _crossings(self, x: Matrix) -> Array:
        """Count each row's values that lie outside their fence."""
        deviations = subtract_row(x[:, self.columns], self.median)
        return (abs(scale_columns(deviations, 1 / self.radius)) > 1).sum(axis=1)

    def _is_outlier(self, block: Block) -> Array:
        return (self._crossings(block.x) > 0) | (block.w > self.heaviest)

    def count_shared_rows(self, blocks: Iterable[Block]) -> int:
        """Count the rows that have outliers in several columns."""
        return sum(int((self._crossings(b.x)[b.w > 0] > 1).sum()) for b in blocks)

    def inliers(self, block: Block) -> Block:
        """Return the block with no weight on its outliers."""
        return replace(block, w=block.w * ~self._is_outlier(block))

    def outliers(self, block: Block) -> Block:
        return block.take(np.flatnonzero(self._is_outlier(block) * block.w))


def suspect_columns(x: Matrix, variances: Array) -> Array:
    """Screen all columns at once, on a few rows `x`, for those that may have outliers."""
    return np.flatnonzero(variances > VARIANCE_RATIO / 3 * bulk_variances(x))


def _bulk(stored: Array, rows: int) -> tuple[float, float, float]:
    """Return a column's median, radius and inner variance, from its values other than zero."""
    median, values = 0.0, stored
    if 2 * len(stored) >= rows:
        values = np.pad(stored, (0, rows - len(stored)))
        median = float(np.median(values))
    deviations = np.abs(values[values != median] - median)
    if not len(deviations):
        return median, np.inf, 0.0
    radius = _FENCE * float(np.quantile(deviations, 0.5, method="lower"))
    # Values that run on, many in every power of ten, are a long tail and no outliers.
    many = max(2, _TAIL_SHARE * len(deviations))
    while np.histogram(deviations, radius * np.array([0.1, 1, 10]))[0].min() >= many:
        radius *= 10
    return median, radius, float((deviations[deviations <= radius] ** 2).sum() / rows)


def refilling(encoding: Encoding, x: Matrix) -> Matrix | None:
    """Return the matrix whose product with encoded rows fills their gaps with medians instead.

    An outlier drags the mean, and with it every filled row, far from the rest. `x` is a few
    encoded rows. None says that no mean lies so far away.
    """
    fills, moves = encoding.fill[encoding.indicated], []
    for column, indicator, fill in zip(*encoding.imputed_columns, fills, strict=True):
        values, is_filled = in_form(False, x[:, [column, indicator]]).T
        if len(present := values[is_filled == 0]):
            median, radius, _ = _bulk(present, len(present))
            if abs(fill - median) > radius / 2:
                moves.append((median - fill, indicator, column))
    if not moves:
        return None
    amounts, *places = zip(*moves, strict=True)
    identity = sparse.eye_array(encoding.width, format="csr")
    return identity + sparse.csr_array((amounts, tuple(places)), identity.shape)


def with_clipped_weights(training: TrainingData, ridge: float) -> tuple[TrainingData, float]:
    """Return the rows to take scales from, and the weight above which a row is an outlier."""
    data_stats = training.data_stats
    few = min(
        _HEAVY_ROWS_PER_PARAMETER * (training.encoding.width + 1), _HEAVY_SHARE * data_stats.rows
    )
    if data_stats.weight**2 >= few * data_stats.squared_weight or VARIANCE_RATIO * ridge >= 1:
        return training, np.inf
    w = np.concatenate([block.w for block in training.sample.blocks] or [np.zeros(1)])
    heaviest = _FENCE * float(np.median(w[w > 0])) if w.any() else np.inf
    if (
        data_stats.weight <= VARIANCE_RATIO * data_stats.rows * np.minimum(w, heaviest).mean()
        or not w.any()
    ):
        return training, np.inf
    return training.reweighted(partial(_clipped, heaviest)), heaviest


def _clipped(heaviest: float, block: RawBlock) -> RawBlock:
    return replace(block, w=np.minimum(block.w, heaviest))


@dataclass(frozen=True)
class _Collected(Additive):
    blocks: tuple[Block, ...]
    overflows: int


def _collect(budget: int, blocks: Iterable[Block]) -> _Collected:
    kept = []
    for block in blocks:
        if len(block.w):
            kept.append(block)
            if (budget := budget - byte_size(block.x) - 24 * len(block.w)) < 0:
                return _Collected((), 1)
    return _Collected(tuple(kept), 0)


def collected(rows: Rows[Block]) -> Rows[Block] | None:
    """Bring the rows to the driver if they are few. None says that there are no rows."""
    budget = _MAX_COLLECTED_BYTES // rows.shard_count
    found = rows.reduce(partial(_collect, budget))
    if found.overflows:
        return rows
    return LocalRows([[concatenate(found.blocks)]]) if found.blocks else None
