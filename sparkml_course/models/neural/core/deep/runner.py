"""A module on this process's device, seen as a function of one flat array of parameters."""

import math
import pkgutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from sparkml_course.errors import InputError
from sparkml_course.models.neural.core.deep.architectures import BUILDERS
from sparkml_course.numerics.matrices import Array

_ONE_AT_A_TIME = threading.RLock()  # PyTorch's random state is the process's


def _device() -> Any:
    """The GPU that Spark has assigned to the running task, if any."""
    spark = sys.modules.get("pyspark")
    context = spark and spark.TaskContext.get()
    if not (context and (gpus := context.resources().get("gpu")) and torch.cuda.is_available()):
        return torch.device("cpu")
    # A container that is shown only its own GPU numbers it zero.
    address = gpus.addresses[0]
    return torch.device(
        "cuda",
        int(address) if address.isdigit() and int(address) < torch.cuda.device_count() else 0,
    )


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Without disturbing the user's own draws."""
    with _ONE_AT_A_TIME, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        yield


def _flat(tensors: Iterable[Any]) -> Array:
    return torch.cat(
        [torch.zeros(0), *(t.detach().reshape(-1).float().cpu() for t in tensors)]
    ).numpy()


def _fill(tensors: list[Any], values: Array) -> None:
    sizes = [tensor.numel() for tensor in tensors]
    if sum(sizes) != len(values):
        raise InputError("The network's code no longer matches its saved weights.")
    with torch.no_grad():
        for tensor, own in zip(
            tensors, torch.tensor(values).split(sizes) if sizes else (), strict=True
        ):
            tensor.copy_(own.view_as(tensor))


class Runner:
    def __init__(self, design: Any, outputs: int, seed: int = 0) -> None:
        with _seeded(seed):
            if design.architecture in BUILDERS:
                module = BUILDERS[design.architecture](design, outputs)
            else:
                module = _users_own(design, outputs)
        self._shape, self._outputs, self._device = design.shape, outputs, _device()
        self._is_ours = design.architecture in BUILDERS  # whose layers all take channels last
        self.module = module.float().to(self._device)
        self._tensors = [tensor for tensor in module.parameters() if tensor.requires_grad]
        # Frozen weights and running statistics: saved, but not trained.
        self._rest = [
            t
            for t in (*module.parameters(), *module.buffers())
            if not t.requires_grad and t.is_floating_point()
        ]
        self._norms = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
        self._held: Array | None = None
        self._is_training: bool | None = None
        self._is_settled = False

    def parameters(self) -> Array:
        return _flat(self._tensors)

    def layout(self) -> list[tuple[int, int]]:
        """Each tensor's size, and the inputs behind each output: none for a bias or a gain."""
        return [(t.numel(), math.prod(t.shape[1:]) * (t.ndim > 1)) for t in self._tensors]

    def settle(self, parameters: Array, tiles: Iterable[Array]) -> Array:
        """What is not trained, with batch normalisation's statistics taken from these rows."""
        for layer in self._norms:
            layer.reset_running_stats()
            layer.momentum = None
        for tile in tiles if self._norms else ():
            self.forward(parameters, tile, None)
        return _flat(self._rest)

    def restore(self, rest: Array) -> None:
        _fill(self._rest, rest)
        self._is_settled = True

    def forward(
        self, parameters: Array, x: Array, rng: np.random.Generator | None
    ) -> tuple[Array, Any]:
        if parameters is not self._held:  # a step makes a new array, and never changes the old
            _fill(self._tensors, parameters)
            self._held = parameters
        inputs = torch.tensor(x, dtype=torch.float32, device=self._device).view(-1, *self._shape)
        if self._is_training is not (is_training := rng is not None):
            self._is_training = is_training
            self.module.train(is_training)
        for layer in self._norms:  # until they are settled, by each batch's own statistics
            layer.train(not self._is_settled and len(x) > 1)
        # Adversaries need a way back through steady outputs too, but a fitted model does not.
        with (
            torch.set_grad_enabled(not self._is_settled),
            _seeded(int(rng.integers(2**62))) if rng else nullcontext(),
        ):
            inputs.requires_grad_(not self._is_settled)
            is_image = len(self._shape) == 3 and self._is_ours
            outputs = self.module(
                inputs.to(memory_format=torch.channels_last) if is_image else inputs
            )
        if outputs.numel() != len(x) * self._outputs:
            raise InputError(
                f"The network gives {tuple(outputs.shape)}, not {self._outputs} values a row."
            )
        return outputs.detach().reshape(len(x), -1).cpu().numpy(), (inputs, outputs)

    def backward(self, tape: Any, slope: Array, to_inputs: bool) -> Array:
        inputs, outputs = tape
        pull = torch.tensor(slope, device=self._device).view(outputs.shape)
        wanted = [inputs] if to_inputs else self._tensors
        return _flat(
            torch.autograd.grad(outputs, wanted, pull, retain_graph=True, materialize_grads=True)
        )


def _users_own(design: Any, outputs: int) -> Any:
    try:
        make = pkgutil.resolve_name(design.architecture)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{design.architecture} must be importable here and on the executors: {error}"
        ) from None
    if not isinstance(module := make(design.shape, outputs), torch.nn.Module):
        raise InputError(f"{design.architecture}(shape, outputs) must give a torch.nn.Module.")
    return module
