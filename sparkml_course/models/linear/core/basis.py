"""The coordinates that solvers work in: centred features of unit spread.

The rows are never rescaled, which would copy them and fill in sparse ones. Coefficients are
mapped to the rows' units on the way out, and sums are mapped back on the way in.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparkml_course.data.rows.blocks import Block
from sparkml_course.numerics.matrices import Array, is_dense, ratio, subtract_row
from sparkml_course.numerics.moments import FAR_FROM_ZERO, ColumnMoments


@dataclass(frozen=True)
class Basis:
    """A point is outputs x (features + 1), with the intercept last."""

    inverse_scale: Array  # zero holds a coefficient at zero; the last is the intercept's
    center: Array
    gain: float = 1.0  # a factor in every inverse scale, which brings the curvature near one

    def weights(self, point: Array) -> tuple[Array, Array]:
        """Features x outputs and an offset per output, to apply to the rows."""
        scaled = point * self.inverse_scale
        return np.ascontiguousarray(scaled[:, :-1].T), scaled[:, -1] - scaled[:, :-1] @ self.center

    def pull_back(self, sums: Array) -> Array:
        """Turn sums over `[x, 1]`, along the last axis, into sums over standardised features."""
        result = sums.copy()
        result[..., :-1] -= sums[..., -1:] * self.center
        result *= self.inverse_scale
        return result


@dataclass(frozen=True)
class Preparation:
    """What must be done to the rows themselves, which as a rule is nothing."""

    width: int
    used: Array | None  # a packed mask of the columns kept, when most carry nothing
    shifted: Array  # the kept columns that are too far from zero to centre in the sums
    shift: Array

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "kept"}

    @cached_property
    def kept(self) -> Array:
        if self.used is None:
            return np.arange(self.width)
        return np.flatnonzero(np.unpackbits(self.used, count=self.width))

    def __call__(self, block: Block) -> Block:
        x = block.x
        if self.used is not None:
            x = x.take(self.kept, axis=1) if is_dense(x) else x[:, self.kept]
        if len(self.shifted):
            row = np.zeros(x.shape[1])
            row[self.shifted] = self.shift
            x = subtract_row(x, row)
        return replace(block, x=x)

    def restore(self, weights: Array, offsets: Array) -> tuple[Array, Array]:
        """The same model, for rows that were not prepared."""
        full = np.zeros((self.width, weights.shape[1]))
        full[self.kept] = weights
        return full, offsets - self.shift @ weights[self.shifted]


def standardize(
    moments: ColumnMoments, fit_intercept: bool, centered: bool, gain: float
) -> tuple[Preparation, Basis, Array]:
    """Also returns the mean square of each prepared column."""
    center = moments.mean * centered
    scale = np.sqrt(moments.variance + (moments.mean - center) ** 2)
    used = scale > 0
    narrow = 0 < used.sum() <= len(used) / 2
    kept = used if narrow else slice(None)
    center, scale = center[kept], scale[kept]
    shifted = np.flatnonzero((scale > 0) & (np.abs(center) > FAR_FROM_ZERO * scale))
    mask = np.packbits(used) if narrow else None
    preparation = Preparation(len(used), mask, shifted, center[shifted])
    center[shifted] = 0
    inverse = ratio(1, scale)
    return (
        preparation,
        Basis(gain * np.append(inverse, fit_intercept), center, gain),
        scale**2 + center**2,
    )
