"""This module fits a kernel machine, as a linear model on Nystroem features.

It minimises the weighted mean loss of `K @ coefficients + intercepts`, plus a penalty. `K` holds
the kernel values, rows x landmarks, and the coefficients are landmarks x outputs. An L2 penalty on
Nystroem features is the kernel's own norm, so the machine is exact if every row is a landmark.

One pass samples the landmarks, and the driver builds the feature map from them. In a second pass
the executors map their rows, cache the features if they fit, and compute their statistics. The
linear solver then takes its usual passes, and the driver multiplies its weights into the map.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.learner import Learner
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.raw import RawBlock, RawFeatures
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.data.outliers import robust_label_moments
from sparkml_course.data.sample import Sample
from sparkml_course.data.statistics import compute_data_stats
from sparkml_course.data.training import TrainingData
from sparkml_course.models.kernel.core.functions import TILE_VALUES
from sparkml_course.models.kernel.core.maps import FeatureMapSettings, fit_nystroem
from sparkml_course.models.kernel.core.state import KernelState
from sparkml_course.models.linear.core.classifier import fit_classifier
from sparkml_course.models.linear.core.regressor import fit_regressor
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.numerics.matrices import tile_slices
from sparkml_course.numerics.stored import StoredMatrix
from sparkml_course.optim import losses
from sparkml_course.optim.losses import Loss

# A shard caches its mapped features up to this size. Larger ones are recomputed in every pass.
MAX_KEPT_BYTES = 2 << 30
_SAMPLE_BYTES = 128 << 20
_MAX_NEWTON_FEATURES = 256


@dataclass(frozen=True)
class KernelMachineLearner(Learner):
    """This learner fits a linear model on Nystroem features. The rows decide any field of None."""

    map_settings: FeatureMapSettings
    loss: str  # squaredError, epsilonInsensitive, or a classification loss
    strength: float | None
    fit_intercept: bool
    max_iter: int
    tol: float | None
    l1_ratio: float = 0.0
    epsilon: float | None = None

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        loss, settings = self._linear_problem(training, classes)
        map_settings = replace(self.map_settings, seed=self.seed)
        # With an L1 term the features are not whitened, so the whole penalty falls on the
        # landmarks' coefficients themselves.
        feature_map = fit_nystroem(training, classes, map_settings, whitens=not settings.l1)
        # With several Hessians of 1,000 columns, a Newton step costs dozens of L-BFGS ones.
        is_small = feature_map.outputs <= _MAX_NEWTON_FEATURES
        is_exact = training.data_stats.rows <= map_settings.components <= 2000
        if not isinstance(loss, losses.Squared):
            allows_newton = is_small or (is_exact and len(classes) <= 2)
            settings = replace(settings, solver="auto" if allows_newton else "l-bfgs")
        # A bounded kernel's feature may be near zero outside one cluster of rows. The linear
        # solver must not take that cluster for outliers.
        is_bounded = {"linear", "polynomial"}.isdisjoint(map_settings.kernels)
        settings = replace(settings, bounded_features=is_bounded)
        mapped = _map_training_data(training, feature_map)
        if isinstance(loss, losses.ClassificationLoss):
            result = fit_classifier(mapped, classes, loss, settings)
        else:
            result = fit_regressor(mapped, loss, settings)
        assert isinstance(result.state, LinearState)
        return replace(result, state=_compose(feature_map, result.state))

    def _linear_problem(
        self, training: TrainingData, classes: Sequence[Any]
    ) -> tuple[Loss, LinearSettings]:
        """Return the linear model's loss and settings, with the defaults that follow the rows."""
        data_stats, landmarks = training.data_stats, self.map_settings.components
        effective_rows = data_stats.weight**2 / data_stats.squared_weight
        # Few landmarks restrain the fit too, so the penalty weakens as the rows outnumber them.
        default_strength = 1 / (effective_rows * min(max(effective_rows / landmarks, 1), 4))
        loss: Loss = losses.Squared()
        if classes:
            loss = losses.classification_loss(self.loss, len(classes))
        elif self.loss == "epsilonInsensitive":  # whose values are in the label's units
            spread = float(np.sqrt(robust_label_moments(training).variance.mean())) or 1.0
            default_strength /= spread
            epsilon = spread / 10 if self.epsilon is None else self.epsilon
            loss = losses.EpsilonInsensitive(epsilon=epsilon)
        strength = self.strength or default_strength
        return loss, LinearSettings(
            l1=strength * self.l1_ratio,
            l2=strength * (1 - self.l1_ratio),
            fit_intercept=self.fit_intercept,
            standardization=False,
            max_iter=self.max_iter,
            tol=self.tol or (1e-6 if data_stats.rows <= landmarks else 3e-5),
        )


def _compose(feature_map: KernelState, linear: LinearState) -> KernelState:
    """Return the map followed by the linear model as one state, without unused landmarks."""
    coefficients = feature_map.coefficients @ linear.weights
    used = np.flatnonzero(coefficients.any(axis=1))
    return replace(
        feature_map,
        points=StoredMatrix.of(feature_map.points.matrix()[used]),
        coefficients=coefficients[used],
        intercepts=linear.intercepts,
        binary=linear.binary,
        probabilistic=linear.probabilistic,
    )


def _map_training_data(training: TrainingData, feature_map: KernelState) -> TrainingData:
    """Return the training data with Nystroem features in place of its own. This takes one pass."""
    data_stats, row_bytes = training.data_stats, 8 * feature_map.outputs
    vector = Feature("nystroem", "vector", feature_map.outputs)
    schema = replace(data_stats.schema, features=FeatureSchema((vector,), allows_missing=False))
    transform = partial(_map_blocks, feature_map)
    is_cached = data_stats.rows * row_bytes <= MAX_KEPT_BYTES * training.rows.shard_count
    rows = training.rows.cache(transform) if is_cached else training.rows.map_shards(transform)
    mapped_stats = rows.reduce(partial(compute_data_stats, schema), 32 * feature_map.outputs)
    mapped_stats.check()
    sample, count = training.sample, sum(map(len, training.sample.blocks))
    if sample.rate < 1 or count * row_bytes > _SAMPLE_BYTES:
        sample = sample.limited_to(sample.nbytes * _SAMPLE_BYTES // max(1, count * row_bytes))
    blocks = tuple(transform(sample.blocks))
    return TrainingData(rows, mapped_stats, Sample(blocks, sample.rate, sample.nbytes))


def _map_blocks(feature_map: KernelState, blocks: Iterable[RawBlock]) -> Iterator[RawBlock]:
    step = max(1, 2 * TILE_VALUES // feature_map.points.rows)
    for block in blocks:
        for rows in tile_slices(len(block), step):
            tile = block.take(np.arange(rows.start, rows.stop))
            yield replace(tile, features=RawFeatures(feature_map.raw(tile.features)))
