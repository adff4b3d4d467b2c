"""Fit a linear model on Nystroem's features, and fold it back onto the landmarks.

With every row a landmark, the L2 penalty on those features is the kernel's own norm, and the
machine is exact.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.raw import RawBlock, RawFeatures
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.data.sample import Sample
from sparkml_course.data.statistics import compute_data_stats
from sparkml_course.data.training import TrainingData
from sparkml_course.models.kernel.core.functions import TILE_VALUES
from sparkml_course.models.kernel.core.maps import MapSettings, fit_nystroem
from sparkml_course.models.kernel.core.state import KernelState
from sparkml_course.models.linear.core.classifier import fit_classifier
from sparkml_course.models.linear.core.regressor import fit_regressor
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.numerics.stored import StoredMatrix
from sparkml_course.optim.losses import ClassificationLoss, Loss, Squared

# Of features for each shard; past it they are worked out again in every pass.
MAX_KEPT_BYTES = 2 << 30
_SAMPLE_BYTES = 128 << 20
_WIDEST_FOR_NEWTON = 256


def fit_machine(
    training: TrainingData,
    classes: Sequence[Any],
    loss: Loss,
    map_settings: MapSettings,
    settings: LinearSettings,
) -> FitResult:
    """With an L1 term, the whole penalty falls on the landmarks' coefficients themselves."""
    features = fit_nystroem(training, classes, map_settings, whitens=not settings.l1)
    # With several Hessians of a thousand columns, a Newton step costs dozens of L-BFGS's.
    is_small = features.outputs <= _WIDEST_FOR_NEWTON
    is_exact_alone = (
        len(classes) <= 2 and training.data_stats.rows <= map_settings.components <= 2000
    )
    if not isinstance(loss, Squared):
        settings = replace(settings, solver="auto" if is_small or is_exact_alone else "l-bfgs")
    # A cluster's own feature is near zero in all other rows, which makes no outliers of its rows.
    is_bounded = all(kernel.name not in ("linear", "polynomial") for kernel in features.kernels)
    settings = replace(settings, bounded_features=is_bounded)
    mapped = _mapped(training, features)
    if isinstance(loss, ClassificationLoss):
        outcome = fit_classifier(mapped, classes, loss, settings)
    else:
        outcome = fit_regressor(mapped, loss, settings)
    linear = outcome.state
    assert isinstance(linear, LinearState)
    coefficients = features.coefficients @ linear.weights
    used = np.flatnonzero(coefficients.any(axis=1))
    state = replace(
        features,
        points=StoredMatrix.of(features.points.matrix()[used]),
        coefficients=coefficients[used],
        intercepts=linear.intercepts,
        binary=linear.binary,
        probabilistic=linear.probabilistic,
    )
    return replace(outcome, state=state)


def _mapped(training: TrainingData, features: KernelState) -> TrainingData:
    data_stats, row_bytes = training.data_stats, 8 * features.outputs
    vector = FeatureSchema((Feature("nystroem", "vector", features.outputs),), allows_missing=False)
    schema, transform = replace(data_stats.schema, features=vector), partial(_map_blocks, features)
    is_kept = data_stats.rows * row_bytes <= MAX_KEPT_BYTES * training.rows.shard_count
    rows = training.rows.keep(transform) if is_kept else training.rows.stream(transform)
    mapped_survey = rows.reduce(partial(compute_data_stats, schema), 32 * features.outputs)
    mapped_survey.check()
    sample, count = training.sample, sum(map(len, training.sample.blocks))
    if sample.rate < 1 or count * row_bytes > _SAMPLE_BYTES:
        sample = sample.within(sample.nbytes * _SAMPLE_BYTES // max(1, count * row_bytes))
    blocks = tuple(transform(sample.blocks))
    return TrainingData(rows, mapped_survey, Sample(blocks, sample.rate, sample.nbytes))


def _map_blocks(features: KernelState, blocks: Iterable[RawBlock]) -> Iterator[RawBlock]:
    step = max(1, 2 * TILE_VALUES // features.points.rows)
    for block in blocks:
        for start in range(0, len(block), step):
            tile = block.take(np.arange(start, min(start + step, len(block))))
            yield replace(tile, features=RawFeatures(features.raw(tile.features)))
