"""This module stores a dense or sparse matrix as NumPy arrays, for models that keep rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, Matrix, csr_arrays, is_dense


@dataclass(frozen=True)
class StoredMatrix:
    """A stored matrix holds the arrays of a dense or CSR matrix, so that a model can save them."""

    values: Array  # rows x width if dense
    indices: Array  # CSR's column indices; empty if dense
    starts: Array  # CSR's `indptr`; empty if dense
    width: int

    def __post_init__(self) -> None:
        x = self.matrix()
        if not is_dense(x):
            x.check_format()
        if x.shape[1:] != (self.width,):
            raise InputError("The stored rows do not match their width.")

    @classmethod
    def of(cls, x: Matrix) -> StoredMatrix:
        """Wrap a dense or CSR matrix."""
        if is_dense(x):
            return cls(np.ascontiguousarray(x), np.empty(0, np.int32), np.empty(0, int), x.shape[1])
        return cls(*csr_arrays(x), x.shape[1])

    @property
    def rows(self) -> int:
        """This is the number of rows."""
        return len(self.starts) - 1 if len(self.starts) else len(self.values)

    def matrix(self) -> Matrix:
        """Return the dense or CSR matrix, which shares the stored values."""
        if not len(self.starts):
            return self.values
        starts = self.starts.astype(np.int32)  # or SciPy would widen the indices to match
        return sparse.csr_array((self.values, self.indices, starts), (self.rows, self.width))
