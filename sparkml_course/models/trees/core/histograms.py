"""These functions build histograms, by adding rows' quantised statistics into the cells.

A node's histogram is an int64 array of cells x channels; `targets` describes the channels. Each
task adds up its own rows, and integer sums merge to the same result in any order.

Many cloud CPUs let no load pass an earlier store whose address is still unknown. So the hot loops
here, and in `partitioner` and `predictor`, work out several addresses before they store to any.
"""

import math

import numpy as np

from sparkml_course.models.trees.core.binned import BinnedMatrix
from sparkml_course.models.trees.core.binning import Layout
from sparkml_course.models.trees.core.targets import COUNT, FIRST_SUM, ONE_HOT_WIDTH, WEIGHT
from sparkml_course.numerics.jit import (
    add_vector,
    jit_in_caller,
    jit_inline,
    jit_inner,
    jit_no_alloc,
    load_word,
    lowest_bit,
    prefetch,
)
from sparkml_course.numerics.matrices import Array

ROWS_AHEAD = 16  # how far ahead rows are prefetched
_TILE_FEATURES = 56  # the cells of this many features stay in the L2 cache
_PACKED_BINS = 260  # not a power of two, at which the features would share cache sets
_MIN_PACKED_ROWS = 1024  # smaller nodes are not worth packing
_COUNT_BITS = 13
_MAX_PACKED_ROWS = (1 << _COUNT_BITS) - 1
# Boosting divides its hessian scale by this, which leaves room for the count in the same integer.
PACKING_HEADROOM = 2.0 ** (_COUNT_BITS - 4)


def new_cells(*shape: int) -> Array:
    """Return int64 zeros that start on a cache line, so that no cell lies across two."""
    buffer = np.zeros(math.prod(shape) + 8, np.int64)
    return buffer[-buffer.ctypes.data % 64 // 8 :][: len(buffer) - 8].reshape(shape)


@jit_inline
def _four_cells(starts: Array, feature: int, word: int) -> tuple[int, int, int, int]:
    """Return the cells of four consecutive features, whose bins are the bytes of `word`."""
    return (
        starts[np.uint64(feature)] + (word & 255),
        starts[np.uint64(feature + 1)] + (word >> 8 & 255),
        starts[np.uint64(feature + 2)] + (word >> 16 & 255),
        starts[np.uint64(feature + 3)] + (word >> 24 & 255),
    )


@jit_inline
def _four_channels(array: Array, row: int) -> tuple[int, int, int, int]:
    at = np.uint64(row)
    return array[at, 0], array[at, 1], array[at, 2], array[at, 3]


@jit_inline
def subtract_cell(parent: Array, cells: Array, cell: int) -> None:
    """Subtract a cell of a boosted node's histogram from the same cell of its parent's."""
    count, hessian, gradient, weight = _four_channels(cells, cell)
    add_vector(parent, 4 * cell, (-count, -hessian, -gradient, -weight))


@jit_inline
def add_row(cells: Array, cell: int, quantized: Array, row: int) -> None:
    """Add one row's quantised statistics to one cell."""
    channels = cells.shape[1]
    if channels == 4:
        add_vector(cells, cell * 4, _four_channels(quantized, row))
    elif quantized.shape[1] == ONE_HOT_WIDTH:
        add_vector(cells, cell * channels, (quantized[row, COUNT], quantized[row, WEIGHT]))
        cells[np.uint64(cell), np.uint64(quantized[row, FIRST_SUM])] += quantized[row, WEIGHT]
    else:
        for channel in range(channels):
            cells[np.uint64(cell), channel] += quantized[row, channel]


def sum_rows(quantized: Array, channels: int) -> Array:
    """Return each channel's sum over all the rows."""
    total = np.zeros((1, channels), np.int64)
    _sum_rows(quantized, total)
    return total[0]


@jit_no_alloc
def _sum_rows(quantized: Array, total: Array) -> None:
    for row in range(len(quantized)):
        add_row(total, 0, quantized, row)


@jit_inline
def _prefetch_row(
    matrix: BinnedMatrix, width: int, first: int, end: int, quantized: Array, rows: Array, i: int
) -> None:
    ahead = np.int64(rows[np.uint64(min(i + ROWS_AHEAD, len(rows) - 1))])
    prefetch(matrix.dense, ahead * width + first)
    prefetch(matrix.dense, ahead * width + end - 1)
    prefetch(quantized, ahead * quantized.shape[1])


@jit_in_caller
def add_rows(
    cells: Array,
    packed: Array,
    may_pack: bool,
    matrix: BinnedMatrix,
    layout: Layout,
    quantized: Array,
    rows: Array,
) -> None:
    """Add `rows` to one node's histogram. Only boosted rows of equal weight may be packed."""
    if may_pack and len(rows) >= _MIN_PACKED_ROWS:
        _add_packed(cells, packed, matrix, layout, quantized, rows)
    else:
        add_dense(cells, matrix, layout, quantized, rows)
    _add_sparse(cells, matrix, quantized, rows)


@jit_inner
def add_dense(
    cells: Array, matrix: BinnedMatrix, layout: Layout, quantized: Array, rows: Array
) -> None:
    """Add the dense features of `rows` to one node's histogram."""
    starts, width = layout.starts, layout.dense
    for first in range(0, width, _TILE_FEATURES):
        end = min(first + _TILE_FEATURES, width)
        for i in range(len(rows)):
            _prefetch_row(matrix, width, first, end, quantized, rows, i)
            row, feature = rows[i], first
            if not quantized[row, COUNT]:
                continue
            if cells.shape[1] == 4:  # the row then stays in a register
                values = _four_channels(quantized, row)
                while feature + 8 <= end:
                    low = _four_cells(
                        starts, feature, load_word(matrix.dense, row * width + feature)
                    )
                    word = load_word(matrix.dense, row * width + feature + 4)
                    for cell in low + _four_cells(starts, feature + 4, word):
                        add_vector(cells, 4 * cell, values)
                    feature += 8
            while feature + 4 <= end:
                word = load_word(matrix.dense, row * width + feature)
                for cell in _four_cells(starts, feature, word):
                    add_row(cells, cell, quantized, row)
                feature += 4
            for rest in range(feature, end):
                add_row(cells, dense_cell(matrix, layout, row, rest), quantized, row)


@jit_inline
def dense_cell(matrix: BinnedMatrix, layout: Layout, row: int, feature: int) -> int:
    """Return the cell to which a row belongs for a dense feature."""
    return layout.starts[np.uint64(feature)] + matrix.dense[np.uint64(row * layout.dense + feature)]


@jit_inner
def _add_packed(
    cells: Array, packed: Array, matrix: BinnedMatrix, layout: Layout, quantized: Array, rows: Array
) -> None:
    """Do as `add_dense` does, for boosted rows of equal weight, by way of cells of half the size.

    The count shares a channel with the hessian, and the weight follows from the count. `packed` is
    all zero before and after.
    """
    weight, width = 0, layout.dense
    for start in range(0, len(rows), _MAX_PACKED_ROWS):
        batch = rows[start : start + _MAX_PACKED_ROWS]
        for first in range(0, width, _TILE_FEATURES):
            count = min(_TILE_FEATURES, width - first)
            for i in range(len(batch)):
                _prefetch_row(matrix, width, first, first + count, quantized, batch, i)
                row = batch[i]
                if quantized[row, COUNT]:
                    pair = (quantized[row, WEIGHT] << _COUNT_BITS) + 1, quantized[row, FIRST_SUM]
                    weight = quantized[row, 3]
                    _pack_row(packed, matrix.dense, row * width + first, count, pair)
            for feature in range(count):
                hist = cells[layout.starts[first + feature] : layout.starts[first + feature + 1]]
                _unpack(packed[feature], weight, hist)


def new_packed() -> Array:
    """Return the buffer in which `add_rows` packs cells."""
    return new_cells(_TILE_FEATURES, _PACKED_BINS, 2)


@jit_inline
def _pack_row(packed: Array, dense: Array, start: int, count: int, pair: tuple[int, int]) -> None:
    for first in range(0, count - 7, 8):
        words = load_word(dense, start + first), load_word(dense, start + first + 4)
        for offset in range(8):
            code = words[offset // 4] >> offset % 4 * 8 & 255
            add_vector(packed, 2 * ((first + offset) * _PACKED_BINS + code), pair)
    for feature in range(count & -8, count):
        add_vector(packed, 2 * (feature * _PACKED_BINS + dense[np.uint64(start + feature)]), pair)


@jit_inline
def _unpack(packed: Array, weight: int, cells: Array) -> None:
    """Add one feature's packed cells to its full ones, and clear them."""
    for cell in range(len(cells)):
        count, hessian = packed[cell, 0] & _MAX_PACKED_ROWS, packed[cell, 0] >> _COUNT_BITS
        add_vector(cells, 4 * cell, (count, hessian, packed[cell, 1], count * weight))
        packed[cell, 0] = packed[cell, 1] = 0


@jit_inner
def _add_sparse(cells: Array, matrix: BinnedMatrix, quantized: Array, rows: Array) -> None:
    """Add the sparse features of `rows` to one node's histogram.

    The bin of zero is left out. `splitting.fill_zero_bin` derives it from the node's total.
    """
    for i in range(len(rows) if len(matrix.cells) else 0):
        ahead = np.int64(rows[np.uint64(min(i + ROWS_AHEAD, len(rows) - 1))])
        prefetch(matrix.cells, np.int64(matrix.starts[ahead]))
        prefetch(quantized, ahead * quantized.shape[1])
        row = rows[i]
        if quantized[row, COUNT]:
            for entry in range(matrix.starts[row], matrix.starts[row + np.uint32(1)]):
                add_row(cells, np.int64(matrix.cells[entry]), quantized, row)


@jit_inline
def mark(marks: Array, cell: int) -> None:
    """Set a cell's bit. For a node of few rows, that is quicker than looking for its cells."""
    marks[np.uint64(cell >> 6)] |= 1 << (cell & 63)


@jit_inner
def add_marked(
    cells: Array, marks: Array, matrix: BinnedMatrix, layout: Layout, quantized: Array, rows: Array
) -> None:
    """Do as `add_rows` does for boosted rows, and mark each cell that is added to."""
    for i in range(len(rows)):
        row = rows[i]
        values = _four_channels(quantized, row)
        if not values[COUNT]:
            continue
        for feature in range(layout.dense):
            cell = dense_cell(matrix, layout, row, feature)
            add_vector(cells, 4 * cell, values)
            mark(marks, cell)
        if len(matrix.cells):
            for entry in range(matrix.starts[row], matrix.starts[row + np.uint32(1)]):
                add_vector(cells, 4 * np.int64(matrix.cells[entry]), values)
                mark(marks, np.int64(matrix.cells[entry]))


@jit_inner
def clear_marked(cells: Array, marks: Array, parent: Array) -> None:
    """Clear the marked cells and their marks, after subtracting them from `parent` unless empty."""
    for i in range(len(marks)):
        word, marks[i] = marks[i], 0
        while word:
            cell, word = 64 * i + lowest_bit(word), word & (word - 1)
            if len(parent):
                subtract_cell(parent, cells, cell)
            for channel in range(4):
                cells[np.uint64(cell), channel] = 0
