"""The forward and backward pass of fully connected layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkml_course.models.neural.core.network import Network
from sparkml_course.numerics.matrices import Array, Matrix, is_dense

_TILE_VALUES = 1 << 17

ACTIVATIONS = ("relu", "tanh", "sigmoid")
INITIALIZATIONS = ("auto", "glorot", "he")


class _Step(NamedTuple):
    weights: Array
    inputs: Matrix
    active: Array | None  # the inputs before dropout; None in the first layer
    kept: Array | None


@dataclass(frozen=True)
class Perceptron(Network):
    """As in MLlib, each layer's weights (inputs x outputs) are followed by its biases."""

    sizes: tuple[int, ...]
    activation: str
    dropout: float
    # The mean squared length of an input, which for sparse rows is far less than their width.
    input_energy: float

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def layers(self, parameters: Array) -> Iterator[tuple[Array, Array]]:
        """Views of each layer's weights and biases."""
        start = 0
        for inputs, outputs in pairwise(self.sizes):
            middle = start + inputs * outputs
            yield (
                parameters[start:middle].reshape(inputs, outputs),
                parameters[middle : middle + outputs],
            )
            start = middle + outputs

    @property
    def _fans(self) -> tuple[float, ...]:
        return self.input_energy, *self.sizes[1:-1]

    def initial(self, method: str, rng: np.random.Generator) -> Array:
        parameters = np.zeros(self.size, np.float32)
        is_he = method == "he" or (method == "auto" and self.activation == "relu")
        for (weights, biases), fan in zip(self.layers(parameters), self._fans, strict=True):
            limit = np.sqrt(6 / (fan if is_he else fan + len(biases)))
            weights[:] = rng.uniform(-limit, limit, weights.shape)
            biases[:] = rng.uniform(-limit, limit, len(biases))  # or every unit would bend at zero
        return parameters

    @property
    def tile_rows(self) -> int:
        return max(64, _TILE_VALUES // max(self.sizes[1:]))

    def step_scales(self) -> Array:
        counts = [(inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes)]
        return np.repeat(np.array(self._fans, np.float32) ** -0.5, counts)

    def is_penalised(self) -> Array:
        flags = np.ones(self.size, bool)
        for _, biases in self.layers(flags):
            biases[:] = False
        return flags

    def forward(
        self, parameters: Array, x: Matrix, rng: np.random.Generator | None = None
    ) -> tuple[Array, list[_Step]]:
        tape: list[_Step] = []
        for weights, biases in self.layers(parameters):
            active = kept = None
            if tape:
                x = active = self._activated(x)
                if rng and self.dropout:
                    is_kept = rng.random(x.shape, np.float32) >= self.dropout
                    kept = is_kept * np.float32(1 / (1 - self.dropout))
                    x = x * kept
            tape.append(_Step(weights, x, active, kept))
            x = x @ weights
            x += biases
        return x, tape

    def _activated(self, sums: Array) -> Array:
        if self.activation == "relu":
            return np.maximum(sums, 0, out=sums)
        if self.activation == "tanh":
            return np.tanh(sums, out=sums)
        return 0.5 + 0.5 * np.tanh(0.5 * sums)

    def _slopes(self, tape: list[_Step], slope: Array) -> Iterator[tuple[_Step, Array]]:
        """In each layer's outputs, from the last layer back."""
        for step in reversed(tape):
            yield step, slope
            if (active := step.active) is not None:
                slope = slope @ step.weights.T
                if self.activation == "relu":
                    slope *= active > 0
                else:
                    slope *= (1 - active) * (1 + active if self.activation == "tanh" else active)
                if step.kept is not None:
                    slope *= step.kept

    def gradient(self, tape: list[_Step], slope: Array) -> Array:
        gradient, ones = np.empty(self.size, slope.dtype), np.ones(len(slope), slope.dtype)
        layers = reversed(list(self.layers(gradient)))
        for (weights, biases), (step, own) in zip(layers, self._slopes(tape, slope), strict=True):
            if is_dense(step.inputs):
                np.matmul(step.inputs.T, own, out=weights)
            else:
                weights[:] = step.inputs.T @ own
            np.matmul(ones, own, out=biases)
        return gradient

    def input_gradient(self, tape: list[_Step], slope: Array) -> Array:
        *_, (first, own) = self._slopes(tape, slope)
        return own @ first.weights.T
