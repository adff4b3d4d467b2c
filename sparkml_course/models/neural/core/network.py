"""This module defines what the training loop needs of a neural network."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from sparkml_course.numerics.matrices import Array, Matrix


class Network(ABC):
    """A network is a differentiable function of one flat array of parameters."""

    default_batch_size: ClassVar[int] = 256
    min_replica_rows: ClassVar[int] = 20_000  # fewer rows teach too little between averages

    @property
    @abstractmethod
    def size(self) -> int:
        """This is the number of trainable parameters."""

    @property
    def multiplications_per_row(self) -> float:
        """This is about how many multiplications one dense row takes."""
        return self.size

    @property
    @abstractmethod
    def tile_rows(self) -> int:
        """This is how many rows to score at once."""

    def augment(self, x: Matrix, y: Array, rng: np.random.Generator) -> tuple[Matrix, Array]:
        """Return a training batch after random data augmentation. By default there is none."""
        return x, y

    @abstractmethod
    def learning_rate_scales(self) -> Array:
        """Return each parameter's natural magnitude, which multiplies its learning rate."""

    @abstractmethod
    def penalty_mask(self) -> Array:
        """Return a flag for each parameter that says whether the penalty applies to it."""

    @abstractmethod
    def forward(
        self, parameters: Array, x: Matrix, rng: np.random.Generator | None = None
    ) -> tuple[Array, Any]:
        """Return the outputs, as rows x outputs, and what the backward pass needs saved.

        Passing `rng` selects training mode, in which dropout applies.
        """

    @abstractmethod
    def gradient(self, saved: Any, grad_output: Array) -> Array:
        """Return the gradient for the parameters, given the gradient for the outputs."""

    @abstractmethod
    def input_gradient(self, saved: Any, grad_output: Array) -> Array:
        """Return the gradient for the inputs, rows x features, given that for the outputs."""
