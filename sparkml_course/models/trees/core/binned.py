"""Rows as bins: a byte for each dense feature, and a list of cells for the sparse ones."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.numerics.hashing import mix
from sparkml_course.numerics.jit import jit_inline, jit_no_alloc, read_only, select_or_zero
from sparkml_course.numerics.matrices import Array, entries, is_dense, spans

BLOCK_ROWS = 1 << 18
BLOCK_BYTES = 32 << 20
_TILE_ROWS = 256


class Codes(NamedTuple):
    dense: Array  # flat, row after row
    cells: Array  # in increasing order within a row
    starts: Array  # of each row's cells


@dataclass(frozen=True)
class Binned:
    dense: Array  # rows x dense features
    cells: Array
    lengths: Array  # of each row's cells
    y: Array
    w: Array
    key: Array
    is_held_out: Array

    def __len__(self) -> int:
        return len(self.w)

    @property
    def nbytes(self) -> int:
        return sum(getattr(self, field.name).nbytes for field in fields(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Weights, labels and lengths would be most of a narrow row, and a shuffle is dear."""
        return _widened, tuple(_narrowed(getattr(self, field.name)) for field in fields(self))

    def codes(self) -> Codes:
        starts = np.zeros(len(self) + 1 if len(self.cells) else 0, np.uint32)
        if len(self.cells):
            np.cumsum(self.lengths, out=starts[1:])
        return Codes(read_only(self.dense.ravel()), read_only(self.cells), starts)

    def take(self, rows: Array) -> Binned:
        cells = self.cells
        if len(cells):
            cells = cells[spans(self.codes().starts[rows], self.lengths[rows])]
        others = (self.lengths, self.y, self.w, self.key, self.is_held_out)
        return Binned(self.dense.take(rows, axis=0), cells, *(part[rows] for part in others))

    def keyed_by_content(self, layout: Layout) -> Binned:
        """Return the rows of a regression with keys that do not depend on their positions."""
        salts = mix(layout.ranks.astype(np.uint64) + np.uint64(1))
        features = np.searchsorted(layout.starts, self.cells, side="right") - 1
        words = mix(salts[features] + (self.cells - layout.starts[features]).astype(np.uint64))
        running = np.append(np.uint64(0), np.cumsum(words))
        ends = np.cumsum(self.lengths, dtype=np.int64)
        keys = self.dense @ salts[: layout.dense] + running[ends] - running[ends - self.lengths]
        for labels in self.y.T:
            keys = mix(keys + (labels + 0.0).view(np.uint64))
        return replace(self, key=keys)

    @classmethod
    def joined(cls, blocks: Sequence[Binned]) -> Binned:
        return cls(*(np.concatenate([getattr(b, f.name) for b in blocks]) for f in fields(cls)))


def _narrowed(array: Array) -> tuple[Array, tuple[int, ...], Any]:
    small = array
    if array.ndim == 1 and len(array):
        if (array == array[0]).all():
            small = array[:1].copy()
        elif array.dtype.kind == "i":  # class numbers
            small = array.astype(np.min_scalar_type(array.max()))
    return small, array.shape, array.dtype


def _widened(*parts: tuple[Array, tuple[int, ...], Any]) -> Binned:
    return Binned(
        *(
            small.astype(kind, copy=False) if small.shape == shape else np.full(shape, small, kind)
            for small, shape, kind in parts
        )
    )


def enlarged(max_rows: int, blocks: Iterable[Binned]) -> Iterator[Binned]:
    """Join blocks, so that a node has many rows in each while its histogram is in the cache."""
    waiting: list[Binned] = []
    rows = nbytes = 0
    for block in blocks:
        if waiting and (rows + len(block) > max_rows or nbytes + block.nbytes > BLOCK_BYTES):
            yield Binned.joined(waiting)
            waiting, rows, nbytes = [], 0, 0
        waiting.append(block)
        rows, nbytes = rows + len(block), nbytes + block.nbytes
    if waiting:
        yield Binned.joined(waiting)


def bin_block(bins: Bins, block: Block, is_held_out: Array) -> Binned:
    layout, rows = bins.layout, len(block.w)
    values, indices, starts = entries(block.x)
    features = np.full(bins.width, -1, np.int32)
    features[layout.columns] = np.arange(bins.features)
    dense = np.empty((rows, layout.dense), np.uint8)
    dense[:] = layout.zero[: layout.dense].astype(np.uint8)
    cells = np.empty(len(values) if bins.features > layout.dense else 0, np.uint32)
    lengths = np.zeros(rows, np.uint32)
    edges, used = read_only(bins.edges), 0
    if is_dense(block.x):
        numeric = np.flatnonzero(~layout.is_category[: layout.dense])
        _bin_columns(
            read_only(block.x), numeric, layout, edges, *np.empty((2, _TILE_ROWS), int), dense
        )
        features[layout.columns[numeric]] = -1
    if (features >= 0).any():
        used = _bin_rows(values, indices, starts, features, layout, edges, dense, cells, lengths)
    return Binned(dense, cells[:used].copy(), lengths, block.y, block.w, block.key, is_held_out)


@jit_inline
def sparse_bin(codes: Codes, row: int, first: int, end: int, zero: int) -> int:
    """A row's bin for the sparse feature that has the cells from `first` up to `end`."""
    if not len(codes.cells):
        return zero
    place, last = np.int64(codes.starts[row]), np.int64(codes.starts[row + 1])
    span = last - place + 1
    while span > 1:
        half = span >> 1
        place += select_or_zero(codes.cells[np.uint64(place + half - 1)] < first, half)
        span -= half
    return codes.cells[place] - first if place < last and codes.cells[place] < end else zero


@jit_no_alloc
def _bin_columns(
    x: Array,
    features: Array,
    layout: Layout,
    edges: Array,
    words: Array,
    found: Array,
    dense: Array,
) -> None:
    """The usual case, four times quicker: many rows search one feature's edges in step."""
    values = words.view(np.float64)
    for start in range(0, len(x), _TILE_ROWS):
        tile, binned = x[start : start + _TILE_ROWS], dense[start : start + _TILE_ROWS]
        for place in range(len(features)):
            feature = np.uint64(features[place])
            column, first = np.uint64(layout.columns[feature]), layout.starts[feature]
            missing = span = layout.starts[feature + np.uint64(1)] - first - 1
            for row in range(len(tile)):
                values[row], found[row] = tile[row, column], 0
            while span > 1:
                half = span >> 1
                probed = edges[first + half - 1 :]
                for row in range(len(tile)):
                    found[row] += select_or_zero(probed[np.uint64(found[row])] < values[row], half)
                span -= half
            for row in range(len(tile)):
                binned[row, feature] = found[row] + select_or_zero(np.isnan(values[row]), missing)


@jit_no_alloc
def _bin_rows(
    values: Array,
    indices: Array,
    starts: Array,
    features: Array,
    layout: Layout,
    edges: Array,
    dense: Array,
    cells: Array,
    lengths: Array,
) -> int:
    used = 0
    for row in range(len(lengths)):
        before, row_start = used, np.uint64(starts[row])
        for entry in range(row_start, np.uint64(starts[row + 1])):
            value = values[entry]
            found = features[np.uint64(indices[entry]) if len(indices) else entry - row_start]
            if found < 0 or value == 0:
                continue
            feature = np.uint64(found)
            first = cell = layout.starts[feature]
            span = layout.starts[feature + np.uint64(1)] - first - 1
            if np.isnan(value):
                cell += span
            elif layout.is_category[feature]:
                cell += np.int64(value) if 0 <= value < span and value == np.floor(value) else span
            else:
                while span > 1:
                    half = span >> 1
                    cell += select_or_zero(edges[np.uint64(cell + half - 1)] < value, half)
                    span -= half
            if found < layout.dense:
                dense[row, feature] = cell - first
            elif cell - first != layout.zero[feature]:
                cells[used] = cell
                used += 1
        lengths[row] = used - before
    return used
