"""This module holds the fitted state of kernel machines and kernel feature maps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkml_course.core.state import ScaledState
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.errors import InputError
from sparkml_course.models.kernel.core.functions import KERNELS, Kernel, Landmarks
from sparkml_course.models.linear.core.state import Margins
from sparkml_course.numerics.matrices import Array, tile_slices
from sparkml_course.numerics.stored import StoredMatrix


@dataclass(frozen=True)
class KernelState(Margins, ScaledState):
    """A kernel state scores rows as `kernel(rows, landmarks) @ coefficients + intercepts`.

    It is either a fitted kernel machine or a Nystroem feature map, whose outputs are the features.
    """

    kernels: tuple[Kernel, ...]
    points: StoredMatrix  # the scaled landmarks
    coefficients: Array  # landmarks x outputs
    intercepts: Array
    binary: bool = False  # one output stands for two classes
    probabilistic: bool = False

    def __post_init__(self) -> None:
        if not (
            self.coefficients.shape == (self.points.rows, *self.intercepts.shape)
            and self.points.width == self.width
            and all(kernel.name in KERNELS for kernel in self.kernels)
        ):
            raise InputError("The coefficients do not match the landmarks.")

    @cached_property
    def landmarks(self) -> Landmarks:
        """The landmarks are prepared for scoring once in each process."""
        return Landmarks(self.points.matrix())

    def raw(self, features: RawFeatures) -> Array:
        margins = np.tile(self.intercepts, (features.x.shape[0], 1))
        if self.points.rows:
            x = self.scaler.points(features)
            corrections = self.scaler.encoding.distance_corrections(features)
            for rows in tile_slices(x.shape[0], self.landmarks.tile_rows):
                gram = self.landmarks.gram(self.kernels, x[rows], corrections[rows])
                margins[rows] += gram @ self.coefficients
        return self._by_class(margins)


@dataclass(frozen=True)
class FourierState(ScaledState):
    """A Fourier state maps rows to `sqrt(2 / outputs) * cos(rows @ frequencies + phases)`."""

    frequencies: Array  # features x outputs
    phases: Array

    def __post_init__(self) -> None:
        if self.frequencies.shape != (self.width, *self.phases.shape):
            raise InputError("The frequencies do not match the features.")

    @property
    def outputs(self) -> int:
        return len(self.phases)

    def raw(self, features: RawFeatures) -> Array:
        angles = self.scaler.points(features) @ self.frequencies + self.phases
        return np.cos(angles) * np.sqrt(2 / self.outputs)
