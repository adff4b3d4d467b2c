"""This module describes what an iterative fit minimises, and builds its objective."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.base import identity
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.training import TrainingData, drop_zero_weights
from sparkml_course.models.linear.core import outliers
from sparkml_course.models.linear.core.basis import standardize
from sparkml_course.models.linear.core.objective import LinearObjective
from sparkml_course.models.linear.core.outliers import OutlierLimits
from sparkml_course.models.linear.core.regularization import Regularization
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.optim.losses import Loss

_SUBSAMPLE_BLOCKS, _SUBSAMPLE_ROWS = 16, 256
_MAX_VARIANCE_PER_RIDGE = 1e5  # of a column with outliers, for the usual fit to be worth a try


type BlockView = Callable[[Block], Block]


@dataclass(frozen=True)
class Problem:
    """A problem holds the rows, loss and penalty of one fit, and the scales that suit them."""

    training: TrainingData
    encode: Callable[[RawBlock], Block]
    moments: ColumnMoments  # of the encoded features
    regularization: Regularization
    loss: Loss
    baseline: Array  # a good raw prediction without features, one for each output
    baseline_loss: float  # the baseline's mean loss, or for a robust loss that of a typical row
    scale_factor: float = 1.0  # see `Basis`
    median_loss: float = np.inf  # a typical row's loss, where outliers can raise `baseline_loss`
    max_weight: float = np.inf  # see `OutlierLimits`
    inlier_share: float = 1.0  # the fraction of the weight that the heavy rows leave

    @property
    def settings(self) -> LinearSettings:
        """The settings that the fit was asked for."""
        return self.regularization.settings

    def with_unclipped_weights(self, clipped: TrainingData, max_weight: float) -> Problem:
        """Return the problem for the real weights, given that its scales came from `clipped`."""
        share = clipped.data_stats.weight / self.training.data_stats.weight
        return replace(
            self,
            baseline_loss=self.baseline_loss * share,
            median_loss=self.median_loss * share,
            scale_factor=self.scale_factor / share**0.5,
            max_weight=max_weight,
            inlier_share=share,
        )

    @cached_property
    def subsample(self) -> Block | None:
        """A few hundred encoded rows from all over the sample, for checks that must be cheap."""
        blocks = [block for block in self.training.sample.blocks if block.w.any()]
        blocks = blocks[:: 1 + len(blocks) // _SUBSAMPLE_BLOCKS]
        stride = 1 + sum(np.count_nonzero(block.w) for block in blocks) // _SUBSAMPLE_ROWS
        parts = [self.encode(block.take(np.flatnonzero(block.w)[::stride])) for block in blocks]
        return concatenate(parts) if parts else None

    def sample(self) -> Block:
        """Return the sample's rows that have weight, of which there must be some."""
        blocks = (block for block in self.training.sample.blocks if block.w.any())
        return concatenate([self.encode(drop_zero_weights(block)) for block in blocks])

    @cached_property
    def outlier_limits(self) -> OutlierLimits:
        """The limits past which a row is an outlier. They are false if no row is one."""
        return replace(self._column_limits(), max_weight=self.max_weight)

    @property
    def ridge_may_suffice(self) -> bool:
        """Whether the ridge is likely to lead a solver to the optimum despite the outliers."""
        limits = self.outlier_limits
        if not (limits and limits.max_weight == np.inf and self.loss.convex):
            return False
        is_outweighed = self.moments.variance <= _MAX_VARIANCE_PER_RIDGE * self._ridge
        return bool(is_outweighed[limits.columns].all())

    @property
    def _ridge(self) -> Array:
        """The ridge's hessian for each feature, in the units of that feature's variance."""
        return self.settings.l2 * (self.scale_factor * self.regularization.scales[:-1]) ** 2

    def _column_limits(self) -> OutlierLimits:
        variances = self.moments.variance
        # A ridge that outweighs the inliers' Hessian leaves the variance a good scale.
        variances = variances * (variances > outliers.VARIANCE_RATIO * self._ridge)
        if self.settings.bounded_features or not variances.any() or self.subsample is None:
            return OutlierLimits.none()
        suspects = outliers.suspect_columns(self.subsample.x, variances)
        if not len(suspects):
            return OutlierLimits.none()
        return OutlierLimits.of(self.sample().x, suspects, variances)

    def objective(self, limits: OutlierLimits, view: BlockView = identity) -> LinearObjective:
        """Return the objective of the rows seen through `view`, in the scales of the inliers."""
        settings, encode = self.settings, self.encode
        # Centring mixes the intercept with the coefficients, so a bound on it would not be a box.
        centered = settings.fit_intercept and not settings.bounds.on_intercepts
        moments = limits.inlier_moments(self.moments) if limits else self.moments
        preprocessor, basis, mean_squares = standardize(
            moments, settings.fit_intercept, centered, self.scale_factor
        )
        kept = np.append(preprocessor.kept, preprocessor.width)
        penalty = self.regularization.penalty(kept, basis.inverse_scale)
        rows = self.training.rows.map_blocks(lambda block: preprocessor(view(encode(block))))
        weight = self.training.data_stats.weight
        return LinearObjective(rows, weight, self.loss, penalty, basis, preprocessor, mean_squares)
