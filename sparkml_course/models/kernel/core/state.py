"""Fitted kernel machines and feature maps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkml_course.core.state import ScaledState
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.errors import InputError
from sparkml_course.models.kernel.core.functions import KERNELS, Kernel, Landmarks
from sparkml_course.models.linear.core.state import Margins
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.stored import StoredMatrix


@dataclass(frozen=True)
class KernelState(Margins, ScaledState):
    kernels: tuple[Kernel, ...]
    points: StoredMatrix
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
        return Landmarks(self.points.matrix())

    def raw(self, features: RawFeatures) -> Array:
        margins = np.tile(self.intercepts, (features.x.shape[0], 1))
        if self.points.rows:
            x, extra = self.scaler.points(features), self.scaler.encoding.shortfalls(features)
            for rows, gram in self.landmarks.tiles(self.kernels, x, extra):
                margins[rows] += gram @ self.coefficients
        return self._by_class(margins)


@dataclass(frozen=True)
class FourierState(ScaledState):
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
