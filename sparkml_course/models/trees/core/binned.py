"""This module bins blocks of rows, and holds the result.

A dense feature takes one byte in each row. The sparse features of a row are a list of histogram
cells, in which the bin of zero is left out. Binning runs where the rows are.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.trees.core.binning import Bins, Layout
from sparkml_course.numerics.hashing import mix
from sparkml_course.numerics.jit import jit_inline, jit_no_alloc, read_only, select_or_zero
from sparkml_course.numerics.matrices import Array, concat_ranges, csr_arrays, is_dense

BLOCK_ROWS = 1 << 18
BLOCK_BYTES = 32 << 20
_TILE_ROWS = 256


class BinnedMatrix(NamedTuple):
    """A binned matrix is the form of a block's features that compiled functions read."""

    dense: Array  # the dense features' bins, flat, row after row
    cells: Array  # the sparse features' cells, in increasing order within a row
    starts: Array  # where each row's cells start; empty if there are no cells


@dataclass(frozen=True)
class BinnedBlock:
    """A binned block holds some rows' bins with their labels and weights."""

    dense: Array  # rows x dense features
    cells: Array  # as in `BinnedMatrix`
    lengths: Array  # the number of cells in each row
    y: Array
    w: Array
    key: Array  # seeds each row's random draws
    is_held_out: Array

    def __len__(self) -> int:
        return len(self.w)

    @property
    def nbytes(self) -> int:
        """Return the memory that the block's arrays take."""
        return sum(getattr(self, field.name).nbytes for field in fields(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the block compactly, because a shuffle is expensive.

        Weights, labels and lengths would otherwise be most of a narrow row.
        """
        parts = (_compress(getattr(self, field.name)) for field in fields(self))
        return _decompress, (type(self), *parts)

    @cached_property
    def has_equal_weights(self) -> bool:
        """Tell whether every row counts once, and with the same weight."""
        return bool((self.w == self.w[:1]).all())

    def matrix(self) -> BinnedMatrix:
        """Return a read-only view of the features for compiled functions."""
        starts = np.zeros(len(self) + 1 if len(self.cells) else 0, np.uint32)
        if len(self.cells):
            np.cumsum(self.lengths, out=starts[1:])
        return BinnedMatrix(read_only(self.dense.ravel()), read_only(self.cells), starts)

    def training_copies(self) -> Array:
        """Return how many training rows each row stands for, which is none if it is held out."""
        return (~self.is_held_out).astype(np.int32)

    def with_features(self, layout: Layout, first: int, end: int) -> Self:
        """Return the rows with only the features from `first` up to `end`, numbered from zero."""
        if end - first == len(layout.columns):
            return self
        cells, lengths = self.cells, self.lengths
        if len(cells):
            lengths, bounds = np.empty_like(lengths), (layout.starts[first], layout.starts[end])
            cells = np.empty(
                _select_cells(self.matrix(), *bounds, cells[:0].copy(), lengths), np.uint32
            )
            _select_cells(self.matrix(), *bounds, cells, lengths)
        return replace(self, dense=self.dense[:, first:end].copy(), cells=cells, lengths=lengths)

    def take(self, rows: Array) -> Self:
        """Return a block of the rows at these indices."""
        cells = self.cells[:0].copy()  # even an empty view would keep a staged block mapped
        if len(self.cells):
            cells = self.cells[concat_ranges(self.matrix().starts[rows], self.lengths[rows])]
        names = (field.name for field in fields(self) if field.name != "cells")
        taken = {name: getattr(self, name).take(rows, axis=0) for name in names}
        return type(self)(cells=cells, **taken)

    def keyed_by_content(self, layout: Layout) -> BinnedBlock:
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

    @staticmethod
    def joined[B: BinnedBlock](blocks: Sequence[B]) -> B:
        """Concatenate blocks of one type into one."""
        cls = type(blocks[0])
        return cls(*(np.concatenate([getattr(b, f.name) for b in blocks]) for f in fields(cls)))


@dataclass(frozen=True)
class ScoredBlock(BinnedBlock):
    """A scored block holds rows on which boosting goes on, and which may be a sample."""

    scores: Array  # rows x outputs
    copies: Array  # how many rows each stands for

    @classmethod
    def of(cls, block: BinnedBlock, scores: Array, copies: Array) -> ScoredBlock:
        """Return a block's rows with these scores and copies."""
        parts = (getattr(block, field.name) for field in fields(BinnedBlock))
        return cls(*parts, scores, copies)  # type: ignore[call-arg]

    @cached_property
    def has_equal_weights(self) -> bool:
        return bool((self.copies == 1).all()) and super().has_equal_weights

    def training_copies(self) -> Array:
        return self.copies * ~self.is_held_out


def _compress(array: Array) -> tuple[Array, tuple[int, ...], Any]:
    """Shrink a constant or integer vector, and return it with its original shape and dtype."""
    packed = array
    if array.ndim == 1 and len(array):
        if (array == array[0]).all():
            packed = array[:1].copy()
        elif array.dtype.kind == "i":  # class indices, or counts
            packed = array.astype(np.min_scalar_type(array.max()))
    return packed, array.shape, array.dtype


def _decompress(cls: type, *parts: tuple[Array, tuple[int, ...], Any]) -> BinnedBlock:
    """Rebuild a block from what `_compress` made of its arrays."""
    arrays = (
        array.astype(dtype, copy=False) if array.shape == shape else np.full(shape, array, dtype)
        for array, shape, dtype in parts
    )
    return cls(*arrays)


def coalesce_blocks(
    blocks: Iterable[BinnedBlock], max_rows: int = BLOCK_ROWS
) -> Iterator[BinnedBlock]:
    """Join blocks, so that a node has many rows in each while its histogram is in the cache."""
    pending: list[BinnedBlock] = []
    rows = nbytes = 0
    for block in blocks:
        if pending and (rows + len(block) > max_rows or nbytes + block.nbytes > BLOCK_BYTES):
            yield BinnedBlock.joined(pending)
            pending, rows, nbytes = [], 0, 0
        pending.append(block)
        rows, nbytes = rows + len(block), nbytes + block.nbytes
    if pending:
        yield BinnedBlock.joined(pending)


def bin_block(bins: Bins, block: Block, is_held_out: Array) -> BinnedBlock:
    """Return a block with each feature value replaced by its bin."""
    layout, rows = bins.layout, len(block.w)
    values, indices, starts = csr_arrays(block.x)
    features = np.full(bins.width, -1, np.int32)
    features[layout.columns] = np.arange(bins.features)
    dense = np.empty((rows, layout.dense), np.uint8)
    dense[:] = layout.zero[: layout.dense].astype(np.uint8)
    cells = np.empty(len(values) if bins.features > layout.dense else 0, np.uint32)
    lengths = np.zeros(rows, np.uint32)
    edges, used = read_only(bins.edges), 0
    if is_dense(block.x):
        numeric = np.flatnonzero(~layout.is_category[: layout.dense])
        buffers = np.empty((2, _TILE_ROWS), int)
        _bin_columns(read_only(block.x), numeric, layout, edges, *buffers, dense)
        features[layout.columns[numeric]] = -1
    if (features >= 0).any():
        used = _bin_rows(values, indices, starts, features, layout, edges, dense, cells, lengths)
    cells = cells[:used].copy()
    return BinnedBlock(dense, cells, lengths, block.y, block.w, block.key, is_held_out)


@jit_no_alloc
def _select_cells(matrix: BinnedMatrix, first: int, end: int, cells: Array, lengths: Array) -> int:
    """Count the cells from `first` up to `end`, and unless `cells` is empty, copy them into it."""
    count = 0
    for row in range(len(lengths)):
        before = count
        for entry in range(matrix.starts[row], matrix.starts[row + 1]):
            if first <= matrix.cells[entry] < end:
                if len(cells):
                    cells[count] = matrix.cells[entry] - first
                count += 1
        lengths[row] = count - before
    return count


@jit_inline
def sparse_bin(matrix: BinnedMatrix, row: int, first: int, end: int, zero: int) -> int:
    """Return a row's bin for the sparse feature whose cells run from `first` up to `end`."""
    if not len(matrix.cells):
        return zero
    entry, last = np.int64(matrix.starts[row]), np.int64(matrix.starts[row + 1])
    span = last - entry + 1
    while span > 1:
        half = span >> 1
        entry += select_or_zero(matrix.cells[np.uint64(entry + half - 1)] < first, half)
        span -= half
    return matrix.cells[entry] - first if entry < last and matrix.cells[entry] < end else zero


@jit_no_alloc
def _bin_columns(
    x: Array, features: Array, layout: Layout, edges: Array, words: Array, bins: Array, dense: Array
) -> None:
    """Bin the numeric dense features of a dense matrix, which is the usual case.

    Many rows run their binary searches of one feature's edges in step, which is four times quicker
    than `_bin_rows`.
    """
    values = words.view(np.float64)
    for start in range(0, len(x), _TILE_ROWS):
        tile, binned = x[start : start + _TILE_ROWS], dense[start : start + _TILE_ROWS]
        for i in range(len(features)):
            feature = np.uint64(features[i])
            column, first = np.uint64(layout.columns[feature]), layout.starts[feature]
            missing = span = layout.starts[feature + np.uint64(1)] - first - 1
            for row in range(len(tile)):
                values[row], bins[row] = tile[row, column], 0
            while span > 1:
                half = span >> 1
                probed = edges[first + half - 1 :]
                for row in range(len(tile)):
                    bins[row] += select_or_zero(probed[np.uint64(bins[row])] < values[row], half)
                span -= half
            for row in range(len(tile)):
                binned[row, feature] = bins[row] + select_or_zero(np.isnan(values[row]), missing)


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
    """Bin the stored values row by row, and return the number of sparse cells written.

    `features` maps each column to its feature, or to -1 if the column is to be skipped.
    """
    used = 0
    for row in range(len(lengths)):
        before, row_start = used, np.uint64(starts[row])
        for entry in range(row_start, np.uint64(starts[row + 1])):
            value = values[entry]
            mapped = features[np.uint64(indices[entry]) if len(indices) else entry - row_start]
            if mapped < 0 or value == 0:
                continue
            feature = np.uint64(mapped)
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
            if mapped < layout.dense:
                dense[row, feature] = cell - first
            elif cell - first != layout.zero[feature]:
                cells[used] = cell
                used += 1
        lengths[row] = used - before
    return used
