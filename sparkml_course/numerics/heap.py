"""This module sorts partially, with a binary heap, for compiled functions that may not allocate."""

import numpy as np

from sparkml_course.numerics.jit import jit_inline, jit_inner
from sparkml_course.numerics.matrices import Array


@jit_inline
def _precedes(key: float, item: int, other_key: float, other_item: int) -> bool:
    """Tell whether one entry sorts before another: by key, and then by item."""
    return (key < other_key) | ((key == other_key) & (item < other_item))


@jit_inline
def _sift_down(keys: Array, items: Array, node: int, size: int) -> None:
    key, item = keys[node], items[node]
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size:
            child += _precedes(keys[child + 1], items[child + 1], keys[child], items[child])
        if not _precedes(keys[child], items[child], key, item):
            break
        keys[node], items[node], node = keys[child], items[child], child
    keys[node], items[node] = key, item


@jit_inline
def push(keys: Array, items: Array, size: int, key: float, item: int) -> None:
    """Add an entry to the heap of the first `size` entries."""
    while size and _precedes(key, item, keys[(size - 1) >> 1], items[(size - 1) >> 1]):
        parent = (size - 1) >> 1
        keys[size], items[size], size = keys[parent], items[parent], parent
    keys[size], items[size] = key, item


@jit_inner
def pop_smallest(keys: Array, items: Array, size: int, count: int, is_new: bool) -> None:
    """Move the `count` smallest of the first `size` entries to the end, the very smallest last.

    `keys` and `items` are permuted together. The other entries are left as a heap, so a later call
    can pass `is_new=False` and skip building one.
    """
    for node in range(size // 2 - 1 if is_new else -1, -1, -1):
        _sift_down(keys, items, node, size)
    for last in range(size - 1, size - count - 1, -1):
        keys[0], keys[last], items[0], items[last] = keys[last], keys[0], items[last], items[0]
        _sift_down(keys, items, np.int64(0), last)
