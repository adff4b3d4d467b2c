"""What training needs of a network. Its parameters are one flat array."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from sparkml_course.numerics.matrices import Array, Matrix


class Network(ABC):
    usual_batch_rows: ClassVar[int] = 256
    min_replica_rows: ClassVar[int] = 20_000  # fewer would learn too little between averages

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    def row_work(self) -> float:
        """About how many multiplications a dense row takes."""
        return self.size

    @property
    @abstractmethod
    def tile_rows(self) -> int:
        """How many rows to score at once."""

    def augmented(self, x: Matrix, y: Array, rng: np.random.Generator) -> tuple[Matrix, Array]:
        return x, y

    @abstractmethod
    def step_scales(self) -> Array:
        """Per parameter, about its natural size."""

    @abstractmethod
    def is_penalised(self) -> Array: ...

    @abstractmethod
    def forward(
        self, parameters: Array, x: Matrix, rng: np.random.Generator | None = None
    ) -> tuple[Array, Any]:
        """The outputs, and a tape for going back. It is training, with dropout, given `rng`."""

    @abstractmethod
    def gradient(self, tape: Any, slope: Array) -> Array:
        """In the parameters, given that in the outputs."""

    @abstractmethod
    def input_gradient(self, tape: Any, slope: Array) -> Array: ...
