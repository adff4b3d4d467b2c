"""Copies of one program, each with a share of the rows, that exchange arrays in step."""

from collections.abc import Sequence

import numpy as np

from sparkml_course.numerics.matrices import Array


class Communicator:
    """A team of one. A barrier stage has a subclass that speaks to the other tasks."""

    rank, size = 0, 1

    def alltoall(self, parts: Sequence[Array]) -> list[Array]:
        """Give `parts[i]` to member i. Returns what the others gave, flat and read-only."""
        return []

    def allgather(self, array: Array) -> list[Array]:
        """Every member's, flat."""
        others = self.alltoall([array] * self.size)
        return [*others[: self.rank], array.ravel(), *others[self.rank :]]

    def allreduce(self, array: Array) -> Array:
        """The all-reduce. Every member adds in the same order."""
        return np.sum(self.allgather(array), axis=0).reshape(array.shape)

    def broadcast(self, array: Array) -> Array:
        """The first member's, for a decision that another CPU might round otherwise."""
        return self.allgather(array)[0].reshape(array.shape)

    def any(self, flag: bool) -> bool:
        return bool(self.allreduce(np.array([flag])).any())
