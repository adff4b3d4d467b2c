"""What bin edges are made from. Nothing in it depends on the order or the layout of the rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.numerics import exact
from sparkml_course.numerics.hashing import mix, mix_word
from sparkml_course.numerics.jit import jit_inline, jit_no_alloc, select_or_zero
from sparkml_course.numerics.matrices import Array, entries, is_dense

SAMPLE_VALUES = 1 << 20
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2048, 1 << 15
_VALUES_PER_ROW = 4  # what a row costs beside its features
TABLE_VALUES = 1 << 18
_HIGHEST = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class DistinctRows:
    """All the distinct rows whose content hash, their `key`, is no more than `ceiling`."""

    rows: Block
    copies: Array
    ceiling: np.uint64

    @classmethod
    def joined(cls, parts: Sequence[DistinctRows]) -> DistinctRows:
        rows, ceiling = concatenate([p.rows for p in parts]), min(p.ceiling for p in parts)
        hashes, firsts, places = np.unique(rows.key, return_index=True, return_inverse=True)
        copies = np.bincount(places, np.concatenate([p.copies for p in parts])).astype(np.int64)
        ceiling = min(ceiling, _ceiling(hashes, np.diff(rows.x.indptr)[firsts]))
        kept = hashes <= ceiling
        return cls(rows.take(firsts[kept]), copies[kept], ceiling)


def _ceiling(hashes: Array, stored: Array) -> np.uint64:
    """The highest hash that has room, given distinct ones in order and their rows' lengths."""
    room = np.searchsorted(np.cumsum(stored + _VALUES_PER_ROW), SAMPLE_VALUES)
    room = np.clip(room, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
    return hashes[room] - np.uint64(1) if room < len(hashes) else _HIGHEST


class Columns(NamedTuple):
    counts: Array  # 2 x columns: of the missing values, and of the others that are not zero
    nearest: Array  # 2 x columns: how close to zero the negative and the positive values come
    distinct: Array  # a column's non-zero values in order, for as long as they fit
    sizes: Array  # of those; one more than fit once they do not


@dataclass(frozen=True)
class Sketch:
    rows: int
    weight: Array  # an exact sum
    columns: Columns
    sample: DistinctRows

    def __add__(self, other: Sketch) -> Sketch:
        mine, theirs = self.columns, other.columns
        distinct, sizes = mine.distinct.copy(), mine.sizes.copy()
        _unite(distinct, sizes, theirs.distinct.copy(), theirs.sizes.copy())
        nearest = np.minimum(mine.nearest, theirs.nearest)
        columns = Columns(mine.counts + theirs.counts, nearest, distinct, sizes)
        sample = DistinctRows.joined([self.sample, other.sample])
        return Sketch(self.rows + other.rows, self.weight + other.weight, columns, sample)


def sketch_bytes(width: int) -> int:
    return 12 * SAMPLE_VALUES + 8 * TABLE_VALUES + 56 * width


def sketch_blocks(width: int, max_bins: int, blocks: Iterable[Block]) -> Sketch:
    room = min(max_bins, max(2, TABLE_VALUES // width))
    columns = Columns(
        np.zeros((2, width), np.int64),
        np.full((2, width), np.inf),
        np.zeros((width, room)),
        np.zeros(width, np.int64),
    )
    rows, waiting, ceiling, parts = 0, 0, _HIGHEST, []
    weight = exact.new_sums(1)
    for block in blocks:
        exact.add_products(weight[0], block.w, 1.0)
        hashes = np.empty(len(block.w), np.uint64)
        _look(*entries(block.x), *columns, hashes)
        for part in (block.w, *np.atleast_2d(block.y.T)):
            hashes = mix(hashes + (part + 0.0).view(np.uint64))
        if ceiling == _HIGHEST and is_dense(block.x):  # spares making most of the rows sparse
            distinct, firsts = np.unique(hashes, return_index=True)
            ceiling = _ceiling(distinct, np.count_nonzero(block.x, axis=1)[firsts])
        low = Block(block.x, block.y, block.w, hashes).take(np.flatnonzero(hashes <= ceiling))
        x = sparse.csr_array(low.x)
        x.eliminate_zeros()
        parts.append(DistinctRows(Block(x, low.y, low.w, low.key), np.ones(len(low.w)), ceiling))
        rows, waiting = rows + len(hashes), waiting + x.nnz + _VALUES_PER_ROW * len(low.w)
        if waiting > SAMPLE_VALUES or sum(len(p.copies) for p in parts) > 2 * _MAX_SAMPLE_ROWS:
            parts, waiting = [DistinctRows.joined(parts)], 0
            ceiling = parts[0].ceiling
    return Sketch(rows, weight, columns, DistinctRows.joined(parts))


@jit_inline
def _insert(distinct: Array, sizes: Array, column: int, value: float) -> None:
    size, place, span = sizes[column], 0, sizes[column] + 1
    while span > 1:
        half = span >> 1
        place += select_or_zero(distinct[column, np.uint64(place + half - 1)] < value, half)
        span -= half
    if place == size or distinct[column, place] != value:
        sizes[column] += 1
        if size < distinct.shape[1]:
            for later in range(size, place, -1):
                distinct[column, later] = distinct[column, later - 1]
            distinct[column, place] = value


@jit_no_alloc
def _unite(distinct: Array, sizes: Array, others: Array, other_sizes: Array) -> None:
    room = distinct.shape[1]
    for column in range(len(sizes)):
        if other_sizes[column] > room:
            sizes[column] = room + 1
        for place in range(other_sizes[column]):
            if sizes[column] <= room:
                _insert(distinct, sizes, column, others[column, place])


@jit_no_alloc
def _look(
    values: Array,
    indices: Array,
    starts: Array,
    counts: Array,
    nearest: Array,
    distinct: Array,
    sizes: Array,
    hashes: Array,
) -> None:
    for row in range(len(hashes)):
        total, first = np.uint64(0), np.uint64(starts[row])
        for entry in range(first, np.uint64(starts[row + 1])):
            value = values[entry]
            if value == 0:
                continue
            column = np.uint64(indices[entry]) if len(indices) else entry - first
            bits = np.uint64(1)
            if np.isnan(value):
                counts[0, column] += 1
            else:
                bits, side = np.float64(value).view(np.uint64), np.uint64(value > 0)
                counts[1, column] += 1
                nearest[side, column] = min(nearest[side, column], abs(value))
                if sizes[column] <= distinct.shape[1]:
                    _insert(distinct, sizes, column, value)
            total += mix_word(bits + (column + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))
        hashes[row] = total
