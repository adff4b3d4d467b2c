"""Add rows' payloads into the cells of a histogram.

Many cloud CPUs let no load pass an earlier store whose address is still unknown. So the hot loops
here, and in `routing` and `walking`, work out several addresses before they store to any.
"""

import math

import numpy as np

from sparkml_course.models.trees.core.binned import Codes
from sparkml_course.models.trees.core.binning import Layout
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, ONE_HOT_WIDTH, WEIGHT
from sparkml_course.numerics.jit import (
    add_vector,
    jit_inline,
    jit_inner,
    jit_no_alloc,
    load_word,
    prefetch,
)
from sparkml_course.numerics.matrices import Array

ROWS_AHEAD = 16
_TILE_FEATURES = 56  # whose cells stay in the L2 cache
_PACKED_BINS = 260  # not a power of two, at which the features would share cache sets
_COUNT_BITS = 13
_MAX_PACKED = (1 << _COUNT_BITS) - 1
# Boosting divides its scale of curvature by this, which leaves room for the count.
PACKING_ROOM = 2.0 ** (_COUNT_BITS - 4)


def new_cells(*shape: int) -> Array:
    """Zeros that start on a cache line, so that no cell lies across two."""
    room = np.zeros(math.prod(shape) + 8, np.int64)
    return room[-room.ctypes.data % 64 // 8 :][: len(room) - 8].reshape(shape)


@jit_inline
def _cells(starts: Array, feature: int, word: int) -> tuple[int, int, int, int]:
    """Of four features, whose bins are the bytes of `word`."""
    return (
        starts[np.uint64(feature)] + (word & 255),
        starts[np.uint64(feature + 1)] + (word >> 8 & 255),
        starts[np.uint64(feature + 2)] + (word >> 16 & 255),
        starts[np.uint64(feature + 3)] + (word >> 24 & 255),
    )


@jit_inline
def add_row(cells: Array, cell: int, payload: Array, row: int) -> None:
    lanes = cells.shape[1]
    if lanes == 4:
        add_vector(
            cells, cell * 4, (payload[row, 0], payload[row, 1], payload[row, 2], payload[row, 3])
        )
    elif payload.shape[1] == ONE_HOT_WIDTH:
        add_vector(cells, cell * lanes, (payload[row, COUNT], payload[row, WEIGHT]))
        cells[np.uint64(cell), np.uint64(payload[row, FIRST_SUM])] += payload[row, WEIGHT]
    else:
        for lane in range(lanes):
            cells[np.uint64(cell), lane] += payload[row, lane]


def sum_rows(payload: Array, lanes: int) -> Array:
    total = np.zeros((1, lanes), np.int64)
    _sum_rows(payload, total)
    return total[0]


@jit_no_alloc
def _sum_rows(payload: Array, total: Array) -> None:
    for row in range(len(payload)):
        add_row(total, 0, payload, row)


@jit_inline
def _fetch_ahead(
    codes: Codes, width: int, first: int, end: int, payload: Array, rows: Array, place: int
) -> None:
    ahead = np.int64(rows[np.uint64(min(place + ROWS_AHEAD, len(rows) - 1))])
    prefetch(codes.dense, ahead * width + first)
    prefetch(codes.dense, ahead * width + end - 1)
    prefetch(payload, ahead * payload.shape[1])


@jit_inner
def add_dense(cells: Array, codes: Codes, layout: Layout, payload: Array, rows: Array) -> None:
    starts, width = layout.starts, layout.dense
    for first in range(0, width, _TILE_FEATURES):
        end = min(first + _TILE_FEATURES, width)
        for place in range(len(rows)):
            _fetch_ahead(codes, width, first, end, payload, rows, place)
            row, feature = rows[place], first
            if not payload[row, COUNT]:
                continue
            while feature + 4 <= end:
                word = load_word(codes.dense, row * width + feature)
                for cell in _cells(starts, feature, word):
                    add_row(cells, cell, payload, row)
                feature += 4
            for rest in range(feature, end):
                add_row(cells, dense_cell(codes, layout, row, rest), payload, row)


@jit_inline
def dense_cell(codes: Codes, layout: Layout, row: int, feature: int) -> int:
    return layout.starts[np.uint64(feature)] + codes.dense[np.uint64(row * layout.dense + feature)]


@jit_inner
def add_packed(
    cells: Array, packed: Array, codes: Codes, layout: Layout, payload: Array, rows: Array
) -> None:
    """As `add_dense`, for boosted rows of equal weight, by way of cells of half the size.

    The count shares a lane with the curvature, and the weight follows from it. `packed` is all
    zero, and stays so.
    """
    weight, width = 0, layout.dense
    for start in range(0, len(rows), _MAX_PACKED):
        batch = rows[start : start + _MAX_PACKED]
        for first in range(0, width, _TILE_FEATURES):
            count = min(_TILE_FEATURES, width - first)
            for place in range(len(batch)):
                _fetch_ahead(codes, width, first, first + count, payload, batch, place)
                row = batch[place]
                if payload[row, COUNT]:
                    lanes = (payload[row, WEIGHT] << _COUNT_BITS) + 1, payload[row, FIRST_SUM]
                    weight = payload[row, 3]
                    _pack_row(packed, codes.dense, row * width + first, count, lanes)
            for feature in range(count):
                own = cells[layout.starts[first + feature] : layout.starts[first + feature + 1]]
                _unpack(packed[feature], weight, own)


def new_packed() -> Array:
    return new_cells(_TILE_FEATURES, _PACKED_BINS, 2)


@jit_inline
def _pack_row(packed: Array, dense: Array, start: int, count: int, lanes: tuple[int, int]) -> None:
    for first in range(0, count - 7, 8):
        words = load_word(dense, start + first), load_word(dense, start + first + 4)
        for turn in range(8):
            code = words[turn // 4] >> turn % 4 * 8 & 255
            add_vector(packed, 2 * ((first + turn) * _PACKED_BINS + code), lanes)
    for feature in range(count & -8, count):
        add_vector(packed, 2 * (feature * _PACKED_BINS + dense[np.uint64(start + feature)]), lanes)


@jit_inline
def _unpack(packed: Array, weight: int, cells: Array) -> None:
    for cell in range(len(cells)):
        count, curvature = packed[cell, 0] & _MAX_PACKED, packed[cell, 0] >> _COUNT_BITS
        add_vector(cells, 4 * cell, (count, curvature, packed[cell, 1], count * weight))
        packed[cell, 0] = packed[cell, 1] = 0


@jit_inner
def add_sparse(cells: Array, codes: Codes, payload: Array, rows: Array) -> None:
    """Leaves out the bin of zero, which is what the others lack of the node's total."""
    for place in range(len(rows) if len(codes.cells) else 0):
        ahead = np.int64(rows[np.uint64(min(place + ROWS_AHEAD, len(rows) - 1))])
        prefetch(codes.cells, np.int64(codes.starts[ahead]))
        prefetch(payload, ahead * payload.shape[1])
        row = rows[place]
        if payload[row, COUNT]:
            for entry in range(codes.starts[row], codes.starts[row + np.uint32(1)]):
                add_row(cells, np.int64(codes.cells[entry]), payload, row)
