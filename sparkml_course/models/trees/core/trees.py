"""Fitted trees as flat arrays: one tree after another, each in preorder, so no pointer is saved."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.numerics.jit import jit, read_only
from sparkml_course.numerics.matrices import Array


class Links(NamedTuple):
    right: Array  # a split's right child, where the left is the next node; a leaf's number
    depth: Array
    roots: Array  # and then the number of nodes
    first_level: Array


@dataclass(frozen=True)
class Trees:
    # Per node
    column: Array  # -1 in a leaf
    threshold: Array  # values up to it go left; NaN where the `listed` levels do
    missing_left: Array
    listed: Array
    weight: Array
    gain: Array
    # Per listed level, in increasing order within a node
    levels: Array
    # Per leaf
    values: Array
    impurity: Array

    def __post_init__(self) -> None:
        nodes, leaves = len(self.column), np.count_nonzero(self.column < 0)
        others = (
            self.column,
            self.threshold,
            self.missing_left,
            self.listed,
            self.weight,
            self.gain,
        )
        open_ends = np.cumsum(np.where(self.column < 0, -1, 1))
        if not (
            all(part.shape == (nodes,) for part in others)
            and (self.values.ndim, len(self.values), self.impurity.shape) == (2, leaves, (leaves,))
            and self.listed.min(initial=0) >= 0
            and self.levels.shape == (self.listed.sum(),)
            and (not nodes or open_ends[-1] < open_ends[:-1].min(initial=0))
        ):
            raise InputError("The trees' arrays do not fit together.")

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def joined(cls, parts: Sequence[Trees]) -> Trees:
        return cls(*map(np.concatenate, zip(*(part._arrays for part in parts), strict=True)))

    @classmethod
    def leaves(cls, values: Array, weight: float) -> Trees:
        """A tree of one leaf for each row of `values`."""
        zeros, counts = np.zeros(len(values)), np.zeros(len(values), np.int32)
        return cls(
            counts - 1, zeros, zeros > 0, counts, zeros + weight, zeros, counts[:0], values, zeros
        )

    @property
    def _arrays(self) -> list[Array]:
        return list(self.__getstate__().values())

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._arrays)

    @cached_property
    def links(self) -> Links:
        right, depth = _link(self.column >= 0)
        roots = np.append(np.flatnonzero(depth == 0), len(depth))
        return Links(*map(read_only, (right, depth, roots, np.append(0, np.cumsum(self.listed)))))

    @cached_property
    def first_leaf(self) -> Array:
        """The number of leaves before each node, and then of all."""
        return np.append(0, np.cumsum(self.column < 0))

    @property
    def count(self) -> int:
        return 2 * len(self.values) - len(self.column)

    def _between(self, start: int, end: int) -> list[Array]:
        *per_node, levels, values, impurity = self._arrays
        listed, leaves = (
            slice(f[start], f[end]) for f in (self.links.first_level, self.first_leaf)
        )
        return [*(p[start:end] for p in per_node), levels[listed], values[leaves], impurity[leaves]]

    def tree(self, number: int) -> Trees:
        return Trees(*self._between(*self.links.roots[number : number + 2]))

    def grafted(self, subtrees: dict[int, Trees]) -> Trees:
        """With these in place of the leaves at those nodes."""
        parts, start = [], 0
        for node, subtree in sorted(subtrees.items()):
            parts += [self._between(start, node), subtree._arrays]
            start = node + 1
        parts.append(self._between(start, len(self.column)))
        return Trees(*map(np.concatenate, zip(*parts, strict=True)))


@jit
def _link(is_split: Array) -> tuple[Array, Array]:
    right, depth = np.empty(len(is_split), np.int32), np.empty(len(is_split), np.int32)
    # A split that lacks its right child points to the one before it that does.
    waiting, leaves = -1, 0
    for node in range(len(is_split)):
        depth[node] = 0
        if node and is_split[node - 1]:
            depth[node] = depth[node - 1] + 1
        elif waiting >= 0:
            parent, waiting = waiting, right[waiting]
            right[parent], depth[node] = node, depth[parent] + 1
        if is_split[node]:
            right[node], waiting = waiting, node
        else:
            right[node], leaves = leaves, leaves + 1
    return right, depth
