"""This module describes a PyTorch module, and presents it to the training loop as a `Network`."""

import importlib.util
import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.format import trust
from sparkml_course.models.neural.core.network import Network
from sparkml_course.numerics.matrices import Array, Matrix, to_format

_CONVOLUTIONAL = ("conv", "resnet", "unet")
ARCHITECTURES = (*_CONVOLUTIONAL, "rnn", "lstm", "transformer")

_TILE_VALUES = 1 << 22
_MIN_FAN_IN = 25  # a learning rate scaled for a fan-in of one would be far too large


def require_torch() -> None:
    """Raise an error that says what to install if PyTorch is missing."""
    if not importlib.util.find_spec("torch"):
        raise InputError(
            "Deep networks need PyTorch, on the driver and the executors: "
            "pip install 'sparkml-course[deep]'."
        )


@dataclass(frozen=True)
class ModuleConfig:
    """A module config holds what is needed to build the same PyTorch module in any process."""

    architecture: str  # one of ARCHITECTURES, or the user's own as module:name
    shape: tuple[int, ...]  # one row's shape, channels first; empty until it is inferred
    channels: int
    blocks: int
    kernel_size: int
    heads: int
    dropout: float
    max_shift: int  # augmentation shifts a row by up to this many positions along each axis
    flips: bool  # whether augmentation mirrors rows along the last axis

    def __post_init__(self) -> None:
        takes_images = self.architecture in _CONVOLUTIONAL
        if self.architecture not in ARCHITECTURES:
            trust.require_trusted(self.architecture)
        elif len(self.shape) not in ((0, 2, 3) if takes_images else (0, 2)):
            images = " or [channels, height, width]" * takes_images
            raise InputError(f"For {self.architecture}, inputShape is [channels, steps]{images}.")
        if self.architecture == "transformer" and self.channels % self.heads:
            raise InputError("numChannels must be a multiple of numHeads.")

    def runner(self, outputs: int, seed: int = 0) -> Any:
        """Build the module, with initial weights drawn from `seed`, and return its runner."""
        require_torch()
        from sparkml_course.models.neural.core.deep.runner import ModuleRunner

        return ModuleRunner(self, outputs, seed)


@dataclass(frozen=True)
class TorchNetwork(Network):
    """A torch network is a `Network` that PyTorch computes. It pickles without its module."""

    config: ModuleConfig
    outputs: int
    layout: Array  # trainable tensors x 2: each one's size and fan-in
    seed: int  # lets every process initialise the frozen weights alike
    frozen_state: Array | None = None  # frozen weights and running statistics, once fitted
    default_batch_size = 64
    min_replica_rows = 5000

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def runner(self) -> Any:
        """The runner is built on first use in each process."""
        runner = self.config.runner(self.outputs, self.seed)
        if self.frozen_state is not None:
            runner.load_frozen_state(self.frozen_state)
        return runner

    @property
    def size(self) -> int:
        return int(self.layout[:, 0].sum())

    @property
    def multiplications_per_row(self) -> float:
        # Each weight is used at many positions.
        return self.size * math.prod(self.config.shape[1:]) ** 0.5

    @property
    def tile_rows(self) -> int:
        positions = math.prod(self.config.shape[1:])
        attention = positions * self.config.heads * (self.config.architecture == "transformer")
        return max(2, _TILE_VALUES // (positions * max(self.config.channels, attention)))

    def learning_rate_scales(self) -> Array:
        sizes, fan_in = self.layout.T
        scales = np.where(fan_in, np.maximum(fan_in, _MIN_FAN_IN), 100) ** -0.5
        return np.repeat(scales, sizes).astype(np.float32)

    def penalty_mask(self) -> Array:
        return np.repeat(self.layout[:, 1] > 0, self.layout[:, 0])

    def augment(self, x: Matrix, y: Array, rng: np.random.Generator) -> tuple[Matrix, Array]:
        """Shift and flip each row at random, padding with its edge values.

        A U-Net's label is transformed in the same way as its row.
        """
        config, count = self.config, len(y)
        if not (config.max_shift or config.flips):
            return x, y
        sources = np.zeros((count, 1), int)
        for axis, size in enumerate(config.shape[1:], 2):
            shifts = rng.integers(-config.max_shift, config.max_shift + 1, (count, 1))
            indices = (np.arange(size) + shifts).clip(0, size - 1)
            if config.flips and axis == len(config.shape):
                indices = np.where(rng.random((count, 1)) < 0.5, indices[:, ::-1], indices)
            sources = (sources[:, :, None] * size + indices[:, None, :]).reshape(count, -1)

        def transform(values: Array) -> Array:
            by_channel = values.reshape(count, -1, sources.shape[1])
            return np.take_along_axis(by_channel, sources[:, None, :], 2).reshape(count, -1)

        return transform(x), transform(y) if config.architecture == "unet" else y

    def forward(
        self, parameters: Array, x: Matrix, rng: np.random.Generator | None = None
    ) -> tuple[Array, Any]:
        return self.runner.forward(parameters, to_format(False, x), rng)

    def gradient(self, saved: Any, grad_output: Array) -> Array:
        return self.runner.backward(saved, grad_output, to_inputs=False)

    def input_gradient(self, saved: Any, grad_output: Array) -> Array:
        flat = self.runner.backward(saved, grad_output, to_inputs=True)
        return flat.reshape(len(grad_output), -1)
