"""Size a module to the rows, and hand it to the perceptron's training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkml_course.core.state import FitResult
from sparkml_course.data.scaling import FeatureScaler
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.neural.core.deep.network import Design, TorchNetwork
from sparkml_course.models.neural.core.fit import MAX_PARAMETERS, output_scaling, trained
from sparkml_course.models.neural.core.state import NetworkState
from sparkml_course.models.neural.core.training import NetworkSettings
from sparkml_course.numerics.matrices import in_form
from sparkml_course.optim.losses import Loss


@dataclass(frozen=True)
class DeepState(NetworkState):
    def __post_init__(self) -> None:
        self._check(math.prod(self.network.design.shape), self.network.outputs)


def fit_deep(
    training: TrainingData,
    classes: Sequence[Any],
    loss: Loss,
    design: Design,
    settings: NetworkSettings,
) -> FitResult:
    encoding, (offsets, scales, _) = training.encoding, output_scaling(training, classes, loss)
    if encoding.levels or len(encoding.indicated):
        raise InputError(
            "A deep network takes only numbers, without gaps. Fill them in, and drop categories."
        )
    design = replace(design, shape=design.shape or (1, encoding.width))
    if math.prod(design.shape) != encoding.width:
        raise InputError(
            f"inputShape {list(design.shape)} does not hold the {encoding.width} features."
        )
    if design.architecture == "unet":
        places = math.prod(design.shape[1:])
        if classes or len(offsets) % places:
            raise InputError(
                f"unet needs DeepRegressor, and an array label of {places} values for each channel."
            )
        offsets, scales = (
            np.repeat(part.reshape(-1, places).mean(axis=1), places) for part in (offsets, scales)
        )
    runner = design.runner(len(offsets), settings.seed)
    network = TorchNetwork(
        design, len(offsets), np.array(runner.layout(), int).reshape(-1, 2), settings.seed
    )
    if not 0 < network.size <= MAX_PARAMETERS:
        raise InputError(
            f"The network trains {network.size:,} weights; 1 to {MAX_PARAMETERS:,} are allowed."
        )
    scaler = FeatureScaler.for_channels(training, design.shape[0])
    start = DeepState(scaler, network, runner.parameters(), offsets, scales, bool(classes))
    runner.forward(
        start.parameters, np.zeros((2, encoding.width)), None
    )  # fail here, not in a task
    outcome = trained(start, training, classes, loss, settings)
    assert isinstance(outcome.state, DeepState)
    parameters = outcome.state.parameters.astype(np.float32)
    sample = (
        in_form(False, scaler.points(block.features))[block.w > 0]
        for block in training.sample.blocks
    )
    tiles = (
        tile
        for x in sample
        if len(x) > 1
        for tile in np.array_split(x, len(x) // network.tile_rows + 1)
    )
    network = replace(network, rest=runner.settle(parameters, tiles))
    return replace(outcome, state=replace(outcome.state, network=network, parameters=parameters))
