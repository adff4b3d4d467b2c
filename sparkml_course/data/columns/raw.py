"""This module defines raw blocks, the form in which rows are staged on the executors.

Missing values are still NaN, and categories and classes are coded within each block. Nothing that
was learnt from other rows has touched them, so any encoding can be applied later as a view.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array

from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.numerics.hashing import hash_rows, mix
from sparkml_course.numerics.matrices import Array, Matrix, byte_size, stack_rows


@dataclass(frozen=True)
class Categorical:
    """A categorical column holds each row's code, and the levels that the codes stand for.

    The levels are those of one block, so codes from different blocks cannot be compared.
    """

    codes: Array  # the int32 index of each row in `levels`, or -1 for null
    levels: pa.Array

    @classmethod
    def of(cls, values: pa.Array) -> Categorical:
        """Return the dictionary encoding of an Arrow array."""
        coded = values.dictionary_encode()
        codes = coded.indices.fill_null(-1) if coded.null_count else coded.indices
        return cls(codes.to_numpy(), coded.dictionary)

    def take(self, rows: Array) -> Categorical:
        """Return the rows at these indices, without the levels that none of them has."""
        codes = self.codes[rows]
        is_used = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if is_used.all():
            return Categorical(codes, self.levels)
        new_codes = np.append(np.cumsum(is_used) - 1, -1).astype(np.int32)
        return Categorical(new_codes[codes], self.levels.filter(pa.array(is_used)))

    def values(self) -> pa.Array:
        """Return each row's level, as an Arrow array with nulls."""
        return self.levels.take(pa.array(self.codes, mask=self.codes < 0))

    def map_levels(self, per_level: Array, for_null: int) -> Array:
        """Return each row's entry of `per_level`, which has one entry for each level."""
        return np.append(per_level, per_level.dtype.type(for_null))[self.codes]

    def indices_in(self, values: Sequence[object], default: int) -> Array:
        """Return the index of each row's level in `values`; `default` if it is null or absent."""
        indices = pc.index_in(self.levels, pa.array(values, self.levels.type))
        return self.map_levels(indices.fill_null(default).to_numpy(), default)

    def hashes(self) -> Array:
        """Return a uint64 hash of each row's level, which does not depend on its code."""
        return self.map_levels(hash_array(self.levels.to_numpy(zero_copy_only=False)), 0)

    @property
    def nbytes(self) -> int:
        """The size of the codes and the levels in memory."""
        return self.codes.nbytes + self.levels.nbytes


@dataclass(frozen=True)
class RawFeatures:
    """Raw features are the feature columns of some rows, before imputation and encoding."""

    x: Matrix  # the numeric matrix, (rows, schema.numeric_width), dense or CSR; NaN is missing
    categories: tuple[Categorical, ...] = ()  # one for each of schema.category_names

    def take(self, rows: Array) -> RawFeatures:
        """Return the rows at these indices."""
        return RawFeatures(self.x[rows], tuple(column.take(rows) for column in self.categories))


def concatenate_features(parts: Sequence[RawFeatures]) -> RawFeatures:
    """Return the rows of all the parts, in order, with their categories coded afresh."""
    columns = zip(*(part.categories for part in parts), strict=True)
    values = (pa.concat_arrays([piece.values() for piece in column]) for column in columns)
    return RawFeatures(stack_rows([part.x for part in parts]), tuple(map(Categorical.of, values)))


@dataclass(frozen=True)
class RawBlock:
    """A raw block holds some thousands of training rows as they were read."""

    features: RawFeatures
    label: Categorical | Array  # the classes, or (rows, outputs) for regression
    w: Array  # the weights; a row of zero weight counts as absent
    key: Array  # a uint64 from each row's id or position, which every random draw hashes
    # The values of each of the schema's auxiliary columns, as doubles.
    auxiliary: dict[AuxiliaryColumn, Array] = field(default_factory=dict)
    ids: pa.Array | None = None  # the values of idCol, if the schema keeps them

    def __len__(self) -> int:
        return len(self.w)

    def take(self, rows: Array) -> RawBlock:
        """Return the block of the rows at these indices."""
        label = self.label.take(rows) if isinstance(self.label, Categorical) else self.label[rows]
        aux = {column: values[rows] for column, values in self.auxiliary.items()}
        ids = None if self.ids is None else self.ids.take(rows)
        return RawBlock(self.features.take(rows), label, self.w[rows], self.key[rows], aux, ids)

    @property
    def nbytes(self) -> int:
        """The size in memory of the features, labels, weights and keys."""
        others = (*self.features.categories, self.label, self.w, self.key)
        return byte_size(self.features.x) + sum(part.nbytes for part in others)

    def checksum(self) -> int:
        """Return a hash of the rows and their keys that does not depend on their order.

        Checksums of blocks add modulo 2**64. The keys are included because a row that came back
        under another key would change its fold and its bootstrap samples.
        """
        y = self.label.hashes() if isinstance(self.label, Categorical) else hash_rows(self.label)
        hashes = mix(mix(hash_rows(self.features.x)) + y) + self.w.view(np.uint64)
        hashes += self.key
        for values in self.auxiliary.values():
            hashes = mix(hashes) + values.view(np.uint64)
        for column in self.features.categories:
            hashes = mix(hashes) + column.hashes()
        return int(mix(hashes).sum()) + len(self)
