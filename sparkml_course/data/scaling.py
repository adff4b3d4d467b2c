"""Rows as points, for learners that measure distances or need inputs of one size."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.encoding import Encoding
from sparkml_course.data.outliers import MAX_INFLATION, robust_feature_moments
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import (
    Array,
    Matrix,
    is_dense,
    ratio,
    scale_columns,
    subtract_row,
)
from sparkml_course.numerics.moments import ColumnMoments

_WIDEST_CENTRED = 1024
_COMMON_SHARE = 0.1
_KEPT_BITS = 10
# Where a scaled column's tail starts. Saved models depend on it.
_TAIL_START = 4.0


class ColumnScales(NamedTuple):
    """The moments of the encoded columns, with and without the outliers that dominate some."""

    encoding: Encoding  # which imputes the mean without outliers
    exact: ColumnMoments
    robust: ColumnMoments

    @classmethod
    def of(cls, training: TrainingData) -> ColumnScales:
        data_stats, encoding = training.data_stats, training.encoding
        robust = replace(data_stats, columns=robust_feature_moments(training))
        return cls(Encoding.of(robust), encoding.moments(data_stats), encoding.moments(robust))

    @property
    def spread(self) -> Array:
        """Levels and indicators keep their size, unless they never vary."""
        variance, numeric = self.robust.variance, self.encoding.numeric_columns
        spread = 1.0 * (variance > 0)
        spread[numeric] = np.sqrt(variance[numeric])
        return spread

    @property
    def tail_slopes(self) -> Array:
        return _tail_slopes(self.robust.variance, self.exact.variance)


@dataclass(frozen=True)
class FeatureScaler:
    """The encoded columns, less `center`, times `inverse_scale`; both are empty for neither.

    A column that outliers dominate is scaled by its other values, and its tails are multiplied
    by its `tail_slopes`. They then rise as under plain standardisation, and swamp nothing.
    """

    encoding: Encoding
    center: Array
    inverse_scale: Array
    tail_slopes: Array  # empty where no column has outliers

    def __post_init__(self) -> None:
        if not (
            self.center.shape == self.inverse_scale.shape in ((0,), (self.encoding.width,))
            and self.tail_slopes.shape in ((0,), self.center.shape)
        ):
            raise InputError("The scales do not match the features.")

    @classmethod
    def for_distances(cls, training: TrainingData, standardizes: bool | None) -> FeatureScaler:
        """None standardises only beside categories, which share no unit with numbers."""
        encoding = training.encoding
        if not (bool(encoding.levels) if standardizes is None else standardizes):
            encoding = ColumnScales.of(training).encoding if len(encoding.fill) else encoding
            return cls(encoding, np.empty(0), np.empty(0), np.empty(0))
        scales = ColumnScales.of(training)
        mean, spread = scales.robust.mean, scales.spread
        center = mean * (np.abs(mean) > spread)
        return cls(scales.encoding, center, ratio(1, spread), scales.tail_slopes)

    @classmethod
    def for_gradients(cls, training: TrainingData, scales: ColumnScales) -> FeatureScaler:
        """Standardised, but without blowing up the rare values of a column that is mostly zero."""
        encoding, mean, spread = scales.encoding, scales.robust.mean, scales.spread
        rows, filled = 1, np.ones(encoding.width)
        for block in training.sample.blocks:
            x = encoding.encode(block.features)[block.w > 0]
            rows, filled = rows + x.shape[0], filled + (x != 0).sum(axis=0)
        numeric = encoding.numeric_columns
        spread[numeric] /= np.sqrt(np.minimum(1, filled[numeric] / rows / _COMMON_SHARE))
        if encoding.width > _WIDEST_CENTRED:
            mean = mean * (np.abs(mean) > spread / 2)  # which keeps sparse rows sparse
        return cls._rounded(encoding, mean, spread, scales.tail_slopes)

    @classmethod
    def for_channels(cls, training: TrainingData, channels: int) -> FeatureScaler:
        """Each channel is standardised as a whole, which keeps the shapes in it."""
        scales = ColumnScales.of(training)
        exact, robust = (_pooled(own, channels) for own in (scales.exact, scales.robust))
        mean, variance = np.where(exact[1] > MAX_INFLATION**2 * robust[1], robust, exact)
        slopes = _tail_slopes(variance, exact[1])
        return cls._rounded(scales.encoding, mean, np.sqrt(variance), slopes)

    @classmethod
    def _rounded(
        cls, encoding: Encoding, mean: Array, spread: Array, slopes: Array
    ) -> FeatureScaler:
        # Training magnifies the last bits, and those depend on the partitions.
        center = np.where(spread > 0, _to_digits_of(spread, mean), mean)
        inverse_scale = ratio(1, _to_digits_of(spread, spread))
        return cls(encoding, center, inverse_scale, _to_digits_of(slopes, slopes))

    def scaled(self, moments: ColumnMoments) -> ColumnMoments:
        """Return the moments of encoded columns in this space's units, with no regard to tails."""
        if not len(self.center):
            return moments
        mean = (moments.mean - self.center) * self.inverse_scale
        return ColumnMoments(moments.weight, mean, moments.squares * self.inverse_scale**2)

    def points(self, raw: RawFeatures) -> Matrix:
        x = self.encoding.encode_any(raw)
        if not len(self.center):
            return x
        x = scale_columns(subtract_row(x, self.center), self.inverse_scale)
        if not len(self.tail_slopes):
            return x
        if not is_dense(x):
            values = _compressed(x.data, self.tail_slopes[x.indices])
            return sparse.csr_array((values, x.indices, x.indptr), x.shape)
        columns = np.flatnonzero(self.tail_slopes < 1)
        x[:, columns] = _compressed(x[:, columns], self.tail_slopes[columns])
        return x


def _compressed(values: Array, slopes: Array) -> Array:
    body = values.clip(-_TAIL_START, _TAIL_START)
    return body + (values - body) * slopes


def _tail_slopes(robust_variance: Array, exact_variance: Array) -> Array:
    is_dominated = robust_variance < exact_variance
    slopes = np.where(is_dominated, np.sqrt(ratio(robust_variance, exact_variance)), 1.0)
    return slopes if is_dominated.any() else np.empty(0)


def _pooled(moments: ColumnMoments, channels: int) -> Array:
    """Return the mean and the variance of each column's whole channel, as two rows."""
    means, variances = (part.reshape(channels, -1) for part in (moments.mean, moments.variance))
    pooled = means.mean(axis=1), variances.mean(axis=1) + means.var(axis=1)
    return np.repeat(pooled, means.shape[1], axis=1)


def _to_digits_of(size: Array, values: Array) -> Array:
    grid = np.ldexp(1.0, np.frexp(size)[1] - _KEPT_BITS)
    return np.rint(values / grid) * grid
