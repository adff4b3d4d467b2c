"""A sketch summarises the columns and samples the rows, so that bin edges can be chosen from it.

Each shard makes a sketch in one pass, and sketches merge with `+`. Rows are sampled by a hash of
their content, so nothing in a sketch depends on their order or their partitioning.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.numerics import exact
from sparkml_course.numerics.hashing import mix, mix_word
from sparkml_course.numerics.jit import jit_inline, jit_no_alloc, select_or_zero
from sparkml_course.numerics.matrices import Array, csr_arrays, is_dense

SAMPLE_VALUES = 1 << 20  # about how many non-zero values the sample holds
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 2048, 1 << 15
_VALUES_PER_ROW = 4  # what a row costs beside its features
TABLE_VALUES = 1 << 18  # about how many distinct values are listed, over all the columns
MAX_HASH = np.uint64(2**64 - 1)
HASH_MARGIN = 2  # how many full samples the shards send between them, under `likely_max_hash`


@dataclass(frozen=True)
class DistinctRows:
    """This sample holds every distinct row whose content hash, its `key`, is at most `max_hash`."""

    rows: Block
    copies: Array  # how often each row occurs in the data
    max_hash: np.uint64

    @classmethod
    def joined(cls, parts: Sequence[DistinctRows]) -> DistinctRows:
        """Merge samples, and lower `max_hash` until the result fits."""
        rows, max_hash = concatenate([p.rows for p in parts]), min(p.max_hash for p in parts)
        hashes, firsts, inverse = np.unique(rows.key, return_index=True, return_inverse=True)
        copies = np.bincount(inverse, np.concatenate([p.copies for p in parts])).astype(np.int64)
        max_hash = min(max_hash, _hash_limit(hashes, np.diff(rows.x.indptr)[firsts]))
        kept = hashes <= max_hash
        return cls(rows.take(firsts[kept]), copies[kept], max_hash)

    def quantile(self, values: Array, q: float, by_weight: bool = True) -> Array:
        """Return a quantile of each column of `values`, which has a row for each sampled row."""
        return weighted_quantile(values, self.rows.w**by_weight * self.copies, q)


def weighted_quantile(values: Array, weights: Array, q: float) -> Array:
    """Return, for each column, the smallest value with a share `q` of the weight up to it."""
    order = np.argsort(values, axis=0, kind="stable")
    below = np.cumsum(weights[order], axis=0)
    indices = (below < q * below[-1]).sum(axis=0)
    return np.take_along_axis(values, order, axis=0)[indices, np.arange(len(indices))] + 0.0


def _hash_limit(hashes: Array, stored: Array) -> np.uint64:
    """Return the highest hash that fits, given sorted distinct hashes and their rows' lengths."""
    capacity = np.searchsorted(np.cumsum(stored + _VALUES_PER_ROW), SAMPLE_VALUES)
    capacity = np.clip(capacity, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS)
    return hashes[capacity] - np.uint64(1) if capacity < len(hashes) else MAX_HASH


class ColumnSummary(NamedTuple):
    """A column summary holds exact facts about each column, which a sample could miss."""

    counts: Array  # 2 x columns: how many values are missing, and how many others are not zero
    nearest: Array  # 2 x columns: how close to zero the negative and the positive values come
    distinct: Array  # columns x capacity: the distinct non-zero values in order, while they fit
    sizes: Array  # how many values each column lists, or capacity + 1 once they do not fit


@dataclass(frozen=True)
class Sketch:
    """A sketch holds the row count, the total weight, a column summary and a sample of rows."""

    rows: int
    weight: Array  # the total weight, as an exact sum
    columns: ColumnSummary
    sample: DistinctRows

    def __add__(self, other: Sketch) -> Sketch:
        left, right = self.columns, other.columns
        distinct, sizes = left.distinct.copy(), left.sizes.copy()
        _merge_distinct(distinct, sizes, right.distinct.copy(), right.sizes.copy())
        nearest = np.minimum(left.nearest, right.nearest)
        columns = ColumnSummary(left.counts + right.counts, nearest, distinct, sizes)
        sample = DistinctRows.joined([self.sample, other.sample])
        return Sketch(self.rows + other.rows, self.weight + other.weight, columns, sample)


def sketch_bytes(width: int, sample_share: float = 1.0) -> int:
    """Estimate the size of a sketch of this many columns, with this share of a full sample."""
    return int(12 * SAMPLE_VALUES * sample_share) + 8 * TABLE_VALUES + 56 * width


def likely_max_hash(rows: int, values_per_row: float) -> np.uint64:
    """Return a hash that bounds those of the final sample, unless many of the rows are alike."""
    capacity = SAMPLE_VALUES / (values_per_row + _VALUES_PER_ROW)
    share = HASH_MARGIN * min(max(capacity, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS) / rows
    return np.uint64(share * 2.0**64) if share < 1 else MAX_HASH


def sketch_blocks(
    width: int, max_bins: int, blocks: Iterable[Block], max_hash: np.uint64 = MAX_HASH
) -> Sketch:
    """Return the sketch of one shard's blocks, which samples no row above `max_hash`."""
    capacity = min(max_bins, max(2, TABLE_VALUES // width))
    columns = ColumnSummary(
        np.zeros((2, width), np.int64),
        np.full((2, width), np.inf),
        np.zeros((width, capacity)),
        np.zeros(width, np.int64),
    )
    rows, pending, parts = 0, 0, []
    weight = exact.new_sums(1)
    for block in blocks:
        exact.add_products(weight[0], block.w, 1.0)
        _scan_rows(*csr_arrays(block.x), *columns)
        hashes = content_hashes(block)
        if max_hash == MAX_HASH and is_dense(block.x):  # spares making most of the rows sparse
            distinct, firsts = np.unique(hashes, return_index=True)
            max_hash = _hash_limit(distinct, np.count_nonzero(block.x, axis=1)[firsts])
        sampled = Block(block.x, block.y, block.w, hashes).take(np.flatnonzero(hashes <= max_hash))
        x = sparse.csr_array(sampled.x)
        x.eliminate_zeros()
        sampled = Block(x, sampled.y, sampled.w, sampled.key)
        parts.append(DistinctRows(sampled, np.ones(len(sampled.w)), max_hash))
        rows, pending = rows + len(hashes), pending + x.nnz + _VALUES_PER_ROW * len(sampled.w)
        if pending > SAMPLE_VALUES or sum(len(p.copies) for p in parts) > 2 * _MAX_SAMPLE_ROWS:
            parts, pending = [DistinctRows.joined(parts)], 0
            max_hash = parts[0].max_hash
    return Sketch(rows, weight, columns, DistinctRows.joined(parts))


def content_hashes(block: Block) -> Array:
    """Return a hash of each row's features, label and weight. Dense and sparse rows hash alike."""
    hashes = np.empty(len(block.w), np.uint64)
    _hash_features(*csr_arrays(block.x), hashes)
    for part in (block.w, *np.atleast_2d(block.y.T)):
        hashes = mix(hashes + (part + 0.0).view(np.uint64))
    return hashes


@jit_no_alloc
def _hash_features(values: Array, indices: Array, starts: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        total, first = np.uint64(0), np.uint64(starts[row])
        for entry in range(first, np.uint64(starts[row + 1])):
            value = values[entry]
            column = np.uint64(indices[entry]) if len(indices) else entry - first
            bits = np.uint64(1) if np.isnan(value) else np.float64(value).view(np.uint64)
            word = mix_word(bits + (column + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))
            total += word if value != 0 else np.uint64(0)
        hashes[row] = total


@jit_inline
def _insert(distinct: Array, sizes: Array, column: int, value: float) -> None:
    """Insert a value in a column's sorted list, unless it is there already."""
    size, position, span = sizes[column], 0, sizes[column] + 1
    while span > 1:
        half = span >> 1
        position += select_or_zero(distinct[column, np.uint64(position + half - 1)] < value, half)
        span -= half
    if position == size or distinct[column, position] != value:
        sizes[column] += 1
        if size < distinct.shape[1]:
            for later in range(size, position, -1):
                distinct[column, later] = distinct[column, later - 1]
            distinct[column, position] = value


@jit_no_alloc
def _merge_distinct(distinct: Array, sizes: Array, others: Array, other_sizes: Array) -> None:
    """Add another summary's distinct values to `distinct`."""
    capacity = distinct.shape[1]
    for column in range(len(sizes)):
        if other_sizes[column] > capacity:
            sizes[column] = capacity + 1
        for i in range(other_sizes[column]):
            if sizes[column] <= capacity:
                _insert(distinct, sizes, column, others[column, i])


@jit_no_alloc
def _scan_rows(
    values: Array,
    indices: Array,
    starts: Array,
    counts: Array,
    nearest: Array,
    distinct: Array,
    sizes: Array,
) -> None:
    """Add a block's values to a column summary."""
    for row in range(len(starts) - 1):
        first = np.uint64(starts[row])
        for entry in range(first, np.uint64(starts[row + 1])):
            value = values[entry]
            if value == 0:
                continue
            column = np.uint64(indices[entry]) if len(indices) else entry - first
            if np.isnan(value):
                counts[0, column] += 1
            else:
                side = np.uint64(value > 0)
                counts[1, column] += 1
                nearest[side, column] = min(nearest[side, column], abs(value))
                if sizes[column] <= distinct.shape[1]:
                    _insert(distinct, sizes, column, value)
