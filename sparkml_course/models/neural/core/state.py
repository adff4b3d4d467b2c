"""This module holds the fitted state of neural networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkml_course.core.state import ScaledState
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.errors import InputError
from sparkml_course.models.neural.core.perceptron import ACTIVATIONS
from sparkml_course.numerics.matrices import Array, ratio, tile_slices
from sparkml_course.optim.losses import softmax


@dataclass(frozen=True)
class NetworkState(ScaledState):
    """A network state holds a network, its parameters, and its input and output scaling."""

    network: Any
    parameters: Array  # for the scaled inputs and outputs
    offsets: Array  # the network's outputs are multiplied by `scales`, and then these are added
    scales: Array
    is_class: bool
    validation_history: tuple[float, ...] = ()  # the mean validation loss after each epoch

    def _check_shapes(self, inputs: int, outputs: int) -> None:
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
        x = self.scaler.points(features)
        tiles = (x[rows] for rows in tile_slices(x.shape[0], self.network.tile_rows))
        raw = np.concatenate([self.network.forward(self.parameters, tile)[0] for tile in tiles])
        return raw * self.scales + self.offsets

    def probability(self, raw: Array) -> Array:
        return softmax(raw)


@dataclass(frozen=True)
class PerceptronState(NetworkState):
    """A perceptron state is a fitted multilayer perceptron.

    Once fitted, its parameters are doubles, so that a row's result does not depend on its batch.
    """

    def __post_init__(self) -> None:
        self._check_shapes(self.network.sizes[0], self.network.sizes[-1])
        if self.network.activation not in ACTIVATIONS:
            raise InputError(f"There is no activation '{self.network.activation}'.")

    def unscaled_parameters(self) -> Array:
        """Return the parameters of the same function on unscaled encoded features and labels."""
        parameters = self.parameters.copy()
        layers = list(self.network.layers(parameters))
        (first, first_biases), (last, last_biases) = layers[0], layers[-1]
        first *= self.scaler.inverse_scale[:, None]
        first_biases -= self.scaler.center @ first
        last *= self.scales
        last_biases[:] = last_biases * self.scales + self.offsets
        return parameters

    def with_unscaled_parameters(self, unscaled: Sequence[float]) -> PerceptronState:
        """Return a state to train from these parameters, reversing `unscaled_parameters`."""
        parameters = np.array(unscaled, float)
        layers = list(self.network.layers(parameters))
        (first, first_biases), (last, last_biases) = layers[0], layers[-1]
        first_biases += self.scaler.center @ first
        first *= ratio(1, self.scaler.inverse_scale)[:, None]
        last *= ratio(1, self.scales)
        last_biases[:] = ratio(last_biases - self.offsets, self.scales)
        return replace(self, parameters=parameters.astype(np.float32))
