"""Copies of one program, each with a share of the rows, that exchange arrays in step."""

from collections.abc import Sequence

import numpy as np

from sparkml_course.numerics.matrices import Array


class Team:
    """A team of one. A barrier stage has a subclass that speaks to the other tasks."""

    rank, size = 0, 1

    def trade(self, parts: Sequence[Array]) -> list[Array]:
        """Give `parts[i]` to member i. Returns what the others gave, flat and read-only."""
        return []

    def gather(self, array: Array) -> list[Array]:
        """Every member's, flat."""
        others = self.trade([array] * self.size)
        return [*others[: self.rank], array.ravel(), *others[self.rank :]]

    def total(self, array: Array) -> Array:
        """The all-reduce. Every member adds in the same order."""
        return np.sum(self.gather(array), axis=0).reshape(array.shape)

    def agree(self, array: Array) -> Array:
        """The first member's, for a decision that another CPU might round otherwise."""
        return self.gather(array)[0].reshape(array.shape)

    def any(self, flag: bool) -> bool:
        return bool(self.total(np.array([flag])).any())
