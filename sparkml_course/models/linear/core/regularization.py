"""This module turns a user's penalty and bounds into a `Penalty` on the solver's parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_course.data.feature_encoding import Encoding
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.optim.nonsmooth import PENALTIES, GroupLasso, NonSmoothPenalty
from sparkml_course.optim.penalties import Penalty


@dataclass(frozen=True)
class Regularization:
    """A regularisation holds the penalty and bounds, checked against the features.

    It is in the features' units, and its last parameter is the intercept.
    """

    settings: LinearSettings
    scales: Array  # what the penalty multiplies each coefficient by; zero for the intercept
    groups: Array  # each feature's group, for the group lasso
    matrix: Array | None  # parameters x parameters, for the Mahalanobis penalty
    box: Array | None  # the lower and the upper bounds: 2 x outputs x parameters

    @classmethod
    def of(
        cls, settings: LinearSettings, encoding: Encoding, std: Array, outputs: int
    ) -> Regularization:
        """Check the settings against the encoded features, whose standard deviations are `std`."""
        width, matrix, groups = encoding.width, None, np.empty(0, int)
        if settings.penalty == "groupLasso":
            given = encoding.source_columns if settings.groups is None else settings.groups
            groups = np.unique(_checked_array("groups", given, (width,)), return_inverse=True)[1]
        if settings.penalty == "mahalanobis":
            matrix = _checked_array("penaltyMatrix", settings.matrix, (width, width))
            values = np.linalg.eigvalsh(matrix)
            if not np.allclose(matrix, matrix.T) or values[0] < -1e-10 * values[-1]:
                raise InputError("penaltyMatrix must be symmetric and positive semi-definite.")
            matrix = np.pad(matrix, (0, 1))
        scales = np.append(std if settings.standardization else np.ones(width), 0)
        return cls(settings, scales, groups, matrix, _box(settings, outputs, width))

    def penalty(self, kept: Array, inverse_scale: Array) -> Penalty:
        """Return the penalty on the parameters `kept`, each a coefficient over `inverse_scale`."""
        settings, scales = self.settings, self.scales[kept] * inverse_scale
        matrix = box = None
        if self.matrix is not None:
            matrix = settings.strength * self.matrix[np.ix_(kept, kept)] * np.outer(scales, scales)
        if self.box is not None:
            box = ratio(self.box[..., kept], inverse_scale)
        nonsmooth = self._nonsmooth(kept, scales) if settings.strength else None
        return Penalty(settings.l1 * scales, settings.l2 * scales**2, matrix, nonsmooth, box)

    def _nonsmooth(self, kept: Array, scales: Array) -> NonSmoothPenalty | None:
        settings = self.settings
        name, strength, concavity = settings.penalty, settings.strength, settings.concavity
        if name == "groupLasso":
            sizes = np.bincount(self.groups)
            group = np.append(self.groups, 0)[kept]
            exempt = np.flatnonzero(scales == 0)
            group[exempt] = len(sizes) + np.arange(len(exempt))
            return GroupLasso(strength, scales, group, np.append(sizes, np.ones(len(exempt))))
        if name == "scad" and concavity is not None and concavity <= 2:
            raise InputError("penalty='scad' needs a concavity above 2.")
        cls = PENALTIES[name]
        extra = {"concavity": concavity} if concavity and hasattr(cls, "concavity") else {}
        return cls(strength, scales, **extra) if cls else None

    def within_bounds(self, weights: Array, intercepts: Array, mean: Array) -> tuple[Array, Array]:
        """Clip a fitted model to its bounds, and let the intercepts make up for the change.

        That undoes rounding, and moves the zero weight of a constant feature within its bounds.
        """
        if self.box is None:
            return weights, intercepts
        clipped = weights.clip(self.box[0, :, :-1].T, self.box[1, :, :-1].T)
        intercepts = intercepts - mean @ (clipped - weights) * self.settings.fit_intercept
        return clipped, intercepts.clip(self.box[0, :, -1], self.box[1, :, -1])


def _checked_array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    if np.shape(value) != shape:
        raise InputError(f"{name} must have the shape {shape}, to match the model's features.")
    return np.array(value, float)


def _box(settings: LinearSettings, outputs: int, width: int) -> Array | None:
    bounds = settings.bounds
    if not bounds:
        return None
    if bounds.on_intercepts and not settings.fit_intercept:
        raise InputError("Bounds on intercepts need fitIntercept=True.")
    box = np.multiply.outer([-1, 1], np.full((outputs, width + 1), np.inf))
    sides = (bounds.lower, bounds.lower_intercepts), (bounds.upper, bounds.upper_intercepts)
    for side, name, (weights, intercepts) in zip(box, ("lower", "upper"), sides, strict=True):
        if weights is not None:
            side[:, :-1] = _checked_array(f"{name}BoundsOnCoefficients", weights, (outputs, width))
        if intercepts is not None:
            side[:, -1] = _checked_array(f"{name}BoundsOnIntercepts", intercepts, (outputs,))
    if ((box[0] > box[1]) | (box[0] == np.inf) | (box[1] == -np.inf)).any():
        raise InputError("A lower bound is above its upper bound.")
    return box
