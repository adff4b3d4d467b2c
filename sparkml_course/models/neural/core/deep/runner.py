"""This module runs a PyTorch module as a function of one flat NumPy array of parameters."""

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

_RANDOM_STATE_LOCK = threading.RLock()  # all threads share PyTorch's random state


def _device() -> Any:
    """Return the GPU that Spark has assigned to the running task, or else the CPU."""
    spark = sys.modules.get("pyspark")
    context = spark and spark.TaskContext.get()
    if not (context and (gpus := context.resources().get("gpu")) and torch.cuda.is_available()):
        return torch.device("cpu")
    # A container that is shown only its own GPU numbers it zero.
    address = gpus.addresses[0]
    is_visible = address.isdigit() and int(address) < torch.cuda.device_count()
    return torch.device("cuda", int(address) if is_visible else 0)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch's generator within the block, and then restore the user's random state."""
    with _RANDOM_STATE_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        yield


def _flatten(tensors: Iterable[Any]) -> Array:
    parts = (tensor.detach().reshape(-1).float().cpu() for tensor in tensors)
    return torch.cat([torch.zeros(0), *parts]).numpy()


def _copy_into(tensors: list[Any], values: Array) -> None:
    sizes = [tensor.numel() for tensor in tensors]
    if sum(sizes) != len(values):
        raise InputError("The network's code no longer matches its saved weights.")
    parts = torch.tensor(values).split(sizes) if sizes else ()
    with torch.no_grad():
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view_as(tensor))


class ModuleRunner:
    """A module runner owns one PyTorch module on this process's device."""

    def __init__(self, config: Any, outputs: int, seed: int = 0) -> None:
        with _seeded(seed):
            module = BUILDERS.get(config.architecture, _build_user_module)(config, outputs)
        self._shape, self._outputs, self._device = config.shape, outputs, _device()
        # Only the built-in architectures are known to accept the channels-last memory format.
        self._channels_last = config.architecture in BUILDERS and len(config.shape) == 3
        self.module = module.float().to(self._device)
        self._trainable = [tensor for tensor in module.parameters() if tensor.requires_grad]
        # Frozen weights and running statistics are saved, but not trained.
        tensors = (*module.parameters(), *module.buffers())
        self._frozen = [t for t in tensors if not t.requires_grad and t.is_floating_point()]
        self._batch_norms = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
        self._loaded_parameters: Array | None = None
        self._is_training: bool | None = None
        self._is_fitted = False

    def parameters(self) -> Array:
        """Return the trainable parameters as one flat float32 array."""
        return _flatten(self._trainable)

    def layout(self) -> list[tuple[int, int]]:
        """Return each trainable tensor's size and fan-in. A bias or a gain has a fan-in of zero."""
        return [(t.numel(), math.prod(t.shape[1:]) * (t.ndim > 1)) for t in self._trainable]

    def compute_frozen_state(self, parameters: Array, tiles: Iterable[Array]) -> Array:
        """Return the untrained tensors, with batch normalisation's statistics from these rows."""
        for layer in self._batch_norms:
            layer.reset_running_stats()
            layer.momentum = None
        for tile in tiles if self._batch_norms else ():
            self.forward(parameters, tile, None)
        return _flatten(self._frozen)

    def load_frozen_state(self, frozen_state: Array) -> None:
        """Load what `compute_frozen_state` returned, and use the module only for scoring."""
        _copy_into(self._frozen, frozen_state)
        self._is_fitted = True

    def forward(
        self, parameters: Array, x: Array, rng: np.random.Generator | None
    ) -> tuple[Array, Any]:
        """Return the outputs, as rows x outputs, and the tensors that `backward` needs.

        Passing `rng` selects training mode, in which dropout applies.
        """
        # Identity is enough, since an optimiser step makes a new array and never changes the old.
        if parameters is not self._loaded_parameters:
            _copy_into(self._trainable, parameters)
            self._loaded_parameters = parameters
        inputs = torch.tensor(x, dtype=torch.float32, device=self._device).view(-1, *self._shape)
        if self._is_training is not (is_training := rng is not None):
            self._is_training = is_training
            self.module.train(is_training)
        # Until the model is fitted, batch normalisation uses each batch's own statistics.
        for layer in self._batch_norms:
            layer.train(not self._is_fitted and len(x) > 1)
        # Adversarial training needs gradients in evaluation mode too, but a fitted model does not.
        with (
            torch.set_grad_enabled(not self._is_fitted),
            _seeded(int(rng.integers(2**62))) if rng else nullcontext(),
        ):
            inputs.requires_grad_(not self._is_fitted)
            batch = inputs.to(memory_format=torch.channels_last) if self._channels_last else inputs
            outputs = self.module(batch)
        if outputs.numel() != len(x) * self._outputs:
            raise InputError(
                f"The network gives {tuple(outputs.shape)}, not {self._outputs} values a row."
            )
        return outputs.detach().reshape(len(x), -1).cpu().numpy(), (inputs, outputs)

    def backward(self, saved: Any, grad_output: Array, to_inputs: bool) -> Array:
        """Return the flat gradient for the inputs if `to_inputs`, or else for the parameters."""
        inputs, outputs = saved
        grad = torch.tensor(grad_output, device=self._device).view(outputs.shape)
        targets = [inputs] if to_inputs else self._trainable
        options = {"retain_graph": True, "materialize_grads": True}
        return _flatten(torch.autograd.grad(outputs, targets, grad, **options))


def _build_user_module(config: Any, outputs: int) -> Any:
    try:
        factory = pkgutil.resolve_name(config.architecture)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{config.architecture} must be importable here and on the executors: {error}"
        ) from None
    if not isinstance(module := factory(config.shape, outputs), torch.nn.Module):
        raise InputError(f"{config.architecture}(shape, outputs) must give a torch.nn.Module.")
    return module
