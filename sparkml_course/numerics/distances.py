"""This module computes dot products and distances from many rows to a fixed set of rows."""

from functools import cached_property

import numpy as np

from sparkml_course.numerics.jit import jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array, Matrix, csr_arrays, is_dense, squared


def squared_norms(x: Matrix) -> Array:
    """Return the squared L2 norm of each row."""
    return np.einsum("ij,ij->i", x, x) if is_dense(x) else squared(x).sum(axis=1)


class Pairwise:
    """A pairwise calculator compares rows with the fixed rows `others`.

    Each method returns rows x others. Its `x` must be dense if `others` is dense, and sparse if
    not.
    """

    def __init__(self, others: Matrix) -> None:
        self.others = others

    @cached_property
    def _transposed(self) -> Matrix:
        return self.others.T.copy() if is_dense(self.others) else self.others.T.tocsr()

    @cached_property
    def _transposed_csr(self) -> tuple[Array, Array, Array]:
        return csr_arrays(self._transposed)

    @cached_property
    def squared_norms(self) -> Array:
        """This is the squared L2 norm of each of the fixed rows."""
        return squared_norms(self.others)

    @cached_property
    def l1_norms(self) -> Array:
        """This is the L1 norm of each of the fixed rows."""
        return abs(self.others).sum(axis=1)

    def dots(self, x: Matrix) -> Array:
        """Return the dot products."""
        return x @ self.others.T if is_dense(x) else self._sparse_overlaps(x, False)

    def squared_distances(self, x: Matrix) -> Array:
        """Return the squared Euclidean distances.

        They are computed from dot products, so both sets of rows should be centred near zero.
        """
        result = self.dots(x * -2)
        result += self.squared_norms
        result += squared_norms(x)[:, None]
        return np.maximum(result, 0, out=result)

    def manhattan(self, x: Matrix) -> Array:
        """Return the Manhattan distances."""
        if not is_dense(x):
            return abs(x).sum(axis=1)[:, None] + self.l1_norms - self._sparse_overlaps(x, True)
        result = np.zeros((len(x), len(self.others)))
        _add_dense_manhattan(read_only(np.ascontiguousarray(x)), self._transposed, result)
        return result

    def _sparse_overlaps(self, x: Matrix, is_manhattan: bool) -> Array:
        result = np.zeros((x.shape[0], self.others.shape[0]))
        _add_overlaps(*csr_arrays(x), *self._transposed_csr, is_manhattan, result)
        return result


@jit_no_alloc
def _add_dense_manhattan(x: Array, columns: Array, result: Array) -> None:
    for row in range(len(x)):
        for column in range(x.shape[1]):
            value = x[row, column]
            for other in range(columns.shape[1]):
                result[row, other] += abs(value - columns[column, other])


@jit_no_alloc
def _add_overlaps(
    values: Array,
    columns: Array,
    indptr: Array,
    other_values: Array,
    other_rows: Array,
    other_indptr: Array,
    is_manhattan: bool,
    result: Array,
) -> None:
    """Add a term to `result` for each column that a pair of sparse rows both store.

    The term is what the column adds to their dot product, or what it takes off the sum of their L1
    norms to give their Manhattan distance. The other rows are given transposed.
    """
    for row in range(len(result)):
        for entry in range(indptr[row], indptr[row + 1]):
            value, column = values[entry], columns[entry]
            first, last = np.uint64(other_indptr[column]), np.uint64(other_indptr[column + 1])
            for other_entry in range(first, last):
                other = other_values[other_entry]
                term = (
                    abs(value) + abs(other) - abs(value - other) if is_manhattan else value * other
                )
                result[row, np.uint32(other_rows[other_entry])] += term
