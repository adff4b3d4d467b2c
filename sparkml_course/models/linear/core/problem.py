"""What an iterative fit minimises, and the coordinates in which it does so."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.base import itself
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.training import TrainingData, with_weight
from sparkml_course.models.linear.core.basis import Preparation, standardize
from sparkml_course.models.linear.core.objective import LinearObjective
from sparkml_course.models.linear.core.outliers import VARIANCE_RATIO, Fences, suspect_columns
from sparkml_course.models.linear.core.regularization import Regularization
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.optim.losses import Loss

_FEW_BLOCKS, _FEW_ROWS = 16, 256


_MAX_VARIANCE_PER_RIDGE = 1e5  # of a column with outliers, for the usual fit to be worth a try


@dataclass(frozen=True)
class Problem:
    training: TrainingData
    encode: Callable[[RawBlock], Block]
    moments: ColumnMoments  # of the encoded features
    regularization: Regularization
    loss: Loss
    constant: Array  # a good `raw` without features
    constant_loss: float  # its loss, or for a robust loss that of a typical row
    gain: float = 1.0  # see `Basis`
    median_loss: float = np.inf  # that of a typical row, where outliers can raise `constant_loss`
    heaviest: float = np.inf  # see `Fences`
    inlier_share: float = 1.0  # of the weight, where heavy rows hold the rest

    def beside_heavy_rows(self, clipped: TrainingData, heaviest: float) -> Problem:
        """Return the problem for the real weights, given that its scales came from `clipped`."""
        share = clipped.data_stats.weight / self.training.data_stats.weight
        return replace(
            self,
            constant_loss=self.constant_loss * share,
            median_loss=self.median_loss * share,
            gain=self.gain / share**0.5,
            heaviest=heaviest,
            inlier_share=share,
        )

    @cached_property
    def few_rows(self) -> Block | None:
        """A few hundred rows from all over the sample, for checks that must be cheap."""
        blocks = [block for block in self.training.sample.blocks if block.w.any()]
        blocks = blocks[:: 1 + len(blocks) // _FEW_BLOCKS]
        stride = 1 + sum(np.count_nonzero(block.w) for block in blocks) // _FEW_ROWS
        parts = [self.encode(block.take(np.flatnonzero(block.w)[::stride])) for block in blocks]
        return concatenate(parts) if parts else None

    def sample(self) -> Block:
        """Return the sample's rows that have weight, of which there must be some."""
        blocks = (block for block in self.training.sample.blocks if block.w.any())
        return concatenate([self.encode(with_weight(block)) for block in blocks])

    @cached_property
    def fences(self) -> Fences:
        """The limits past which a row is an outlier; they are false if there are none."""
        return replace(self._column_fences(), heaviest=self.heaviest)

    @property
    def ridge_may_suffice(self) -> bool:
        """Whether the ridge is likely to lead a solver to the optimum despite the outliers."""
        fences = self.fences
        if not (fences and fences.heaviest == np.inf and self.loss.convex):
            return False
        return bool(
            (self.moments.variance <= _MAX_VARIANCE_PER_RIDGE * self._ridge)[fences.columns].all()
        )

    @property
    def _ridge(self) -> Array:
        """The ridge's curvature for each feature, in the units of that feature's variance."""
        return self.regularization.settings.l2 * (self.gain * self.regularization.unit[:-1]) ** 2

    def _column_fences(self) -> Fences:
        variances, regularization = self.moments.variance, self.regularization
        # A ridge that outweighs the other rows' curvature leaves the variance a good scale.
        variances = variances * (variances > VARIANCE_RATIO * self._ridge)
        if regularization.settings.bounded_features or not variances.any() or self.few_rows is None:
            return Fences.none()
        suspects = suspect_columns(self.few_rows.x, variances)
        return Fences.of(self.sample().x, suspects, variances) if len(suspects) else Fences.none()

    def objective(
        self, fences: Fences, view: Callable[[Block], Block] = itself
    ) -> tuple[LinearObjective, Preparation]:
        """Return the objective of the rows seen through `view`, scaled within `fences`."""
        settings, encode = self.regularization.settings, self.encode
        # Centring mixes the intercept with the coefficients, so a bound on it would be no box.
        centered = settings.fit_intercept and not settings.bounds.on_intercepts
        moments = fences.inside(self.moments) if fences else self.moments
        preparation, basis, squares = standardize(
            moments, settings.fit_intercept, centered, self.gain
        )
        kept = np.append(preparation.kept, preparation.width)
        penalty = self.regularization.penalty(kept, basis.inverse_scale)
        rows = self.training.rows.derive(lambda block: preparation(view(encode(block))))
        weight = self.training.data_stats.weight
        return LinearObjective(rows, weight, self.loss, penalty, basis, squares), preparation
