"""A fitted linear model."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sparkml_course.algorithms.fitted import EncodedState
from sparkml_course.algorithms.linear.settings import LinearFit, LinearSettings
from sparkml_course.errors import InputError
from sparkml_course.inputs.encoding import Encoding
from sparkml_course.inputs.raw import RawFeatures
from sparkml_course.numerics.losses import softmax
from sparkml_course.numerics.matrices import Array


@dataclass(frozen=True)
class LinearState(EncodedState):
    weights: Array  # encoded features x outputs
    intercepts: Array
    means: Array  # of the encoded features in training, which contributions are measured from
    binary: bool = False  # one output stands for two classes
    probabilistic: bool = False
    scale: float = 1.0

    def __post_init__(self) -> None:
        shape = (*self.means.shape, *self.intercepts.shape)
        if self.weights.shape != shape or len(self.means) != self.encoding.width:
            raise InputError("The coefficients do not match the features.")

    @property
    def outputs(self) -> int:
        return len(self.intercepts) + self.binary

    @property
    def has_probability(self) -> bool:
        return self.probabilistic

    def raw(self, features: RawFeatures) -> Array:
        margin = self.encoding.product(features, self.weights) + self.intercepts
        return np.hstack([-margin, margin]) if self.binary else margin

    def probability(self, raw: Array) -> Array:
        if not self.probabilistic:
            return super().probability(raw)
        return softmax(raw / 2 if self.binary else raw)

    def contributions(self, features: RawFeatures) -> Array:
        """For each output, the SHAP value of each original column and then the mean margin."""
        owners, parts = self.encoding.owners, []
        for weights, intercept in zip(self.weights.T, self.intercepts, strict=True):
            by_owner = sparse.csr_array((weights, owners, np.arange(len(owners) + 1)))
            parts.append(self.encoding.product(features, by_owner, self.means))
            parts.append(np.full((features.x.shape[0], 1), intercept + self.means @ weights))
        return np.hstack(parts)


def against_reference_levels(
    encoding: Encoding, fit: LinearFit, settings: LinearSettings
) -> tuple[Array, Array]:
    """Without a penalty only differences between levels count: report them against the first."""
    weights, intercepts = fit.weights.copy(), fit.intercepts.copy()
    if settings.fit_intercept and settings.is_free:
        for columns in encoding.level_columns:
            intercepts += weights[columns.start]
            weights[columns] -= weights[columns.start].copy()
    return weights, intercepts
