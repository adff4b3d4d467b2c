"""Add rows' payloads into the cells of a histogram."""

import numpy as np

from sparkml_course.algorithms.trees.binned import Codes
from sparkml_course.algorithms.trees.bins import Layout
from sparkml_course.algorithms.trees.targets import COUNT, FIRST_SUM, ONE_HOT_WIDTH, WEIGHT
from sparkml_course.numerics.compiled import add_lanes, inlined, lean_kernel, load_word, prefetch
from sparkml_course.numerics.matrices import Array

ROWS_AHEAD = 16
_TILE_FEATURES = 56  # whose cells stay in the L2 cache


@inlined
def add_row(cells: Array, cell: int, payload: Array, row: int) -> None:
    lanes = cells.shape[1]
    if lanes == 4:
        add_lanes(
            cells, cell * 4, (payload[row, 0], payload[row, 1], payload[row, 2], payload[row, 3])
        )
    elif payload.shape[1] == ONE_HOT_WIDTH:
        add_lanes(cells, cell * lanes, (payload[row, COUNT], payload[row, WEIGHT]))
        cells[np.uint64(cell), np.uint64(payload[row, FIRST_SUM])] += payload[row, WEIGHT]
    else:
        for lane in range(lanes):
            cells[np.uint64(cell), lane] += payload[row, lane]


def sum_rows(payload: Array, lanes: int) -> Array:
    total = np.zeros((1, lanes), np.int64)
    _sum_rows(payload, total)
    return total[0]


@lean_kernel
def _sum_rows(payload: Array, total: Array) -> None:
    for row in range(len(payload)):
        add_row(total, 0, payload, row)


@lean_kernel
def add_dense(cells: Array, codes: Codes, layout: Layout, payload: Array, rows: Array) -> None:
    starts, width, last = layout.starts, layout.dense, len(rows) - 1
    for first in range(0, width, _TILE_FEATURES):
        end = min(first + _TILE_FEATURES, width)
        for place in range(len(rows)):
            ahead = np.int64(rows[np.uint64(min(place + ROWS_AHEAD, last))])
            prefetch(codes.dense, ahead * width + first)
            prefetch(codes.dense, ahead * width + end - 1)
            prefetch(payload, ahead * payload.shape[1])
            row, feature = rows[place], first
            if not payload[row, COUNT]:
                continue
            base = np.int64(row) * width
            if cells.shape[1] == 4:  # the hot loop of boosting: the payload stays in a register
                lanes = payload[row, 0], payload[row, 1], payload[row, 2], payload[row, 3]
                while feature + 8 <= end:
                    word = load_word(codes.dense, base + feature)
                    for byte in range(8):
                        cell = starts[np.uint64(feature + byte)] + ((word >> (8 * byte)) & 255)
                        add_lanes(cells, 4 * cell, lanes)
                    feature += 8
            for rest in range(feature, end):
                cell = starts[np.uint64(rest)] + codes.dense[np.uint64(base + rest)]
                add_row(cells, cell, payload, row)


@lean_kernel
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
