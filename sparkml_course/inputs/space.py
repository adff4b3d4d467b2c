"""Rows as points, for learners that measure distances or need inputs of one size."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.inputs.encoding import Encoding
from sparkml_course.inputs.raw import RawFeatures
from sparkml_course.inputs.training import Training
from sparkml_course.numerics.matrices import Array, Matrix, ratio, scale_columns, subtract_row
from sparkml_course.numerics.moments import ColumnMoments

_WIDEST_CENTRED = 1024
_COMMON_SHARE = 0.1
_KEPT_BITS = 10


@dataclass(frozen=True)
class Space:
    """The encoded columns, less `centre`, times `inverse_scale`; both are empty for neither."""

    encoding: Encoding
    centre: Array
    inverse_scale: Array

    def __post_init__(self) -> None:
        if not self.centre.shape == self.inverse_scale.shape in ((0,), (self.encoding.width,)):
            raise InputError("The scales do not match the features.")

    @classmethod
    def for_distances(cls, training: Training, standardises: bool | None) -> "Space":
        """None standardises only beside categories, which share no unit with numbers."""
        encoding = training.encoding
        if not (bool(encoding.levels) if standardises is None else standardises):
            return cls(encoding, np.empty(0), np.empty(0))
        mean, spread = _mean_and_spread(training)
        return cls(encoding, mean * (np.abs(mean) > spread), ratio(1, spread))

    @classmethod
    def for_gradients(cls, training: Training) -> "Space":
        """Standardised, but without blowing up the rare values of a column that is mostly zero."""
        encoding, (mean, spread) = training.encoding, _mean_and_spread(training)
        rows, filled = 1, np.ones(encoding.width)
        for block in training.sample.blocks:
            x = encoding.encode(block.features)[block.w > 0]
            rows, filled = rows + x.shape[0], filled + (x != 0).sum(axis=0)
        numeric = encoding.numeric_columns
        spread[numeric] /= np.sqrt(np.minimum(1, filled[numeric] / rows / _COMMON_SHARE))
        if encoding.width > _WIDEST_CENTRED:
            mean *= np.abs(mean) > spread / 2  # which keeps sparse rows sparse
        return cls._rounded(encoding, mean, spread)

    @classmethod
    def for_channels(cls, training: Training, channels: int) -> "Space":
        """Each channel is standardised as a whole, which keeps the shapes in it."""
        moments = training.encoding.moments(training.survey)
        means, variances = (part.reshape(channels, -1) for part in (moments.mean, moments.variance))
        pooled = means.mean(axis=1), np.sqrt(variances.mean(axis=1) + means.var(axis=1))
        return cls._rounded(
            training.encoding, *(np.repeat(part, means.shape[1]) for part in pooled)
        )

    @classmethod
    def _rounded(cls, encoding: Encoding, mean: Array, spread: Array) -> "Space":
        # Training magnifies the last bits, and those depend on the partitions.
        grid = np.ldexp(1.0, np.frexp(spread)[1] - _KEPT_BITS)
        centre = np.where(spread > 0, np.rint(mean / grid) * grid, mean)
        return cls(encoding, centre, ratio(1, np.rint(spread / grid) * grid))

    def moments(self, training: Training) -> ColumnMoments:
        moments = self.encoding.moments(training.survey)
        if not len(self.centre):
            return moments
        mean = (moments.mean - self.centre) * self.inverse_scale
        return ColumnMoments(moments.weight, mean, moments.squares * self.inverse_scale**2)

    def points(self, raw: RawFeatures) -> Matrix:
        x = self.encoding.encode_any(raw)
        if not len(self.centre):
            return x
        return scale_columns(subtract_row(x, self.centre), self.inverse_scale)


def _mean_and_spread(training: Training) -> tuple[Array, Array]:
    """Levels and indicators keep their size, unless they never vary."""
    moments, numeric = training.encoding.moments(training.survey), training.encoding.numeric_columns
    spread = 1.0 * (moments.variance > 0)
    spread[numeric] = np.sqrt(moments.variance[numeric])
    return moments.mean, spread
