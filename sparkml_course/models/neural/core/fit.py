"""Fit a network, such as a multilayer perceptron, to raw rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.state import ABSENT_CLASS_SCORE, FitResult
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.holdout import HeldOut
from sparkml_course.data.labels import class_totals, labels_of
from sparkml_course.data.outliers import robust_label_moments
from sparkml_course.data.scaling import ColumnScales, FeatureScaler
from sparkml_course.data.training import TrainingData, with_weight
from sparkml_course.errors import InputError
from sparkml_course.models.neural.core.batches import Examples
from sparkml_course.models.neural.core.perceptron import Perceptron
from sparkml_course.models.neural.core.state import (
    NetworkState,
    PerceptronState,
    scaled_parameters,
)
from sparkml_course.models.neural.core.training import Census, NetworkSettings, train
from sparkml_course.numerics.matrices import Array, in_form, is_dense, ratio
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.optim.losses import Loss, Squared

MAX_PARAMETERS = 1 << 26


@dataclass(frozen=True)
class Shape:
    hidden: Sequence[int]
    activation: str = "relu"
    dropout: float = 0.0
    initialisation: str = "auto"
    ends: Sequence[int] = ()  # the input and output widths that the user expects
    start: Sequence[float] | None = None


def output_scaling(
    training: TrainingData, classes: Sequence[Any], loss: Loss
) -> tuple[Array, Array, Array]:
    """The outputs' offsets and scales, and the best constant in those units."""
    data_stats, label = training.data_stats, training.data_stats.label
    if isinstance(label, ColumnMoments):
        # Outliers count towards a mean, and under a smaller scale their gradients would be clipped.
        label = label if isinstance(loss, Squared) else robust_label_moments(training)
        return label.mean, np.sqrt(label.variance), 0 * label.mean
    with np.errstate(divide="ignore"):
        biases = np.log(class_totals(data_stats, classes) / data_stats.weight).clip(
            ABSENT_CLASS_SCORE
        )
    return np.zeros(len(classes)), np.ones(len(classes)), biases


def fit_perceptron(
    training: TrainingData,
    classes: Sequence[Any],
    loss: Loss,
    shape: Shape,
    settings: NetworkSettings,
) -> FitResult:
    columns = ColumnScales.of(training)
    scaler = FeatureScaler.for_gradients(training, columns)
    (offsets, scales, biases) = output_scaling(training, classes, loss)
    moments, width = scaler.scaled(columns.robust), scaler.encoding.width
    if shape.ends and tuple(shape.ends) != (width, len(offsets)):
        raise InputError(
            f"layers starts with {shape.ends[0]} and ends with {shape.ends[1]}, but there are "
            f"{width} features and {len(offsets)} classes or outputs. hiddenLayers infers them."
        )
    energy = max(1.0, round(float(moments.variance.sum() + moments.mean @ moments.mean), 1))
    network = Perceptron(
        (width, *shape.hidden, len(offsets)), shape.activation, shape.dropout, energy
    )
    if network.size > MAX_PARAMETERS:
        raise InputError(
            f"Layers of {list(network.sizes)} have {network.size:,} weights, more than the "
            f"{MAX_PARAMETERS:,} allowed. Use fewer features or smaller hiddenLayers."
        )
    start = network.initial(shape.initialisation, np.random.default_rng(settings.seed % 2**64))
    *_, (last, last_biases) = network.layers(start)
    last_biases[:] = biases
    if shape.start is not None:
        if len(shape.start) != network.size:
            raise InputError(
                f"initialWeights has {len(shape.start):,} values, not {network.size:,}."
            )
        start = scaled_parameters(np.array(shape.start), network, scaler, offsets, scales)
    elif not moments.variance.any():
        last[:] = 0
        state = PerceptronState(
            scaler, network, start.astype(float), offsets, scales, bool(classes)
        )
        return FitResult(state, "none")
    untrained = PerceptronState(scaler, network, start, offsets, scales, bool(classes))
    return trained(untrained, training, classes, loss, settings)


def trained(
    state: NetworkState,
    training: TrainingData,
    classes: Sequence[Any],
    loss: Loss,
    settings: NetworkSettings,
) -> FitResult:
    scaler, offsets, scales, width = state.scaler, state.offsets, state.scales, state.width
    held_out = HeldOut.of(training, settings.held_out_fraction, settings.seed)
    count, values, weight, held = training.rows.reduce(partial(_count, scaler, held_out))
    held_out.check(count, held)
    read = partial(_examples, scaler, classes, held_out, offsets, scales, weight / count)
    is_sparse = isinstance(state, PerceptronState) and values < 0.25 * count * width
    # A step costs the whole width, so a batch of sparse rows holds at least that many values.
    least = int(width * count / max(values, count)) if is_sparse else 1
    census = Census(
        int(count),
        int(2 * values if is_sparse else count * width),
        max(1, min(least, int(count) // 8)),
    )
    rows = training.rows.derive(partial(read, is_sparse))
    course = train(
        rows, state.network, state.parameters, loss, settings, census, held_out.is_wanted
    )
    parameters = (course.parameters if course.best is None else course.best).astype(float)
    state = replace(state, parameters=parameters, validation_history=course.held_out_losses)
    return FitResult(state, settings.optimizer, course.losses)


def _count(scaler: FeatureScaler, held_out: HeldOut, blocks: Iterable[RawBlock]) -> Array:
    """The training rows, their non-zero inputs and their weight; and the held-out rows."""
    totals = np.zeros(4)
    for block in blocks:
        is_held_out, x = held_out(block), scaler.points(block.features)
        trains = (block.w > 0) & ~is_held_out
        filled = np.count_nonzero(x, axis=1) if is_dense(x) else (x != 0).sum(axis=1)
        totals += trains.sum(), filled @ trains, block.w @ trains, (block.w[is_held_out] > 0).sum()
    return totals


def _examples(
    scaler: FeatureScaler,
    classes: Sequence[Any],
    held_out: HeldOut,
    offsets: Array,
    scales: Array,
    mean_weight: float,
    is_sparse: bool,
    raw: RawBlock,
) -> Examples:
    raw = with_weight(raw)
    x = in_form(is_sparse, scaler.points(raw.features).astype(np.float32))
    y = labels_of(classes, raw)
    y = y if classes else ratio(y - offsets, scales).astype(np.float32)
    return Examples(x, y, (raw.w / mean_weight).astype(np.float32), raw.key, held_out(raw))
