"""This module prepares raw rows for a network, and fits the multilayer perceptron.

The driver chooses the scaling of inputs and outputs and draws the initial parameters. In one pass,
executors count the training and validation rows. They then turn each block into a float32 batch of
rows x features for `training`, which says what is minimised and how many passes that takes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.state import ABSENT_CLASS_SCORE, FitResult
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.feature_scaling import ColumnScales, FeatureScaler
from sparkml_course.data.labels import class_totals, encode_labels
from sparkml_course.data.outliers import robust_label_moments
from sparkml_course.data.training import TrainingData, drop_zero_weights
from sparkml_course.data.validation_split import ValidationSplit
from sparkml_course.errors import InputError
from sparkml_course.models.neural.core.batches import Batch
from sparkml_course.models.neural.core.perceptron import Perceptron
from sparkml_course.models.neural.core.state import NetworkState, PerceptronState
from sparkml_course.models.neural.core.training import DatasetSize, NetworkSettings, train
from sparkml_course.numerics.matrices import Array, is_dense, ratio, to_format
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.optim.losses import Loss, Squared

MAX_PARAMETERS = 1 << 26


@dataclass(frozen=True)
class PerceptronConfig:
    """A perceptron config describes the layers that the user asks for, and how they start."""

    hidden_sizes: Sequence[int]
    activation: str = "relu"
    dropout: float = 0.0
    initialization: str = "auto"
    expected_widths: Sequence[int] = ()  # of the input and the output, if the user gave them
    initial_weights: Sequence[float] | None = None  # for unscaled features and labels


def output_scaling(
    training: TrainingData, classes: Sequence[Any], loss: Loss
) -> tuple[Array, Array, Array]:
    """Return each output's offset and scale, and the best constant prediction in scaled units."""
    data_stats, label = training.data_stats, training.data_stats.label
    if isinstance(label, ColumnMoments):
        # Outliers count towards a mean, and under a smaller scale their gradients would be clipped.
        label = label if isinstance(loss, Squared) else robust_label_moments(training)
        return label.mean, np.sqrt(label.variance), 0 * label.mean
    priors = class_totals(data_stats, classes) / data_stats.weight
    with np.errstate(divide="ignore"):
        biases = np.log(priors).clip(ABSENT_CLASS_SCORE)
    return np.zeros(len(classes)), np.ones(len(classes)), biases


def fit_perceptron(
    training: TrainingData,
    classes: Sequence[Any],
    loss: Loss,
    config: PerceptronConfig,
    settings: NetworkSettings,
) -> FitResult:
    """Size and initialise a multilayer perceptron, and train it unless no feature varies."""
    columns = ColumnScales.of(training)
    scaler = FeatureScaler.for_gradients(training, columns)
    offsets, scales, biases = output_scaling(training, classes, loss)
    moments = scaler.scale_moments(columns.robust)
    network = _build_perceptron(config, moments, len(offsets))
    rng = np.random.default_rng(settings.seed % 2**64)
    initial = network.initial_parameters(config.initialization, rng)
    *_, (last_weights, last_biases) = network.layers(initial)
    last_biases[:] = biases
    state = PerceptronState(scaler, network, initial, offsets, scales, bool(classes))
    if (weights := config.initial_weights) is not None:
        if len(weights) != network.size:
            raise InputError(f"initialWeights has {len(weights):,} values, not {network.size:,}.")
        state = state.with_unscaled_parameters(weights)
    elif not moments.variance.any():
        last_weights[:] = 0
        return FitResult(replace(state, parameters=initial.astype(float)), "none")
    return fit_network(state, training, classes, loss, settings)


def _build_perceptron(config: PerceptronConfig, inputs: ColumnMoments, outputs: int) -> Perceptron:
    """Return the network for scaled inputs with these moments, or raise if it cannot be built."""
    width, expected = len(inputs.mean), tuple(config.expected_widths)
    if expected and expected != (width, outputs):
        raise InputError(
            f"layers starts with {expected[0]} and ends with {expected[1]}, but there are "
            f"{width} features and {outputs} classes or outputs. hiddenLayers infers them."
        )
    squared_norm = max(1.0, round(float(inputs.variance.sum() + inputs.mean @ inputs.mean), 1))
    sizes = (width, *config.hidden_sizes, outputs)
    network = Perceptron(sizes, config.activation, config.dropout, squared_norm)
    if network.size > MAX_PARAMETERS:
        raise InputError(
            f"Layers of {list(sizes)} have {network.size:,} weights, more than the "
            f"{MAX_PARAMETERS:,} allowed. Use fewer features or smaller hiddenLayers."
        )
    return network


def fit_network(
    state: NetworkState,
    training: TrainingData,
    classes: Sequence[Any],
    loss: Loss,
    settings: NetworkSettings,
) -> FitResult:
    """Train a network from the parameters in `state`, and keep the best epoch's if it validates."""
    scaler, width = state.scaler, state.width
    held_out = ValidationSplit.of(training, settings.validation_fraction, settings.seed)
    totals = training.rows.reduce(partial(_count_rows, scaler, held_out))
    count, nonzeros, weight, held_out_count = totals
    held_out.check(count, held_out_count)
    is_sparse = isinstance(state, PerceptronState) and nonzeros < 0.25 * count * width
    # A step costs the whole width, so a batch of sparse rows holds at least that many values.
    min_batch_size = int(width * count / max(nonzeros, count)) if is_sparse else 1
    values = int(2 * nonzeros if is_sparse else count * width)
    dataset = DatasetSize(int(count), values, max(1, min(min_batch_size, int(count) // 8)))
    to_batch = partial(_to_batch, scaler, classes, held_out, state.offsets, state.scales)
    rows = training.rows.map_blocks(partial(to_batch, weight / count, is_sparse))
    validates = held_out.is_enabled
    last = train(rows, state.network, state.parameters, loss, settings, dataset, validates)
    best = last.parameters if last.best_parameters is None else last.best_parameters
    state = replace(state, parameters=best.astype(float), validation_history=last.validation_losses)
    return FitResult(state, settings.optimizer, last.losses)


def _count_rows(
    scaler: FeatureScaler, held_out: ValidationSplit, blocks: Iterable[RawBlock]
) -> Array:
    """Return the training rows' count, non-zero inputs and weight, and the validation row count."""
    totals = np.zeros(4)
    for block in blocks:
        is_held_out, x = held_out(block), scaler.points(block.features)
        is_training = (block.w > 0) & ~is_held_out
        nonzeros = np.count_nonzero(x, axis=1) if is_dense(x) else (x != 0).sum(axis=1)
        held_out_count = (block.w[is_held_out] > 0).sum()
        totals += is_training.sum(), nonzeros @ is_training, block.w @ is_training, held_out_count
    return totals


def _to_batch(
    scaler: FeatureScaler,
    classes: Sequence[Any],
    held_out: ValidationSplit,
    offsets: Array,
    scales: Array,
    mean_weight: float,
    is_sparse: bool,
    raw: RawBlock,
) -> Batch:
    raw = drop_zero_weights(raw)
    x = to_format(is_sparse, scaler.points(raw.features).astype(np.float32))
    y = encode_labels(classes, raw)
    y = y if classes else ratio(y - offsets, scales).astype(np.float32)
    return Batch(x, y, (raw.w / mean_weight).astype(np.float32), raw.key, held_out(raw))
