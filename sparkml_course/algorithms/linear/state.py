"""A fitted linear model."""

from dataclasses import dataclass

import numpy as np

from sparkml_course.algorithms.fitted import State
from sparkml_course.errors import InputError
from sparkml_course.inputs.encoding import Encoding
from sparkml_course.inputs.raw import RawFeatures
from sparkml_course.inputs.schema import FeatureSchema
from sparkml_course.numerics.losses import softmax
from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class LinearState(State):
    encoding: Encoding
    weights: Array  # encoded features x outputs
    intercepts: Array
    binary: bool = False  # one output stands for two classes
    probabilistic: bool = False

    def __post_init__(self) -> None:
        if self.weights.shape != (self.encoding.width, *self.intercepts.shape):
            raise InputError("The coefficients do not match the features.")

    @property
    def schema(self) -> FeatureSchema:
        return self.encoding.schema

    @property
    def outputs(self) -> int:
        return len(self.intercepts) + self.binary

    @property
    def has_probability(self) -> bool:
        return self.probabilistic

    @property
    def width(self) -> int:
        return len(self.weights)

    def feature_names(self) -> list[str]:
        return self.encoding.names()

    def raw(self, features: RawFeatures) -> Array:
        margin = self.encoding.product(features, self.weights) + self.intercepts
        return np.hstack([-margin, margin]) if self.binary else margin

    def probability(self, raw: Array) -> Array:
        if not self.probabilistic:
            return super().probability(raw)
        return softmax(raw / 2 if self.binary else raw)
