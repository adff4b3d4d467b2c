"""Partial sorting for kernels that may not allocate."""

import numpy as np

from sparkml_course.numerics.jit import jit_inline, jit_inner
from sparkml_course.numerics.matrices import Array


@jit_inline
def _precedes(key: float, item: int, other_key: float, other_item: int) -> bool:
    return (key < other_key) | ((key == other_key) & (item < other_item))


@jit_inline
def _sink(keys: Array, items: Array, place: int, size: int) -> None:
    key, item = keys[place], items[place]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _precedes(keys[child + 1], items[child + 1], keys[child], items[child])
        if not _precedes(keys[child], items[child], key, item):
            break
        keys[place], items[place], place = keys[child], items[child], child
    keys[place], items[place] = key, item


@jit_inner
def pop_smallest(keys: Array, items: Array, size: int, count: int, is_new: bool) -> None:
    """Move the `count` smallest of the first `size` to their end, the very smallest last.

    The rest are left as a heap, which a later call that is not `is_new` relies on.
    """
    for place in range(size // 2 - 1 if is_new else -1, -1, -1):
        _sink(keys, items, place, size)
    for last in range(size - 1, size - count - 1, -1):
        keys[0], keys[last], items[0], items[last] = keys[last], keys[0], items[last], items[0]
        _sink(keys, items, np.int64(0), last)
