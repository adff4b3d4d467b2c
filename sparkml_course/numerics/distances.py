"""Dot products and distances from many rows to a fixed set of others, dense or sparse."""

from functools import cached_property

import numpy as np

from sparkml_course.numerics.jit import jit_no_alloc, read_only
from sparkml_course.numerics.matrices import Array, Matrix, entries, is_dense, squared


def squared_lengths(x: Matrix) -> Array:
    return np.einsum("ij,ij->i", x, x) if is_dense(x) else squared(x).sum(axis=1)


class Pairwise:
    """The rows that it is given must be dense or sparse as `others` are."""

    def __init__(self, others: Matrix) -> None:
        self.others = others

    @cached_property
    def _columns(self) -> Matrix:
        return self.others.T.copy() if is_dense(self.others) else self.others.T.tocsr()

    @cached_property
    def _entries(self) -> tuple[Array, Array, Array]:
        return entries(self._columns)

    @cached_property
    def squared_lengths(self) -> Array:
        return squared_lengths(self.others)

    @cached_property
    def sizes(self) -> Array:
        return abs(self.others).sum(axis=1)

    def dots(self, x: Matrix) -> Array:
        return x @ self.others.T if is_dense(x) else self._overlaps(x, False)

    def squared_distances(self, x: Matrix) -> Array:
        """From the dot products, so both sides should lie about zero."""
        result = self.dots(x * -2)
        result += self.squared_lengths
        result += squared_lengths(x)[:, None]
        return np.maximum(result, 0, out=result)

    def manhattan(self, x: Matrix) -> Array:
        if not is_dense(x):
            return abs(x).sum(axis=1)[:, None] + self.sizes - self._overlaps(x, True)
        result = np.zeros((len(x), len(self.others)))
        _add_differences(read_only(np.ascontiguousarray(x)), self._columns, result)
        return result

    def _overlaps(self, x: Matrix, is_manhattan: bool) -> Array:
        result = np.zeros((x.shape[0], self.others.shape[0]))
        _add_overlaps(*entries(x), *self._entries, is_manhattan, result)
        return result


@jit_no_alloc
def _add_differences(x: Array, columns: Array, result: Array) -> None:
    for row in range(len(x)):
        for column in range(x.shape[1]):
            value = x[row, column]
            for other in range(columns.shape[1]):
                result[row, other] += abs(value - columns[column, other])


@jit_no_alloc
def _add_overlaps(
    values: Array,
    columns: Array,
    starts: Array,
    other_values: Array,
    other_rows: Array,
    other_starts: Array,
    is_manhattan: bool,
    result: Array,
) -> None:
    """What the columns that two rows share add to their product, or take off their distance."""
    for row in range(len(result)):
        for entry in range(starts[row], starts[row + 1]):
            value, column = values[entry], columns[entry]
            for place in range(
                np.uint64(other_starts[column]), np.uint64(other_starts[column + 1])
            ):
                other = other_values[place]
                term = (
                    abs(value) + abs(other) - abs(value - other) if is_manhattan else value * other
                )
                result[row, np.uint32(other_rows[place])] += term
