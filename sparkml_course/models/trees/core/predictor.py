"""Find the leaves that rows reach."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparkml_course.models.trees.core.trees import Trees
from sparkml_course.numerics.jit import jit_inline, jit_no_alloc, read_only, select_or_zero
from sparkml_course.numerics.matrices import Array, Matrix, is_dense

# Small trees are quickest on rows that stay in the cache; large ones must stay there themselves.
_SMALL_NODES, _SMALL_CHUNK_VALUES, _LARGE_CHUNK_VALUES = 1 << 16, 1 << 15, 1 << 20
_MAX_LEAVES = 1 << 22
_ROWS_IN_STEP = 16


class Tests(NamedTuple):
    """A leaf is a test of the first column that leads back to itself."""

    place: Array  # of a node's column among those that are used
    threshold: Array
    missing_left: Array
    children: Array
    first_level: Array
    levels: Array


class Walker:
    def __init__(self, trees: Trees) -> None:
        self.used = np.flatnonzero(np.bincount(trees.column + 1)[1:])
        places = np.zeros(self.used.max(initial=0) + 2, np.uint32)
        places[self.used] = np.arange(len(self.used))
        links, is_split = trees.links, trees.column >= 0
        nodes = np.arange(len(is_split), dtype=np.uint32)
        children = np.column_stack([nodes + is_split, np.where(is_split, links.right, nodes)])
        parts = (places[trees.column], trees.threshold, trees.missing_left)
        self.tests = Tests(
            *map(
                read_only,
                (*parts, children.astype(np.uint32).ravel(), links.first_level, trees.levels),
            )
        )
        self._links, width = links, len(self.used) + 1
        self._depths = np.maximum.reduceat(links.depth, links.roots[:-1])
        rows = _LARGE_CHUNK_VALUES // width
        if len(trees.column) <= _SMALL_NODES:
            rows = min(rows, max(256, _SMALL_CHUNK_VALUES // width))
        self._chunk_rows = max(1, min(rows, _MAX_LEAVES // (trees.count + 1)))

    def chunks(self, x: Matrix) -> Iterator[tuple[slice, Array]]:
        """The used columns, dense, a few rows at a time."""
        if not is_dense(x):
            x = x[:, self.used]
        for start in range(0, x.shape[0], self._chunk_rows):
            rows = slice(start, start + self._chunk_rows)
            chunk = x[rows] if is_dense(x) else x[rows].toarray()
            if chunk.shape[1] > len(self.used):
                chunk = chunk.take(self.used, axis=1)
            yield rows, read_only(np.ascontiguousarray(chunk))

    def leaves(self, x: Matrix) -> Iterator[tuple[slice, Array]]:
        """For each chunk, the leaves' numbers: trees x rows."""
        for rows, chunk in self.chunks(x):
            leaves = np.empty((len(self._depths), len(chunk)), np.uint32)
            _walk(chunk, self.tests, self._links.roots, self._depths, self._links.right, leaves)
            yield rows, leaves


@jit_inline
def goes_right(tests: Tests, node: int, value: float) -> bool:
    threshold = tests.threshold[node]
    if not np.isnan(value - threshold):
        return value > threshold
    if not np.isnan(threshold):
        return not tests.missing_left[node]
    place = tests.first_level[node]
    span = tests.first_level[node + np.uint32(1)] - place
    if not span:
        return True
    while span > 1:
        half = span >> 1
        place += select_or_zero(tests.levels[np.uint64(place + half)] <= value, half)
        span -= half
    return tests.levels[np.uint64(place)] != value


@jit_no_alloc
def _walk(
    x: Array, tests: Tests, roots: Array, depths: Array, numbers: Array, leaves: Array
) -> None:
    """Several rows take one step before any takes the next, so that their loads overlap."""
    for tree in range(len(leaves)):
        nodes = leaves[tree]
        for start in range(0, len(x), _ROWS_IN_STEP):
            first, end = np.uint64(start), np.uint64(min(start + _ROWS_IN_STEP, len(x)))
            for row in range(first, end):
                nodes[row] = roots[tree]
            for _ in range(depths[tree]):
                moved = 0
                for row in range(first, end):
                    node = nodes[row]
                    side = goes_right(tests, node, x[row, tests.place[node]])
                    child = nodes[row] = tests.children[np.uint64(2 * node + side)]
                    moved |= child ^ node
                if not moved:
                    break
            for row in range(first, end):
                nodes[row] = numbers[nodes[row]]


@jit_no_alloc
def add_values(leaves: Array, values: Array, weights: Array, margins: Array) -> None:
    """Trees with fewer outputs than there are margins take turns at them."""
    outputs = values.shape[1]
    for tree in range(len(leaves)):
        first = tree * outputs % margins.shape[1]
        for output in range(outputs):
            margin, weight = np.uint64(first + output), weights[tree]
            for row in range(len(margins)):
                margins[row, margin] += weight * values[leaves[tree, row], output]
