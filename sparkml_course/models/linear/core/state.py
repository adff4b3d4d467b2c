"""This module defines a fitted linear model, and how it scores rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sparkml_course.core.state import EncodedState, State
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.settings import LinearFit, LinearSettings
from sparkml_course.numerics.matrices import Array
from sparkml_course.optim.losses import softmax


class Margins(State):
    """This mixin turns a model's margins into a score and a probability for each class.

    The state must have the fields `intercepts`, `binary` and `probabilistic`.
    """

    @property
    def outputs(self: Any) -> int:
        return len(self.intercepts) + self.binary

    @property
    def has_probability(self: Any) -> bool:
        return self.probabilistic

    def _by_class(self: Any, margins: Array) -> Array:
        """Return a column for each class, where a binary model's one margin stands for two."""
        return np.hstack([-margins, margins]) if self.binary else margins

    def probability(self: Any, raw: Array) -> Array:
        if not self.probabilistic:
            return State.probability(self, raw)
        return softmax(raw / 2 if self.binary else raw)


@dataclass(frozen=True)
class LinearState(Margins, EncodedState):
    """A linear state scores rows as `encoded features @ weights + intercepts`."""

    weights: Array  # encoded features x outputs
    intercepts: Array
    means: Array  # of the encoded features in training, which contributions are measured from
    binary: bool = False  # one output stands for two classes
    probabilistic: bool = False
    scale: float = 1.0  # of the errors, where Huber's loss learnt it

    def __post_init__(self) -> None:
        shape = (*self.means.shape, *self.intercepts.shape)
        if self.weights.shape != shape or len(self.means) != self.encoding.width:
            raise InputError("The coefficients do not match the features.")

    def raw(self, features: RawFeatures) -> Array:
        return self._by_class(self.encoding.product(features, self.weights) + self.intercepts)

    def contributions(self, features: RawFeatures) -> Array:
        """Return, for each output, every original column's SHAP value and then the mean margin."""
        sources, parts = self.encoding.source_columns, []
        for weights, intercept in zip(self.weights.T, self.intercepts, strict=True):
            by_source = sparse.csr_array((weights, sources, np.arange(len(sources) + 1)))
            parts.append(self.encoding.product(features, by_source, self.means))
            parts.append(np.full((features.x.shape[0], 1), intercept + self.means @ weights))
        return np.hstack(parts)


def against_reference_levels(
    encoding: Encoding, fit: LinearFit, settings: LinearSettings
) -> tuple[Array, Array]:
    """Return the weights and intercepts with each category's first level as its reference.

    Without a penalty only differences between levels count. A penalised fit is returned as it is.
    """
    weights, intercepts = fit.weights.copy(), fit.intercepts.copy()
    if settings.fit_intercept and settings.is_unregularized:
        for columns in encoding.level_columns:
            intercepts += weights[columns.start]
            weights[columns] -= weights[columns.start].copy()
    return weights, intercepts
