"""This module implements the forward and backward passes of a multilayer perceptron, in NumPy."""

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


class _SavedLayer(NamedTuple):
    """A saved layer holds what one layer's forward pass leaves for the backward pass."""

    weights: Array
    inputs: Matrix
    activations: Array | None  # the inputs before dropout; None in the first layer
    dropout_mask: Array | None  # zero where a unit was dropped, and otherwise 1 / (1 - dropout)


@dataclass(frozen=True)
class Perceptron(Network):
    """A perceptron is a stack of fully connected layers, of which the last is linear.

    As in MLlib, each layer's weights (inputs x outputs) are followed by its biases in the
    parameters.
    """

    sizes: tuple[int, ...]  # the widths of the input, each hidden layer and the output
    activation: str
    dropout: float
    # The mean squared norm of an input row serves as the first layer's fan-in. For sparse rows it
    # is far less than their width.
    mean_squared_norm: float

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def layers(self, parameters: Array) -> Iterator[tuple[Array, Array]]:
        """Yield views of each layer's weights and biases within a flat array."""
        start = 0
        for inputs, outputs in pairwise(self.sizes):
            middle, end = start + inputs * outputs, start + (inputs + 1) * outputs
            yield parameters[start:middle].reshape(inputs, outputs), parameters[middle:end]
            start = end

    @property
    def _fan_ins(self) -> tuple[float, ...]:
        return self.mean_squared_norm, *self.sizes[1:-1]

    def initial_parameters(self, method: str, rng: np.random.Generator) -> Array:
        """Draw float32 parameters by He's or Glorot's uniform rule. "auto" takes He's for ReLU."""
        parameters = np.zeros(self.size, np.float32)
        is_he = method == "he" or (method == "auto" and self.activation == "relu")
        for (weights, biases), fan_in in zip(self.layers(parameters), self._fan_ins, strict=True):
            limit = np.sqrt(6 / (fan_in if is_he else fan_in + len(biases)))
            weights[:] = rng.uniform(-limit, limit, weights.shape)
            # Zero biases would put every unit's nonlinearity at the origin.
            biases[:] = rng.uniform(-limit, limit, len(biases))
        return parameters

    @property
    def tile_rows(self) -> int:
        return max(64, _TILE_VALUES // max(self.sizes[1:]))

    def learning_rate_scales(self) -> Array:
        counts = [(inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes)]
        return np.repeat(np.array(self._fan_ins, np.float32) ** -0.5, counts)

    def penalty_mask(self) -> Array:
        flags = np.ones(self.size, bool)
        for _, biases in self.layers(flags):
            biases[:] = False
        return flags

    def forward(
        self, parameters: Array, x: Matrix, rng: np.random.Generator | None = None
    ) -> tuple[Array, list[_SavedLayer]]:
        saved: list[_SavedLayer] = []
        for weights, biases in self.layers(parameters):
            activations = dropout_mask = None
            if saved:
                x = activations = self._activate(x)
                if rng and self.dropout:
                    is_kept = rng.random(x.shape, np.float32) >= self.dropout
                    dropout_mask = is_kept * np.float32(1 / (1 - self.dropout))
                    x = x * dropout_mask
            saved.append(_SavedLayer(weights, x, activations, dropout_mask))
            x = x @ weights
            x += biases
        return x, saved

    def _activate(self, sums: Array) -> Array:
        if self.activation == "relu":
            return np.maximum(sums, 0, out=sums)
        if self.activation == "tanh":
            return np.tanh(sums, out=sums)
        return 0.5 + 0.5 * np.tanh(0.5 * sums)

    def _backward(
        self, saved: list[_SavedLayer], grad: Array
    ) -> Iterator[tuple[_SavedLayer, Array]]:
        """Yield each layer, last first, with the gradient for its outputs before activation."""
        for layer in reversed(saved):
            yield layer, grad
            if (a := layer.activations) is not None:
                grad = grad @ layer.weights.T
                if self.activation == "relu":
                    grad *= a > 0
                else:
                    grad *= (1 - a) * (1 + a if self.activation == "tanh" else a)
                if layer.dropout_mask is not None:
                    grad *= layer.dropout_mask

    def gradient(self, saved: list[_SavedLayer], grad_output: Array) -> Array:
        gradient = np.empty(self.size, grad_output.dtype)
        ones = np.ones(len(grad_output), grad_output.dtype)
        layers = list(self.layers(gradient))
        for layer, grad in self._backward(saved, grad_output):
            weights, biases = layers.pop()
            if is_dense(layer.inputs):
                np.matmul(layer.inputs.T, grad, out=weights)
            else:
                weights[:] = layer.inputs.T @ grad
            np.matmul(ones, grad, out=biases)
        return gradient

    def input_gradient(self, saved: list[_SavedLayer], grad_output: Array) -> Array:
        *_, (first, grad) = self._backward(saved, grad_output)
        return grad @ first.weights.T
