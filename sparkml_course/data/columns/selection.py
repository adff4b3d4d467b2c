"""This module selects some of a schema's columns, for a model that reads no others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sparkml_course.data.columns.raw import RawBlock, RawFeatures
from sparkml_course.data.columns.schema import Feature, FeatureSchema, TrainingSchema
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, is_dense


@dataclass(frozen=True)
class ColumnSelection:
    """A column selection takes the raw features of a subset from those of the full schema.

    Calling it on raw features returns the selected ones.
    """

    numeric: Array  # indices in the full numeric matrix
    categories: tuple[int, ...]  # indices in the full schema's categories

    @classmethod
    def of_features(
        cls, full: FeatureSchema, subset: FeatureSchema, slots: dict[str, Array] | None = None
    ) -> Self:
        """Return the selection of the features of `subset`, which are matched by name.

        `slots` may give, by a vector's name, the only slots of it to take.
        """
        ends = zip(full.numeric_features, full.numeric_ends, strict=True)
        starts = {feature.name: end - feature.numeric_width for feature, end in ends}
        ranges = [
            starts[f.name] + (slots or {}).get(f.name, np.arange(f.numeric_width))
            for f in subset.numeric_features
        ]
        categories = tuple(map(full.category_names.index, subset.category_names))
        return cls(np.concatenate([*ranges, np.empty(0, int)]), categories)

    @classmethod
    def of_columns(cls, full: FeatureSchema, columns: Array) -> tuple[Self, FeatureSchema]:
        """Return the selection and the schema of these sorted indices in `column_names`."""
        features: list[Feature] = []
        slots, start = {}, 0
        for feature in full.features:
            end = start + (feature.numeric_width or 1)
            chosen = columns[slice(*np.searchsorted(columns, [start, end]))] - start
            if len(chosen) and feature.kind == "vector":
                slots[feature.name] = chosen
                feature = feature.of_slots(chosen.tolist())
            features += [feature] * bool(len(chosen))
            start = end
        subset = replace(full, features=tuple(features))
        return cls.of_features(full, subset, slots), subset

    def check(self, full: FeatureSchema, subset: FeatureSchema) -> None:
        """Refuse a selection that does not lead from `full` to `subset`, as a damaged one may."""

        def is_within(indices: Sequence[int] | Array, count: int, wanted: int) -> bool:
            return len(indices) == wanted and bool(np.isin(indices, np.arange(count)).all())

        widths = (schema.numeric_width for schema in (full, subset))
        counts = len(full.category_names), len(subset.category_names)
        if not (is_within(self.numeric, *widths) and is_within(self.categories, *counts)):
            raise InputError("A member's columns do not match the features.")

    def __call__(self, features: RawFeatures) -> RawFeatures:
        x = features.x
        x = x.take(self.numeric, axis=1) if is_dense(x) else x[:, self.numeric].sorted_indices()
        return RawFeatures(x, tuple(features.categories[index] for index in self.categories))

    def select_block(self, block: RawBlock) -> RawBlock:
        """Return the block with only the selected features."""
        return replace(block, features=self(block.features))

    def select_schema(self, schema: TrainingSchema, subset: FeatureSchema) -> TrainingSchema:
        """Return the training schema of the selected features, with its nominals renumbered."""
        moved = {column: index for index, column in enumerate(self.numeric.tolist())}
        kept = (replace(n, column=moved[n.column]) for n in schema.nominals if n.column in moved)
        return replace(schema, features=subset, nominals=tuple(kept))
