"""This module fits a PyTorch module, with the same training loop as the multilayer perceptron.

Each row's features are reshaped to the input shape, channels first. The driver builds the module
and tries it once. Training then takes one pass to count the rows, and the passes that
`neural.core.training` describes. Last, the driver computes any batch normalisation's statistics
from its sample of rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkml_course.core.state import FitResult
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.data.feature_scaling import FeatureScaler
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.neural.core.deep.network import ModuleConfig, TorchNetwork
from sparkml_course.models.neural.core.fit import MAX_PARAMETERS, fit_network, output_scaling
from sparkml_course.models.neural.core.state import NetworkState
from sparkml_course.models.neural.core.training import NetworkSettings
from sparkml_course.numerics.matrices import Array, to_format
from sparkml_course.optim.losses import Loss


@dataclass(frozen=True)
class DeepState(NetworkState):
    """A deep state is a fitted PyTorch network, with float32 parameters."""

    def __post_init__(self) -> None:
        self._check_shapes(math.prod(self.network.config.shape), self.network.outputs)


def fit_deep(
    training: TrainingData,
    classes: Sequence[Any],
    loss: Loss,
    config: ModuleConfig,
    settings: NetworkSettings,
) -> FitResult:
    """Build a PyTorch module for the data's shape, and train it."""
    offsets, scales, _ = output_scaling(training, classes, loss)
    config, outputs = _with_input_shape(config, training.encoding), len(offsets)
    if config.architecture == "unet":
        positions = math.prod(config.shape[1:])
        if classes or outputs % positions:
            raise InputError(
                "unet needs DeepRegressor, and an array label of "
                f"{positions} values for each channel."
            )
        # Positions share their weights, so all of a channel's outputs share one scaling.
        offsets = offsets.reshape(-1, positions).mean(axis=1).repeat(positions)
        scales = scales.reshape(-1, positions).mean(axis=1).repeat(positions)
    runner = config.runner(outputs, settings.seed)
    layout = np.array(runner.layout(), int).reshape(-1, 2)
    network = TorchNetwork(config, outputs, layout, settings.seed)
    if not 0 < network.size <= MAX_PARAMETERS:
        raise InputError(
            f"The network trains {network.size:,} weights; 1 to {MAX_PARAMETERS:,} are allowed."
        )
    scaler = FeatureScaler.for_channels(training, config.shape[0])
    initial = DeepState(scaler, network, runner.parameters(), offsets, scales, bool(classes))
    # A module that cannot run should fail here on the driver, not in a task.
    runner.forward(initial.parameters, np.zeros((2, training.encoding.width)), None)
    result = fit_network(initial, training, classes, loss, settings)
    assert isinstance(result.state, DeepState)
    parameters = result.state.parameters.astype(np.float32)
    tiles = _sample_tiles(training, scaler, network.tile_rows)
    network = replace(network, frozen_state=runner.compute_frozen_state(parameters, tiles))
    return replace(result, state=replace(result.state, network=network, parameters=parameters))


def _with_input_shape(config: ModuleConfig, encoding: Encoding) -> ModuleConfig:
    """Check that the features suit the module, and give it one channel if it has no shape."""
    if encoding.levels or len(encoding.missing_columns):
        raise InputError(
            "A deep network takes only numbers, with no missing values. "
            "Fill them in, and drop categories."
        )
    config = replace(config, shape=config.shape or (1, encoding.width))
    if math.prod(config.shape) != encoding.width:
        raise InputError(
            f"inputShape {list(config.shape)} does not hold the {encoding.width} features."
        )
    return config


def _sample_tiles(training: TrainingData, scaler: FeatureScaler, tile_rows: int) -> Iterator[Array]:
    """Yield the driver's sample of rows as dense, scaled tiles for batch normalisation."""
    for block in training.sample.blocks:
        x = to_format(False, scaler.points(block.features))[block.w > 0]
        if len(x) > 1:
            yield from np.array_split(x, len(x) // tile_rows + 1)
