"""A fitted perceptron."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.algorithms.fitted import PointState
from sparkml_course.algorithms.networks.perceptron import ACTIVATIONS, Perceptron
from sparkml_course.errors import InputError
from sparkml_course.inputs.raw import RawFeatures
from sparkml_course.inputs.space import Space
from sparkml_course.numerics.losses import softmax
from sparkml_course.numerics.matrices import Array, ratio

_TILE_VALUES = 1 << 17


@dataclass(frozen=True)
class PerceptronState(PointState):
    network: Perceptron
    parameters: Array  # for the scaled inputs and outputs
    offsets: Array  # of the outputs
    scales: Array
    is_class: bool
    validation_history: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not (
            self.parameters.shape == (self.network.size,)
            and self.offsets.shape == self.scales.shape == self.network.sizes[-1:]
            and self.network.sizes[0] == self.width
            and self.network.activation in ACTIVATIONS
        ):
            raise InputError("The weights do not match the layers.")

    @property
    def outputs(self) -> int:
        return len(self.offsets)

    @property
    def has_probability(self) -> bool:
        return self.is_class

    def raw(self, features: RawFeatures) -> Array:
        """In double precision, so that a row's result does not depend on its batch."""
        x, step = self.space.points(features), max(64, _TILE_VALUES // max(self.network.sizes[1:]))
        tiles = (x[start : start + step] for start in range(0, x.shape[0], step))
        raw = np.concatenate([self.network.forward(self.parameters, tile)[0] for tile in tiles])
        return raw * self.scales + self.offsets

    def probability(self, raw: Array) -> Array:
        return softmax(raw)

    def unscaled_parameters(self) -> Array:
        """Those of the same network on the encoded features and the labels as they are."""
        parameters = self.parameters.copy()
        layers = list(self.network.layers(parameters))
        (first, first_biases), (last, last_biases) = layers[0], layers[-1]
        first *= self.space.inverse_scale[:, None]
        first_biases -= self.space.centre @ first
        last *= self.scales
        last_biases[:] = last_biases * self.scales + self.offsets
        return parameters


def scaled_parameters(
    given: Array, network: Perceptron, space: Space, offsets: Array, scales: Array
) -> Array:
    """The reverse of `unscaled_parameters`."""
    parameters = np.array(given, float)
    layers = list(network.layers(parameters))
    (first, first_biases), (last, last_biases) = layers[0], layers[-1]
    first_biases += space.centre @ first
    first *= ratio(1, space.inverse_scale)[:, None]
    last *= ratio(1, scales)
    last_biases[:] = ratio(last_biases - offsets, scales)
    return parameters.astype(np.float32)
