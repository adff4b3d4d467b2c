"""Rows as they are staged: NaNs kept, categories and classes coded within the block.

Nothing learnt from other rows has touched them, so any encoding can be a view of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from sparkml_course.data.columns.schema import Holdout
from sparkml_course.numerics.hashing import hash_rows, mix
from sparkml_course.numerics.matrices import Array, Matrix, byte_size, stack_rows


@dataclass(frozen=True)
class Categorical:
    codes: Array  # int32 places in `levels`; -1 is null
    levels: pa.Array

    @classmethod
    def of(cls, values: pa.Array) -> Categorical:
        coded = values.dictionary_encode()
        codes = coded.indices.fill_null(-1) if coded.null_count else coded.indices
        return cls(codes.to_numpy(), coded.dictionary)

    def take(self, rows: Array) -> Categorical:
        codes = self.codes[rows]
        is_used = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if is_used.all():
            return Categorical(codes, self.levels)
        places = np.append(np.cumsum(is_used) - 1, -1).astype(np.int32)
        return Categorical(places[codes], self.levels.filter(pa.array(is_used)))

    def values(self) -> pa.Array:
        return self.levels.take(pa.array(self.codes, mask=self.codes < 0))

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
    categories: tuple[Categorical, ...] = ()

    def take(self, rows: Array) -> RawFeatures:
        return RawFeatures(self.x[rows], tuple(column.take(rows) for column in self.categories))


def joined_features(parts: Sequence[RawFeatures]) -> RawFeatures:
    columns = zip(*(part.categories for part in parts), strict=True)
    categories = (Categorical.of(pa.concat_arrays([c.values() for c in own])) for own in columns)
    return RawFeatures(stack_rows([part.x for part in parts]), tuple(categories))


@dataclass(frozen=True)
class RawBlock:
    features: RawFeatures
    label: Categorical | Array  # classes, or rows x outputs
    w: Array
    key: Array
    marks: dict[Holdout, Array] = field(default_factory=dict)
    ids: pa.Array | None = None  # as the user knows them, if the schema keeps them

    def __len__(self) -> int:
        return len(self.w)

    def take(self, rows: Array) -> RawBlock:
        label = self.label.take(rows) if isinstance(self.label, Categorical) else self.label[rows]
        marks = {holdout: values[rows] for holdout, values in self.marks.items()}
        ids = None if self.ids is None else self.ids.take(rows)
        return RawBlock(self.features.take(rows), label, self.w[rows], self.key[rows], marks, ids)

    @property
    def nbytes(self) -> int:
        others = (*self.features.categories, self.label, self.w, self.key)
        return byte_size(self.features.x) + sum(part.nbytes for part in others)

    def checksum(self) -> int:
        """Hash the rows with their keys, in any order; checksums of blocks add modulo 2**64.

        A row that comes back under another key would change its fold and its bags.
        """
        label = (
            self.label.hashes() if isinstance(self.label, Categorical) else hash_rows(self.label)
        )
        hashes = mix(mix(hash_rows(self.features.x)) + label) + self.w.view(np.uint64)
        hashes += self.key
        for values in self.marks.values():
            hashes = mix(hashes) + values.view(np.uint64)
        for column in self.features.categories:
            hashes = mix(hashes) + column.hashes()
        return int(mix(hashes).sum()) + len(self)
