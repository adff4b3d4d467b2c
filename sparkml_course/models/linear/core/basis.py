"""This module defines the coordinates that solvers work in: centred features of unit variance.

The rows are never rescaled, which would copy them and make sparse ones dense. Instead, a point is
mapped to the rows' units before a pass, and the pass's sums are mapped back.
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
    """A basis maps between the rows' units and a solver's point.

    A point is outputs x (features + 1), with the intercept last.
    """

    inverse_scale: Array  # one for each parameter; a zero fixes that parameter at zero
    center: Array  # one for each feature
    scale_factor: float = 1.0  # a factor in every inverse scale, which brings the Hessian near one

    def weights(self, point: Array) -> tuple[Array, Array]:
        """Return a point's weights, features x outputs, and intercepts in the rows' units."""
        scaled = point * self.inverse_scale
        return np.ascontiguousarray(scaled[:, :-1].T), scaled[:, -1] - scaled[:, :-1] @ self.center

    def standardize_sums(self, sums: Array) -> Array:
        """Turn sums over `[x, 1]`, along the last axis, into sums over standardised features."""
        result = sums.copy()
        result[..., :-1] -= sums[..., -1:] * self.center
        result *= self.inverse_scale
        return result


@dataclass(frozen=True)
class Preprocessor:
    """A preprocessor drops constant columns and shifts those far from zero, where that helps."""

    width: int  # the number of encoded columns, before any is dropped
    kept_mask: Array | None  # a packed mask of the columns kept, where at least half are constant
    shifted: Array  # the kept columns that are too far from zero to centre in the sums
    shift: Array  # what is subtracted from each of those

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "kept"}

    @cached_property
    def kept(self) -> Array:
        """The indices of the columns that are kept."""
        if self.kept_mask is None:
            return np.arange(self.width)
        return np.flatnonzero(np.unpackbits(self.kept_mask, count=self.width))

    def __call__(self, block: Block) -> Block:
        x = block.x
        if self.kept_mask is not None:
            x = x.take(self.kept, axis=1) if is_dense(x) else x[:, self.kept]
        if len(self.shifted):
            row = np.zeros(x.shape[1])
            row[self.shifted] = self.shift
            x = subtract_row(x, row)
        return replace(block, x=x)

    def restore(self, weights: Array, intercepts: Array) -> tuple[Array, Array]:
        """Return the same model's weights and intercepts for rows that are not preprocessed."""
        full = np.zeros((self.width, weights.shape[1]))
        full[self.kept] = weights
        return full, intercepts - self.shift @ weights[self.shifted]


def standardize(
    moments: ColumnMoments, fit_intercept: bool, centered: bool, scale_factor: float
) -> tuple[Preprocessor, Basis, Array]:
    """Return the preprocessor, the basis and the mean square of each preprocessed column."""
    center = moments.mean * centered
    scale = np.sqrt(moments.variance + (moments.mean - center) ** 2)
    used = scale > 0
    narrow = 0 < used.sum() <= len(used) / 2
    kept = used if narrow else slice(None)
    center, scale = center[kept], scale[kept]
    shifted = np.flatnonzero((scale > 0) & (np.abs(center) > FAR_FROM_ZERO * scale))
    mask = np.packbits(used) if narrow else None
    preprocessor = Preprocessor(len(used), mask, shifted, center[shifted])
    center[shifted] = 0
    basis = Basis(scale_factor * np.append(ratio(1, scale), fit_intercept), center, scale_factor)
    return preprocessor, basis, scale**2 + center**2
