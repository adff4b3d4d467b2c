"""The kernels of kernel machines, and their weighted sums."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.numerics.distances import Pairwise, squared_lengths
from sparkml_course.numerics.matrices import Array, Matrix, in_form_of, ratio, subtract_row

KERNELS = ("linear", "rbf", "polynomial", "laplacian", "cosine", "sigmoid")
TILE_VALUES = 1 << 21


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float
    degree: int
    coef0: float
    weight: float = 1.0


class Landmarks:
    def __init__(self, points: Matrix) -> None:
        self._plain, self._points = Pairwise(points), points

    @cached_property
    def _origin(self) -> Array:
        """Only of the columns far from zero, which are not sparse."""
        mean = self._points.mean(axis=0)
        return mean * (2 * mean**2 > (self._points * self._points).mean(axis=0))

    @cached_property
    def _centered(self) -> Pairwise:
        return Pairwise(subtract_row(self._points, self._origin))

    def gram(self, kernels: Sequence[Kernel], x: Matrix, extra: Array | None = None) -> Array:
        """Rows x landmarks. `extra` adds to each row's Manhattan and squared distances."""
        x = in_form_of(self._points, x)
        with np.errstate(over="ignore", invalid="ignore"):
            total = self._one(kernels[0], x, extra)
            for other in kernels[1:]:
                total += self._one(other, x, extra)
            if not np.isfinite(total.sum()):
                raise InputError("The kernel overflows. Lower gamma or degree, or standardise.")
        return total

    def tiles(
        self, kernels: Sequence[Kernel], x: Matrix, extra: Array
    ) -> Iterator[tuple[slice, Array]]:
        step = max(
            1,
            TILE_VALUES
            // max(self._points.shape[0], self._points.size // max(self._points.shape[0], 1), 1),
        )
        for rows in (slice(start, start + step) for start in range(0, x.shape[0], step)):
            yield rows, self.gram(kernels, x[rows], extra[rows])

    def _one(self, kernel: Kernel, x: Matrix, extra: Array | None) -> Array:
        if kernel.name in ("rbf", "laplacian"):
            measure = (
                self._centered.squared_distances
                if kernel.name == "rbf"
                else self._centered.manhattan
            )
            values = measure(subtract_row(x, self._origin))
            if extra is not None and extra.any():
                values += extra[:, int(kernel.name == "rbf"), None]
            values *= -kernel.gamma
            np.exp(values, out=values)
        else:
            values = self._plain.dots(x)
        if kernel.name == "cosine":
            values *= ratio(1, np.sqrt(squared_lengths(x)))[:, None]
            values *= ratio(1, np.sqrt(self._plain.squared_lengths))
        elif kernel.name == "polynomial":
            values = (kernel.gamma * values + kernel.coef0) ** kernel.degree
        elif kernel.name == "sigmoid":
            values = np.tanh(kernel.gamma * values + kernel.coef0)
        return values if kernel.weight == 1 else values * kernel.weight
