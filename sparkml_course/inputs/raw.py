"""Rows as they are staged: NaNs kept, categories and classes coded within the block.

Nothing learnt from other rows has touched them, so any encoding can be a view of them.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from sparkml_course.numerics.hashing import hash_rows, mix
from sparkml_course.numerics.matrices import Array, Matrix, byte_size


@dataclass(frozen=True)
class Coded:
    codes: Array  # int32 places in `levels`; -1 is null
    levels: pa.Array

    @classmethod
    def of(cls, values: pa.Array) -> "Coded":
        coded = values.dictionary_encode()
        codes = coded.indices.fill_null(-1) if coded.null_count else coded.indices
        return cls(codes.to_numpy(), coded.dictionary)

    def take(self, rows: Array) -> "Coded":
        codes = self.codes[rows]
        return Coded.of(self.levels.take(pa.array(codes, mask=codes < 0)))

    def spread(self, per_level: Array, for_null: int) -> Array:
        """Each row's entry of `per_level`."""
        return np.append(per_level, per_level.dtype.type(for_null))[self.codes]

    def hashes(self) -> Array:
        return self.spread(hash_array(self.levels.to_numpy(zero_copy_only=False)), 0)

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.levels.nbytes


@dataclass(frozen=True)
class RawFeatures:
    x: Matrix
    categories: tuple[Coded, ...] = ()


@dataclass(frozen=True)
class RawBlock:
    features: RawFeatures
    label: Coded | Array  # classes, or rows x outputs
    w: Array
    key: Array
    mark: Array | None = None  # from the schema's holdout column
    ids: pa.Array | None = None  # as the user knows them, if the schema keeps them

    def __len__(self) -> int:
        return len(self.w)

    def take(self, rows: Array) -> "RawBlock":
        categories = tuple(column.take(rows) for column in self.features.categories)
        label = self.label.take(rows) if isinstance(self.label, Coded) else self.label[rows]
        features = RawFeatures(self.features.x[rows], categories)
        mark = None if self.mark is None else self.mark[rows]
        ids = None if self.ids is None else self.ids.take(rows)
        return RawBlock(features, label, self.w[rows], self.key[rows], mark, ids)

    @property
    def nbytes(self) -> int:
        others = (*self.features.categories, self.label, self.w, self.key)
        return byte_size(self.features.x) + sum(part.nbytes for part in others)

    def checksum(self) -> int:
        """Of the contents, whatever their order; checksums of blocks add modulo 2**64."""
        label = self.label.hashes() if isinstance(self.label, Coded) else hash_rows(self.label)
        hashes = mix(mix(hash_rows(self.features.x)) + label) + self.w.view(np.uint64)
        if self.mark is not None:
            hashes = mix(hashes) + self.mark.view(np.uint64)
        for column in self.features.categories:
            hashes = mix(hashes) + column.hashes()
        return int(mix(hashes).sum()) + len(self)
