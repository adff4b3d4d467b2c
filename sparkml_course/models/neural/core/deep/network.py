"""A PyTorch module's design, and the module as a `Network`."""

import importlib.util
import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.format import trust
from sparkml_course.models.neural.core.network import Network
from sparkml_course.numerics.matrices import Array, Matrix, in_form

ARCHITECTURES = ("conv", "resnet", "unet", "rnn", "lstm", "transformer")

_TILE_VALUES = 1 << 22
_MIN_FAN_IN = 25  # a step that suits one input would be far too long


def require_torch() -> None:
    if not importlib.util.find_spec("torch"):
        raise InputError(
            "Deep networks need PyTorch, on the driver and the executors: "
            "pip install 'sparkml-course[deep]'."
        )


@dataclass(frozen=True)
class Design:
    architecture: str  # one of ours, or module:name
    shape: tuple[int, ...]  # of a row, channels first
    channels: int
    blocks: int
    kernel: int
    heads: int
    dropout: float
    shift: int
    flips: bool

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            trust.require(self.architecture)
        elif (
            self.shape
            and len(self.shape) not in (2, 3)[: 1 + (self.architecture in ARCHITECTURES[:3])]
        ):
            images = " or [channels, height, width]" * (self.architecture in ARCHITECTURES[:3])
            raise InputError(f"For {self.architecture}, inputShape is [channels, steps]{images}.")
        if self.architecture == "transformer" and self.channels % self.heads:
            raise InputError("numChannels must be a multiple of numHeads.")

    def runner(self, outputs: int, seed: int = 0) -> Any:
        require_torch()
        from sparkml_course.models.neural.core.deep.runner import Runner

        return Runner(self, outputs, seed)


@dataclass(frozen=True)
class TorchNetwork(Network):
    design: Design
    outputs: int
    layout: Array  # each tensor's size, and the inputs behind one of its outputs
    seed: int  # which makes the weights that are not trained
    rest: Array | None = None  # those, and any running statistics, once it is fitted
    usual_batch_rows = 64
    min_replica_rows = 5000

    def __getstate__(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @cached_property
    def runner(self) -> Any:
        runner = self.design.runner(self.outputs, self.seed)
        if self.rest is not None:
            runner.restore(self.rest)
        return runner

    @property
    def size(self) -> int:
        return int(self.layout[:, 0].sum())

    @property
    def row_work(self) -> float:
        return self.size * math.prod(self.design.shape[1:]) ** 0.5  # weights are shared by places

    @property
    def tile_rows(self) -> int:
        places = math.prod(self.design.shape[1:])
        attention = places * self.design.heads * (self.design.architecture == "transformer")
        return max(2, _TILE_VALUES // (places * max(self.design.channels, attention)))

    def step_scales(self) -> Array:
        sizes, fan_in = self.layout.T
        return np.repeat(
            np.where(fan_in, np.maximum(fan_in, _MIN_FAN_IN), 100) ** -0.5, sizes
        ).astype(np.float32)

    def is_penalised(self) -> Array:
        return np.repeat(self.layout[:, 1] > 0, self.layout[:, 0])

    def augmented(self, x: Matrix, y: Array, rng: np.random.Generator) -> tuple[Matrix, Array]:
        """Each row moves by its own draw, repeating its edges. A U-Net's label moves with it."""
        design, count = self.design, len(y)
        if not (design.shift or design.flips):
            return x, y
        sources = np.zeros((count, 1), int)
        for axis, size in enumerate(design.shape[1:], 2):
            own = (
                np.arange(size) + rng.integers(-design.shift, design.shift + 1, (count, 1))
            ).clip(0, size - 1)
            if design.flips and axis == len(design.shape):
                own = np.where(rng.random((count, 1)) < 0.5, own[:, ::-1], own)
            sources = (sources[:, :, None] * size + own[:, None, :]).reshape(count, -1)

        def moved(values: Array) -> Array:
            by_channel = values.reshape(count, -1, sources.shape[1])
            return np.take_along_axis(by_channel, sources[:, None, :], 2).reshape(count, -1)

        return moved(x), moved(y) if design.architecture == "unet" else y

    def forward(
        self, parameters: Array, x: Matrix, rng: np.random.Generator | None = None
    ) -> tuple[Array, Any]:
        return self.runner.forward(parameters, in_form(False, x), rng)

    def gradient(self, tape: Any, slope: Array) -> Array:
        return self.runner.backward(tape, slope, to_inputs=False)

    def input_gradient(self, tape: Any, slope: Array) -> Array:
        return self.runner.backward(tape, slope, to_inputs=True).reshape(len(slope), -1)
