"""Fitted networks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_course.core.state import ScaledState
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.scaling import FeatureScaler
from sparkml_course.errors import InputError
from sparkml_course.models.neural.core.perceptron import ACTIVATIONS, Perceptron
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.optim.losses import softmax


@dataclass(frozen=True)
class NetworkState(ScaledState):
    network: Any
    parameters: Array  # for the scaled inputs and outputs
    offsets: Array  # of the outputs
    scales: Array
    is_class: bool
    validation_history: tuple[float, ...] = ()

    def _check(self, inputs: int, outputs: int) -> None:
        if not (
            self.parameters.shape == (self.network.size,)
            and self.offsets.shape == self.scales.shape == (outputs,)
            and inputs == self.width
        ):
            raise InputError("The weights do not match the layers.")

    @property
    def outputs(self) -> int:
        return len(self.offsets)

    @property
    def has_probability(self) -> bool:
        return self.is_class

    def raw(self, features: RawFeatures) -> Array:
        x, step = self.scaler.points(features), self.network.tile_rows
        tiles = (x[start : start + step] for start in range(0, x.shape[0], step))
        raw = np.concatenate([self.network.forward(self.parameters, tile)[0] for tile in tiles])
        return raw * self.scales + self.offsets

    def probability(self, raw: Array) -> Array:
        return softmax(raw)


@dataclass(frozen=True)
class PerceptronState(NetworkState):
    """Its parameters are doubles, so that a row's result does not depend on its batch."""

    def __post_init__(self) -> None:
        self._check(self.network.sizes[0], self.network.sizes[-1])
        if self.network.activation not in ACTIVATIONS:
            raise InputError(f"There is no activation '{self.network.activation}'.")

    def unscaled_parameters(self) -> Array:
        """Those of the same network on the encoded features and the labels as they are."""
        parameters = self.parameters.copy()
        layers = list(self.network.layers(parameters))
        (first, first_biases), (last, last_biases) = layers[0], layers[-1]
        first *= self.scaler.inverse_scale[:, None]
        first_biases -= self.scaler.center @ first
        last *= self.scales
        last_biases[:] = last_biases * self.scales + self.offsets
        return parameters


def scaled_parameters(
    given: Array, network: Perceptron, scaler: FeatureScaler, offsets: Array, scales: Array
) -> Array:
    """The reverse of `unscaled_parameters`."""
    parameters = np.array(given, float)
    layers = list(network.layers(parameters))
    (first, first_biases), (last, last_biases) = layers[0], layers[-1]
    first_biases += scaler.center @ first
    first *= ratio(1, scaler.inverse_scale)[:, None]
    last *= ratio(1, scales)
    last_biases[:] = ratio(last_biases - offsets, scales)
    return parameters.astype(np.float32)
