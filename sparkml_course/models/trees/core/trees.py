"""Fitted trees are stored as flat arrays: one tree after another, each in preorder.

That order determines every node's children, so no pointer is saved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.numerics.jit import jit, read_only
from sparkml_course.numerics.matrices import Array


class Topology(NamedTuple):
    """A topology holds the pointers that are derived from the nodes' order."""

    right: Array  # a split's right child (its left is the next node), or a leaf's index
    depth: Array
    roots: Array  # each tree's root, and then the number of nodes
    first_level: Array  # where each node's levels start, and then the number of levels


@dataclass(frozen=True)
class Trees:
    """This class holds any number of fitted trees, and checks that their arrays fit together."""

    # Per node
    column: Array  # -1 in a leaf
    threshold: Array  # values up to it go left; NaN in a categorical split
    missing_left: Array
    level_count: Array  # how many levels go left
    weight: Array  # of the training rows in the node
    gain: Array
    # Per level that goes left, in increasing order within a node
    levels: Array
    # Per leaf
    values: Array  # leaves x outputs
    impurity: Array

    def __post_init__(self) -> None:
        nodes, leaves = len(self.column), np.count_nonzero(self.column < 0)
        *per_node, _, _, _ = self._arrays
        open_ends = np.cumsum(np.where(self.column < 0, -1, 1))
        if not (
            all(part.shape == (nodes,) for part in per_node)
            and (self.values.ndim, len(self.values), self.impurity.shape) == (2, leaves, (leaves,))
            and self.level_count.min(initial=0) >= 0
            and self.levels.shape == (self.level_count.sum(),)
            and (not nodes or open_ends[-1] < open_ends[:-1].min(initial=0))
        ):
            raise InputError("The trees' arrays do not fit together.")

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def joined(cls, parts: Sequence[Trees]) -> Trees:
        """Concatenate the trees of all the parts."""
        return cls(*map(np.concatenate, zip(*(part._arrays for part in parts), strict=True)))

    @classmethod
    def single_leaves(cls, values: Array, weight: float) -> Trees:
        """Return a tree of one leaf for each row of `values`."""
        zeros, counts = np.zeros(len(values)), np.zeros(len(values), np.int32)
        per_node = counts - 1, zeros, zeros > 0, counts, zeros + weight, zeros
        return cls(*per_node, counts[:0], values, zeros)

    @property
    def _arrays(self) -> list[Array]:
        return list(self.__getstate__().values())

    @property
    def nbytes(self) -> int:
        """Return the memory that the arrays take."""
        return sum(part.nbytes for part in self._arrays)

    @cached_property
    def topology(self) -> Topology:
        """Return each node's right child and depth, and where each tree starts."""
        right, depth = _find_topology(self.column >= 0)
        roots = np.append(np.flatnonzero(depth == 0), len(depth))
        first_level = np.append(0, np.cumsum(self.level_count))
        return Topology(*map(read_only, (right, depth, roots, first_level)))

    @cached_property
    def first_leaf(self) -> Array:
        """Return the number of leaves before each node, and then the number of all leaves."""
        return np.append(0, np.cumsum(self.column < 0))

    @property
    def count(self) -> int:
        """Return the number of trees."""
        return 2 * len(self.values) - len(self.column)

    def _node_range(self, start: int, end: int) -> list[Array]:
        """Return the parts of the arrays that belong to the nodes from `start` up to `end`."""
        *per_node, levels, values, impurity = self._arrays
        levels = levels[self.topology.first_level[start] : self.topology.first_level[end]]
        leaves = slice(self.first_leaf[start], self.first_leaf[end])
        return [*(part[start:end] for part in per_node), levels, values[leaves], impurity[leaves]]

    def tree(self, number: int) -> Trees:
        """Return one of the trees."""
        return Trees(*self._node_range(*self.topology.roots[number : number + 2]))

    def with_subtrees(self, subtrees: dict[int, Trees]) -> Trees:
        """Return this tree with the given subtrees in place of the leaves at those nodes."""
        parts, start = [], 0
        for node, subtree in sorted(subtrees.items()):
            parts += [self._node_range(start, node), subtree._arrays]
            start = node + 1
        parts.append(self._node_range(start, len(self.column)))
        return Trees(*map(np.concatenate, zip(*parts, strict=True)))


@jit
def _find_topology(is_split: Array) -> tuple[Array, Array]:
    """Return `Topology.right` and `Topology.depth` for nodes in preorder."""
    right, depth = np.empty(len(is_split), np.int32), np.empty(len(is_split), np.int32)
    # A split that lacks its right child points to the one before it that does.
    pending, leaves = -1, 0
    for node in range(len(is_split)):
        depth[node] = 0
        if node and is_split[node - 1]:
            depth[node] = depth[node - 1] + 1
        elif pending >= 0:
            parent, pending = pending, right[pending]
            right[parent], depth[node] = node, depth[parent] + 1
        if is_split[node]:
            right[node], pending = pending, node
        else:
            right[node], leaves = leaves, leaves + 1
    return right, depth
