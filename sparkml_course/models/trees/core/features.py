"""Trees split a matrix of the numeric columns as they are, then one column for each category.

A category's column holds the index of the row's level, which is called its code.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.schema import FeatureSchema, Nominal
from sparkml_course.data.feature_encoding import Levels, Vocabulary
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, Matrix, is_dense, stack_columns


@dataclass(frozen=True)
class TreeFeatures:
    """Tree features map a model's raw inputs to the matrix that its trees split."""

    schema: FeatureSchema
    vocabularies: tuple[Vocabulary, ...]  # the levels of each categorical input
    nominals: tuple[Nominal, ...]  # numeric columns that already hold codes

    def __post_init__(self) -> None:
        if len(self.vocabularies) != len(self.schema.category_names) or not all(
            0 <= nominal.column < self._numeric_width for nominal in self.nominals
        ):
            raise InputError("The levels do not match the features.")

    @classmethod
    def of(cls, data_stats: DataStatistics) -> TreeFeatures:
        """Return the features of a training set, with the levels that occur in it."""
        vocabularies = tuple(Vocabulary(Levels.of(counts).values) for counts in data_stats.levels)
        return cls(data_stats.features, vocabularies, data_stats.schema.nominals)

    @cached_property
    def _numeric_width(self) -> int:
        return self.schema.numeric_width

    @property
    def width(self) -> int:
        """Return the number of columns in the matrix."""
        return self._numeric_width + len(self.vocabularies)

    def matrix(self, raw: RawFeatures) -> Matrix:
        """Return the rows x `width` matrix, in which a null or unseen level is NaN."""
        x = raw.x
        if self.vocabularies:
            pairs = zip(self.vocabularies, raw.categories, strict=True)
            codes = np.column_stack([levels.level_indices(column) for levels, column in pairs])
            x = stack_columns([x, np.where(codes < 0, np.nan, codes)])
        return x if is_dense(x) or x.has_sorted_indices else x.sorted_indices()

    def level_names(self) -> dict[int, list[str]]:
        """Return the names of the levels of each column that holds codes."""
        named = ((f, name) for f in self.schema.features for name in f.category_names)
        texts = (v.texts(*pair) for v, pair in zip(self.vocabularies, named, strict=True))
        nominals = {nominal.column: list(nominal.names) for nominal in self.nominals}
        return nominals | dict(enumerate(texts, self._numeric_width))

    def names(self) -> list[str]:
        """Return the name of each column of the matrix."""
        numeric = [name for f in self.schema.numeric_features for name in f.numeric_names]
        return numeric + self.schema.category_names

    def schema_columns(self) -> Array:
        """Return, for each column of the matrix, its index in the schema's `column_names`."""
        features = self.schema.features
        starts = np.cumsum([0, *(feature.numeric_width or 1 for feature in features)])
        first = dict(zip((feature.name for feature in features), starts, strict=False))
        numeric = [first[f.name] + np.arange(f.numeric_width) for f in self.schema.numeric_features]
        categorical = [first[f.name] for f in features for _ in f.category_names]
        return np.concatenate([*numeric, np.array(categorical, int)])
