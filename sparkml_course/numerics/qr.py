"""This module computes the R factor of a tall matrix's QR decomposition, block by block (TSQR).

Executors factorise their own rows in one pass, and the factors merge by addition.
"""

from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.matrices import Array, Matrix, tile_slices, to_format

_TILE_VALUES = 1 << 20


@dataclass(frozen=True)
class RFactor:
    """An R factor is the upper triangle of a QR decomposition. Adding two stacks their rows."""

    r: Array

    def __add__(self, other: RFactor) -> RFactor:
        return RFactor(np.asarray(np.linalg.qr(np.vstack([self.r, other.r]), mode="r")))


def r_factor_of(x: Matrix, y: Array, w: Array, origin: Array) -> RFactor:
    """Return the R factor of the columns `[1, x, y]`, with each row scaled by `sqrt(w)`.

    `origin` has one value for each column of `x` and `y`, and is subtracted from them first.
    """
    result = RFactor(np.zeros((1, 1 + len(origin))))
    for rows in tile_slices(len(w), max(2 * len(origin), _TILE_VALUES // len(origin))):
        tile = np.hstack([to_format(False, x[rows]), y[rows]]) - origin
        result += RFactor(np.insert(tile, 0, 1, axis=1) * np.sqrt(w[rows, None]))
    return result
