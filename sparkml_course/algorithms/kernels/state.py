"""Fitted kernel machines and feature maps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkml_course.algorithms.fitted import PointState
from sparkml_course.errors import InputError
from sparkml_course.inputs.raw import RawFeatures
from sparkml_course.numerics.kernels import KERNELS, Kernel, Landmarks
from sparkml_course.numerics.losses import softmax
from sparkml_course.numerics.matrices import Array
from sparkml_course.numerics.stored import StoredMatrix


@dataclass(frozen=True)
class KernelState(PointState):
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

    @property
    def outputs(self) -> int:
        return len(self.intercepts) + self.binary

    @property
    def has_probability(self) -> bool:
        return self.probabilistic

    @cached_property
    def landmarks(self) -> Landmarks:
        return Landmarks(self.points.matrix())

    def raw(self, features: RawFeatures) -> Array:
        margins = np.tile(self.intercepts, (features.x.shape[0], 1))
        if self.points.rows:
            for rows, gram in self.landmarks.tiles(self.kernels, self.space.points(features)):
                margins[rows] += gram @ self.coefficients
        return np.hstack([-margins, margins]) if self.binary else margins

    def probability(self, raw: Array) -> Array:
        if not self.probabilistic:
            return super().probability(raw)
        return softmax(raw / 2 if self.binary else raw)


@dataclass(frozen=True)
class FourierState(PointState):
    frequencies: Array  # features x outputs
    phases: Array

    def __post_init__(self) -> None:
        if self.frequencies.shape != (self.width, *self.phases.shape):
            raise InputError("The frequencies do not match the features.")

    @property
    def outputs(self) -> int:
        return len(self.phases)

    def raw(self, features: RawFeatures) -> Array:
        angles = self.space.points(features) @ self.frequencies + self.phases
        return np.cos(angles) * np.sqrt(2 / self.outputs)
