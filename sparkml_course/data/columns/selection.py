"""Some of a schema's columns, for a model that reads no others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparkml_course.data.columns.raw import RawBlock, RawFeatures
from sparkml_course.data.columns.schema import Feature, FeatureSchema, TrainingSchema
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, is_dense


@dataclass(frozen=True)
class Selection:
    numeric: Array  # places in the raw matrix
    categories: tuple[int, ...]

    @classmethod
    def of_features(
        cls, whole: FeatureSchema, part: FeatureSchema, slots: dict[str, Array] | None = None
    ) -> Selection:
        """Found by name; `slots` narrows vectors."""
        ends = zip(whole.numeric_features, whole.numeric_ends, strict=True)
        starts = {feature.name: end - feature.numeric_width for feature, end in ends}
        runs = [
            starts[f.name] + (slots or {}).get(f.name, np.arange(f.numeric_width))
            for f in part.numeric_features
        ]
        categories = tuple(map(whole.category_names.index, part.category_names))
        return cls(np.concatenate([*runs, np.empty(0, int)]), categories)

    @classmethod
    def of_columns(cls, whole: FeatureSchema, columns: Array) -> tuple[Selection, FeatureSchema]:
        """`columns` are sorted places in the schema's `column_names`."""
        features: list[Feature] = []
        slots, start = {}, 0
        for feature in whole.features:
            end = start + (feature.numeric_width or 1)
            own = columns[np.searchsorted(columns, start) : np.searchsorted(columns, end)] - start
            if len(own) and feature.kind == "vector":
                slots[feature.name] = own
                feature = feature.of_slots(own.tolist())
            features += [feature] * bool(len(own))
            start = end
        part = replace(whole, features=tuple(features))
        return cls.of_features(whole, part, slots), part

    def check(self, whole: FeatureSchema, part: FeatureSchema) -> None:
        def is_within(places: Sequence[int] | Array, count: int, wanted: int) -> bool:
            return len(places) == wanted and bool(np.isin(places, np.arange(count)).all())

        widths = (schema.numeric_width for schema in (whole, part))
        counts = len(whole.category_names), len(part.category_names)
        if not (is_within(self.numeric, *widths) and is_within(self.categories, *counts)):
            raise InputError("A member's columns do not match the features.")

    def __call__(self, features: RawFeatures) -> RawFeatures:
        x = features.x
        x = x.take(self.numeric, axis=1) if is_dense(x) else x[:, self.numeric].sorted_indices()
        return RawFeatures(x, tuple(features.categories[place] for place in self.categories))

    def of_block(self, block: RawBlock) -> RawBlock:
        return replace(block, features=self(block.features))

    def of_schema(self, schema: TrainingSchema, part: FeatureSchema) -> TrainingSchema:
        places = {column: place for place, column in enumerate(self.numeric.tolist())}
        kept = (replace(n, column=places[n.column]) for n in schema.nominals if n.column in places)
        return replace(schema, features=part, nominals=tuple(kept))
