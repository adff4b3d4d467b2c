"""This module evaluates kernel functions, and weighted sums of them, against landmark rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.numerics.distances import Pairwise, squared_norms
from sparkml_course.numerics.matrices import Array, Matrix, ratio, subtract_row, to_format_of

KERNELS = ("linear", "rbf", "polynomial", "laplacian", "cosine", "sigmoid")
TILE_VALUES = 1 << 21


@dataclass(frozen=True)
class Kernel:
    """A kernel is a name from `KERNELS` and its parameters, which mean what scikit-learn's do."""

    name: str
    gamma: float
    degree: int
    coef0: float
    weight: float = 1.0  # in a sum of several kernels


class Landmarks:
    """Landmarks are the fixed rows, landmarks x features, that other rows are compared with."""

    def __init__(self, points: Matrix) -> None:
        self._uncentered, self._points = Pairwise(points), points

    @cached_property
    def _origin(self) -> Array:
        """The origin is the mean in columns that lie far from zero, and zero in the others.

        Centring keeps distances accurate. Columns far from zero are not sparse, so it fills in
        little.
        """
        mean = self._points.mean(axis=0)
        return mean * (2 * mean**2 > (self._points * self._points).mean(axis=0))

    @cached_property
    def _centered(self) -> Pairwise:
        return Pairwise(subtract_row(self._points, self._origin))

    def gram(self, kernels: Sequence[Kernel], x: Matrix, corrections: Array | None = None) -> Array:
        """Return the weighted sum of the kernels' values, as rows x landmarks.

        `corrections` is rows x 2, and is added to each row's Manhattan and squared distances. It
        accounts for category levels that have no column.
        """
        x = to_format_of(self._points, x)
        with np.errstate(over="ignore", invalid="ignore"):
            total = self._evaluate(kernels[0], x, corrections)
            for other in kernels[1:]:
                total += self._evaluate(other, x, corrections)
            if not np.isfinite(total.sum()):
                raise InputError("The kernel overflows. Lower gamma or degree, or standardise.")
        return total

    @property
    def tile_rows(self) -> int:
        """This many rows at a time keep a tile's inputs and its Gram matrix to a bounded size."""
        count = self._points.shape[0]
        return max(1, TILE_VALUES // max(count, self._points.size // max(count, 1), 1))

    def _evaluate(self, kernel: Kernel, x: Matrix, corrections: Array | None) -> Array:
        if kernel.name in ("rbf", "laplacian"):
            is_rbf, centered = kernel.name == "rbf", self._centered
            distances = centered.squared_distances if is_rbf else centered.manhattan
            values = distances(subtract_row(x, self._origin))
            if corrections is not None and corrections.any():
                values += corrections[:, int(is_rbf), None]
            values *= -kernel.gamma
            np.exp(values, out=values)
        else:
            values = self._uncentered.dots(x)
        if kernel.name == "cosine":
            values *= ratio(1, np.sqrt(squared_norms(x)))[:, None]
            values *= ratio(1, np.sqrt(self._uncentered.squared_norms))
        elif kernel.name == "polynomial":
            values = (kernel.gamma * values + kernel.coef0) ** kernel.degree
        elif kernel.name == "sigmoid":
            values = np.tanh(kernel.gamma * values + kernel.coef0)
        return values if kernel.weight == 1 else values * kernel.weight
