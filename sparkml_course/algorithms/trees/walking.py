"""Find the leaves that rows reach."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparkml_course.algorithms.trees.trees import Trees
from sparkml_course.numerics.compiled import frozen, inlined, lean_kernel
from sparkml_course.numerics.matrices import Array, Matrix, is_dense

# Small trees are quickest on rows that stay in the cache; large ones must stay there themselves.
_SMALL_NODES, _SMALL_CHUNK_VALUES, _LARGE_CHUNK_VALUES = 1 << 16, 1 << 15, 1 << 20
_MOST_LEAVES = 1 << 22


class Tests(NamedTuple):
    place: Array  # of a node's column among those that are used; -1 in a leaf
    threshold: Array
    missing_left: Array
    right: Array
    first_level: Array
    levels: Array
    roots: Array


class Walker:
    def __init__(self, trees: Trees) -> None:
        self.used = np.flatnonzero(np.bincount(trees.column + 1)[1:])
        places = np.full(self.used.max(initial=0) + 2, -1, np.int32)
        places[self.used] = np.arange(len(self.used))
        links = trees.links
        parts = (places[trees.column], trees.threshold, trees.missing_left, links.right)
        self.tests = Tests(*map(frozen, (*parts, links.first_level, trees.levels, links.roots)))
        width = len(self.used) + 1
        rows = _LARGE_CHUNK_VALUES // width
        if len(trees.column) <= _SMALL_NODES:
            rows = min(rows, max(256, _SMALL_CHUNK_VALUES // width))
        self._chunk_rows = max(1, min(rows, _MOST_LEAVES // (trees.count + 1)))

    def chunks(self, x: Matrix) -> Iterator[tuple[slice, Array]]:
        """The used columns, dense, a few rows at a time."""
        if not is_dense(x):
            x = x[:, self.used]
        for start in range(0, x.shape[0], self._chunk_rows):
            rows = slice(start, start + self._chunk_rows)
            chunk = x[rows] if is_dense(x) else x[rows].toarray()
            if chunk.shape[1] > len(self.used):
                chunk = chunk.take(self.used, axis=1)
            yield rows, frozen(np.ascontiguousarray(chunk))

    def leaves(self, x: Matrix) -> Iterator[tuple[slice, Array]]:
        """For each chunk, the leaves' numbers: trees x rows."""
        for rows, chunk in self.chunks(x):
            leaves = np.empty((len(self.tests.roots) - 1, len(chunk)), np.uint32)
            _walk(chunk, self.tests, *np.empty((2, len(chunk)), np.uint32), leaves)
            yield rows, leaves


@inlined
def goes_right(tests: Tests, node: int, value: float) -> bool:
    threshold = tests.threshold[node]
    if (value <= threshold) | (value > threshold):
        return value > threshold
    if not np.isnan(threshold):
        return not tests.missing_left[node]
    place = tests.first_level[node]
    span = tests.first_level[node + np.uint32(1)] - place
    if not span:
        return True
    while span > 1:
        half = span >> 1
        place += half & -np.int64(tests.levels[np.uint64(place + half)] <= value)
        span -= half
    return tests.levels[np.uint64(place)] != value


@lean_kernel
def _walk(x: Array, tests: Tests, rows: Array, nodes: Array, leaves: Array) -> None:
    """All the rows take one step before any takes the next, so that their loads overlap."""
    for tree in range(len(leaves)):
        root, found = tests.roots[tree], leaves[tree]
        for row in range(len(x)):
            rows[row], nodes[row], found[row] = row, root, root
        walking = np.int64(len(x) if tests.place[root] >= 0 else 0)
        while walking:
            kept = np.uint64(0)
            for place in range(walking):
                row, node = rows[place], nodes[place]
                turns = goes_right(tests, node, x[row, np.uint32(tests.place[node])])
                node = np.uint32(node + 1 + ((tests.right[node] - node - 1) & -np.int64(turns)))
                rows[kept], nodes[kept], found[row] = row, node, node
                kept += np.uint64(tests.place[node] >= 0)
            walking = np.int64(kept)
        for row in range(len(x)):
            found[row] = tests.right[found[row]]


@lean_kernel
def add_values(leaves: Array, values: Array, weights: Array, margins: Array) -> None:
    """Trees with fewer outputs than there are margins take turns at them."""
    outputs = values.shape[1]
    for tree in range(len(leaves)):
        first = tree * outputs % margins.shape[1]
        for output in range(outputs):
            margin, weight = np.uint64(first + output), weights[tree]
            for row in range(len(margins)):
                margins[row, margin] += weight * values[leaves[tree, row], output]
