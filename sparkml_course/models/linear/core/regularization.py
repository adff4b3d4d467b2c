"""From a user's penalty and bounds to a `Penalty` on the solver's parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_course.data.encoding import Encoding
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.optim.nonsmooth import PENALTIES, GroupLasso, NonSmoothPenalty
from sparkml_course.optim.penalties import Penalty


@dataclass(frozen=True)
class Regularization:
    """Checked against the features, and in their units. The last parameter is the intercept."""

    settings: LinearSettings
    unit: Array  # what the penalty multiplies each coefficient by
    groups: Array
    matrix: Array | None
    box: Array | None  # 2 x outputs x parameters

    @classmethod
    def of(
        cls, settings: LinearSettings, encoding: Encoding, spread: Array, outputs: int
    ) -> Regularization:
        width, matrix, groups = encoding.width, None, np.empty(0, int)
        if settings.penalty == "groupLasso":
            given = encoding.owners if settings.groups is None else settings.groups
            groups = np.unique(_shaped("groups", given, (width,)), return_inverse=True)[1]
        if settings.penalty == "mahalanobis":
            matrix = _shaped("penaltyMatrix", settings.matrix, (width, width))
            values = np.linalg.eigvalsh(matrix)
            if not np.allclose(matrix, matrix.T) or values[0] < -1e-10 * values[-1]:
                raise InputError("penaltyMatrix must be symmetric and positive semi-definite.")
            matrix = np.pad(matrix, (0, 1))
        unit = np.append(spread if settings.standardization else np.ones(width), 0)
        return cls(settings, unit, groups, matrix, _box(settings, outputs, width))

    def penalty(self, kept: Array, inverse_scale: Array) -> Penalty:
        """On the parameters `kept`, which are the coefficients divided by `inverse_scale`."""
        settings, unit = self.settings, self.unit[kept] * inverse_scale
        matrix = box = None
        if self.matrix is not None:
            matrix = settings.strength * self.matrix[np.ix_(kept, kept)] * np.outer(unit, unit)
        if self.box is not None:
            box = ratio(self.box[..., kept], inverse_scale)
        corner = self._corner(kept, unit) if settings.strength else None
        return Penalty(settings.l1 * unit, settings.l2 * unit**2, matrix, corner, box)

    def _corner(self, kept: Array, unit: Array) -> NonSmoothPenalty | None:
        name = self.settings.penalty
        strength = self.settings.strength
        concavity = self.settings.concavity
        if name == "groupLasso":
            sizes = np.bincount(self.groups)
            group = np.append(self.groups, 0)[kept]
            free = np.flatnonzero(unit == 0)
            group[free] = len(sizes) + np.arange(len(free))
            return GroupLasso(strength, unit, group, np.append(sizes, np.ones(len(free))))
        if name == "scad" and concavity is not None and concavity <= 2:
            raise InputError("penalty='scad' needs a concavity above 2.")
        kind = PENALTIES[name]
        shape = {"concavity": concavity} if concavity and hasattr(kind, "concavity") else {}
        return kind(strength, unit, **shape) if kind else None

    def within_bounds(self, weights: Array, intercepts: Array, mean: Array) -> tuple[Array, Array]:
        """Undo rounding, and move the zero of a constant feature inside at the intercept's cost."""
        if self.box is None:
            return weights, intercepts
        inside = weights.clip(self.box[0, :, :-1].T, self.box[1, :, :-1].T)
        intercepts = intercepts - mean @ (inside - weights) * self.settings.fit_intercept
        return inside, intercepts.clip(self.box[0, :, -1], self.box[1, :, -1])


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> Array:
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
    for side, name, (slopes, intercepts) in zip(box, ("lower", "upper"), sides, strict=True):
        if slopes is not None:
            side[:, :-1] = _shaped(f"{name}BoundsOnCoefficients", slopes, (outputs, width))
        if intercepts is not None:
            side[:, -1] = _shaped(f"{name}BoundsOnIntercepts", intercepts, (outputs,))
    if ((box[0] > box[1]) | (box[0] == np.inf) | (box[1] == -np.inf)).any():
        raise InputError("A lower bound is above its upper bound.")
    return box
