"""This module finds columns that are constant but for rounding error, such as `total - a - b`.

Another example is `n * 14.62 / n`. Standardising such a column would turn its rounding error into a
feature. The moments point to the suspects and the sample confirms them, so it takes no pass.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from sparkml_course.data.sample import Sample
from sparkml_course.numerics.matrices import Array, stack_rows
from sparkml_course.numerics.moments import SINGLE_ROUNDING, ColumnMoments, is_rounding_error

# Subtracting equal numbers of up to about a billion leaves a residue of at most this size, and
# with at most this many significant bits.
_MAX_RESIDUE, _RESIDUE_BITS = 2.0**-22, 16


def without_rounding_error(columns: ColumnMoments, sample: Sample) -> ColumnMoments:
    """Return the moments with zero variance in the columns that only rounding makes vary."""
    std = np.sqrt(columns.variance)
    is_narrow = is_rounding_error(std, columns.mean, SINGLE_ROUNDING)
    is_tiny = np.hypot(std, columns.mean) < _MAX_RESIDUE
    for is_suspect, confirm in ((is_narrow, _are_single_precision), (is_tiny, _are_residues)):
        if len(suspects := np.flatnonzero(is_suspect & (std > 0))) and sample.blocks:
            x = stack_rows([block.features.x[:, suspects][block.w > 0] for block in sample.blocks])
            std[suspects[confirm(sparse.coo_array(x))]] = 0
    return replace(columns, squares=np.where(std == 0, 0.0, columns.squares))


def _are_single_precision(x: sparse.coo_array) -> Array:
    """Return which columns were computed as floats, since an assembled vector hides their types.

    Whole numbers are exact in either precision, and so show no sign of rounding.
    """
    values = np.nan_to_num(x.data)
    with np.errstate(over="ignore"):
        is_single = _count(x, values != values.astype(np.float32)) == 0
    return is_single & (_count(x, values % 1 != 0) > 0)


def _are_residues(x: sparse.coo_array) -> Array:
    """Return which tiny columns are zero but for rounding.

    A subtraction that cancels mostly leaves only its operands' last few bits, whereas a measurement
    in small units uses all of its bits.
    """
    mantissas = np.frexp(np.nan_to_num(x.data))[0]
    return 2 * _count(x, np.ldexp(mantissas, _RESIDUE_BITS) % 1 != 0) < _count(x, mantissas != 0)


def _count(x: sparse.coo_array, mask: Array) -> Array:
    """Return, for each column, the number of stored values that `mask` selects."""
    return np.bincount(x.col[mask], minlength=x.shape[1])
