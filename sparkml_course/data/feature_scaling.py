"""This module centres and scales encoded features, for neighbours, kernels and networks.

These learners measure distances or need inputs of one size. The scales are computed on the driver,
from the data statistics and the sample, and take no pass.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.data.outliers import MAX_INFLATION, robust_feature_moments
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.numerics import matrices
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, ratio
from sparkml_course.numerics.moments import ColumnMoments

_MAX_CENTERED_WIDTH = 1024
_COMMON_FRACTION = 0.1
_KEPT_BITS = 10
# Where a scaled column's tail starts. Saved models depend on it.
_TAIL_START = 4.0


class ColumnScales(NamedTuple):
    """Column scales are the moments of the encoded columns, with and without their outliers."""

    encoding: Encoding  # imputes the mean without outliers
    exact: ColumnMoments
    robust: ColumnMoments  # equal to `exact`, except in the columns that outliers dominate

    @classmethod
    def of(cls, training: TrainingData) -> ColumnScales:
        """Return the scales of the training data."""
        data_stats, encoding = training.data_stats, training.encoding
        robust = replace(data_stats, columns=robust_feature_moments(training))
        return cls(Encoding.of(robust), encoding.moments(data_stats), encoding.moments(robust))

    @property
    def scale(self) -> Array:
        """What to divide each encoded column by, or zero if it never varies.

        This is the robust standard deviation of a number, and one for a level or an indicator.
        """
        variance, numeric = self.robust.variance, self.encoding.numeric_columns
        scale = 1.0 * (variance > 0)
        scale[numeric] = np.sqrt(variance[numeric])
        return scale

    @property
    def tail_slopes(self) -> Array:
        """The factor for each column's tails; empty if outliers dominate no column."""
        return _tail_slopes(self.robust.variance, self.exact.variance)


@dataclass(frozen=True)
class FeatureScaler:
    """A feature scaler maps raw features to `(encoded - center) * inverse_scale`.

    Both arrays are empty if the features are only encoded. A column that outliers dominate is
    scaled by its other values, and its tails are multiplied by its entry of `tail_slopes`. They
    then rise as under ordinary standardisation, and do not swamp the other columns.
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
        """Return the scaler for a learner that measures distances.

        If `standardizes` is None, it standardises only where there are categories, which share no
        unit with numbers.
        """
        encoding = training.encoding
        if not (bool(encoding.levels) if standardizes is None else standardizes):
            encoding = ColumnScales.of(training).encoding if len(encoding.fill) else encoding
            return cls(encoding, np.empty(0), np.empty(0), np.empty(0))
        scales = ColumnScales.of(training)
        mean, scale = scales.robust.mean, scales.scale
        center = mean * (np.abs(mean) > scale)
        return cls(scales.encoding, center, ratio(1, scale), scales.tail_slopes)

    @classmethod
    def for_gradients(cls, training: TrainingData, scales: ColumnScales) -> FeatureScaler:
        """Return the scaler for a learner that uses gradient descent.

        It standardises, but does not blow up the rare values of a column that is mostly zero.
        """
        encoding, mean, scale = scales.encoding, scales.robust.mean, scales.scale
        rows, nonzeros = 1, np.ones(encoding.width)
        for block in training.sample.blocks:
            x = encoding.encode(block.features)[block.w > 0]
            rows, nonzeros = rows + x.shape[0], nonzeros + (x != 0).sum(axis=0)
        numeric = encoding.numeric_columns
        scale[numeric] /= np.sqrt(np.minimum(1, nonzeros[numeric] / rows / _COMMON_FRACTION))
        if encoding.width > _MAX_CENTERED_WIDTH:
            mean = mean * (np.abs(mean) > scale / 2)  # which keeps sparse rows sparse
        return cls._rounded(encoding, mean, scale, scales.tail_slopes)

    @classmethod
    def for_channels(cls, training: TrainingData, channels: int) -> FeatureScaler:
        """Return a scaler that standardises each channel as a whole, keeping the shapes in it."""
        scales = ColumnScales.of(training)
        exact, robust = (_pooled(moments, channels) for moments in (scales.exact, scales.robust))
        mean, variance = np.where(exact[1] > MAX_INFLATION**2 * robust[1], robust, exact)
        slopes = _tail_slopes(variance, exact[1])
        return cls._rounded(scales.encoding, mean, np.sqrt(variance), slopes)

    @classmethod
    def _rounded(
        cls, encoding: Encoding, mean: Array, scale: Array, slopes: Array
    ) -> FeatureScaler:
        # Training magnifies the last bits, and those depend on the partitions.
        center = np.where(scale > 0, _round_like(scale, mean), mean)
        inverse_scale = ratio(1, _round_like(scale, scale))
        return cls(encoding, center, inverse_scale, _round_like(slopes, slopes))

    def scale_moments(self, moments: ColumnMoments) -> ColumnMoments:
        """Return the moments that encoded columns have after scaling, ignoring `tail_slopes`."""
        if not len(self.center):
            return moments
        mean = (moments.mean - self.center) * self.inverse_scale
        return ColumnMoments(moments.weight, mean, moments.squares * self.inverse_scale**2)

    def points(self, raw: RawFeatures) -> Matrix:
        """Return the encoded and scaled rows as a (rows, width) matrix, dense or CSR."""
        x = self.encoding.encode_for_scoring(raw)
        if not len(self.center):
            return x
        x = matrices.scale_columns(matrices.subtract_row(x, self.center), self.inverse_scale)
        if not len(self.tail_slopes):
            return x
        if not is_dense(x):
            values = _compress_tails(x.data, self.tail_slopes[x.indices])
            return sparse.csr_array((values, x.indices, x.indptr), x.shape)
        columns = np.flatnonzero(self.tail_slopes < 1)
        x[:, columns] = _compress_tails(x[:, columns], self.tail_slopes[columns])
        return x


def _compress_tails(values: Array, slopes: Array) -> Array:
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


def _round_like(size: Array, values: Array) -> Array:
    """Return the values rounded to the precision of the leading `_KEPT_BITS` bits of `size`."""
    grid = np.ldexp(1.0, np.frexp(size)[1] - _KEPT_BITS)
    return np.rint(values / grid) * grid
