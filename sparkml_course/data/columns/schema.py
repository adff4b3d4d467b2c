"""This module describes which columns a model reads, and as what.

The `FeatureSchema` and the `Target` are saved with the model. A `TrainingSchema` adds the columns
that only a fit reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from sparkml_course.data.columns.name_order import check_name_order
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array

type FeatureKind = Literal["number", "vector", "category", "date", "timestamp"]
type LabelKind = Literal["number", "boolean", "string", "vector"]

# The categories that each kind of time column is expanded into.
CALENDAR_PARTS: dict[str, tuple[str, ...]] = {
    "date": ("month", "weekday"),
    "timestamp": ("month", "weekday", "hour"),
}


@dataclass(frozen=True)
class Nominal:
    """A nominal column is a numeric one whose ML attributes say that it holds codes of levels."""

    column: int  # its index in the numeric matrix, or in its vector
    names: tuple[str, ...]  # the name of each level, by code


@dataclass(frozen=True)
class Feature:
    """A feature is one input column: a number, a vector, a category, a date or a timestamp."""

    name: str
    kind: FeatureKind
    width: int | None = None  # a vector's size; None until a row has been seen
    slot_names: tuple[str, ...] = ()  # a vector's slots, as its ML attributes name them
    indexed_slots: tuple[Nominal, ...] = ()  # the slots whose ML attributes name their levels
    # Whether a date or timestamp is also a number. It is False in models saved in format 1.
    uses_position: bool = True
    # The first and last position in time of the training rows. It is left out of comparisons, since
    # the members of one ensemble may differ in this alone.
    span: tuple[float, ...] = field(default=(), compare=False)

    @property
    def has_position(self) -> bool:
        """Whether the feature has a position in time, which is its year with the fraction."""
        return self.kind in CALENDAR_PARTS and self.uses_position

    def of_slots(self, slots: Sequence[int]) -> Feature:
        """Return the vector that holds only these slots."""
        new_indices = {slot: index for index, slot in enumerate(slots)}
        names = tuple(self.slot_names[slot] for slot in slots) if self.slot_names else ()
        indexed = (slot for slot in self.indexed_slots if slot.column in new_indices)
        kept = (replace(slot, column=new_indices[slot.column]) for slot in indexed)
        return replace(self, width=len(slots), slot_names=names, indexed_slots=tuple(kept))

    @property
    def numeric_width(self) -> int:
        """The number of columns that the feature has in the numeric matrix."""
        return 1 if self.kind == "number" or self.has_position else self.width or 0

    @property
    def numeric_names(self) -> list[str]:
        """The names of the feature's columns in the numeric matrix."""
        if self.kind == "number":
            return [self.name]
        if self.has_position:
            return [f"{self.name}.year"]
        return list(self.slot_names) or [f"{self.name}_{i}" for i in range(self.numeric_width)]

    @property
    def column_names(self) -> list[str]:
        """The feature's name or, for a vector of known size, the name of each slot."""
        return self.numeric_names if self.kind == "vector" and self.width else [self.name]

    @property
    def category_names(self) -> list[str]:
        """The names of the feature's categories: itself, or a time's calendar parts."""
        if self.kind == "category":
            return [self.name]
        return [f"{self.name}.{part}" for part in CALENDAR_PARTS.get(self.kind, ())]


@dataclass(frozen=True)
class FeatureSchema:
    """A feature schema lists a model's input columns, and says where each lies in raw features.

    The numeric matrix holds the numbers, then the vectors, then the positions in time.
    """

    features: tuple[Feature, ...]
    allows_missing: bool  # whether missing numbers are accepted; if not, they are an error
    time_zone: str = "UTC"  # the session's zone in training, in which timestamps are read

    def __post_init__(self) -> None:
        for feature in self.features:
            if feature.slot_names and len(feature.slot_names) != feature.width:
                raise InputError(f"The names of '{feature.name}' do not match its size.")

    def renamed(self, names: Sequence[str]) -> FeatureSchema:
        """Return the schema with new column names. Names that only swap order are refused."""
        if len(names) != len(self.features):
            raise InputError(
                f"The model was fitted on {len(self.features)} columns, not {len(names)}."
            )
        check_name_order("The list of columns", [f.name for f in self.features], names)
        features = (replace(f, name=name) for f, name in zip(self.features, names, strict=True))
        return replace(self, features=tuple(features))

    def of_kind(self, *kinds: str) -> list[Feature]:
        """Return the features of these kinds, in the user's order."""
        return [feature for feature in self.features if feature.kind in kinds]

    @cached_property
    def numeric_features(self) -> list[Feature]:
        """The features that have columns in the numeric matrix, in the order of that matrix."""
        return self.of_kind("number") + self.of_kind("vector") + self.time_features

    @cached_property
    def categorical_features(self) -> list[Feature]:
        """The features that have categories: the category columns, dates and timestamps."""
        return self.of_kind("category", *CALENDAR_PARTS)

    @cached_property
    def time_features(self) -> list[Feature]:
        """The dates and timestamps whose positions end the numeric matrix."""
        return [feature for feature in self.features if feature.has_position]

    @cached_property
    def time_spans(self) -> Array:
        """The (first, last) position in training of each time feature; infinite if it had none."""
        return np.reshape([f.span or (-np.inf, np.inf) for f in self.time_features], (-1, 2))

    @cached_property
    def numeric_ends(self) -> Array:
        """The index in the numeric matrix at which each of `numeric_features` ends."""
        return np.cumsum([feature.numeric_width for feature in self.numeric_features], dtype=int)

    @cached_property
    def category_names(self) -> list[str]:
        """The name of each of `RawFeatures.categories`."""
        return [name for feature in self.features for name in feature.category_names]

    @property
    def numeric_width(self) -> int:
        """The number of columns in the numeric matrix."""
        return sum(feature.numeric_width for feature in self.features)

    @property
    def column_count(self) -> int:
        """The length of `column_names`."""
        return sum(feature.numeric_width or 1 for feature in self.features)

    def column_names(self) -> list[str]:
        """Return the columns as the user knows them, where each slot of a vector is one."""
        return [name for feature in self.features for name in feature.column_names]

    @cached_property
    def is_all_numeric(self) -> bool:
        """Whether the numeric matrix holds all the features, unchanged and in the user's order."""
        return list(self.features) == self.numeric_features and not self.time_features


@dataclass(frozen=True)
class Target:
    """A target describes the label column."""

    name: str
    kind: LabelKind
    is_class: bool  # whether the label holds classes, not quantities
    declared_classes: int = 0  # how many the column's nominal metadata declares, if any
    levels: tuple[str, ...] = ()  # the names that the metadata gives those classes


@dataclass(frozen=True)
class AuxiliaryColumn:
    """An auxiliary column says which rows are held out, or how much they count in a metric.

    An "indicator" flags validation rows. Rows of one "group" are held out together, and the latest
    by "time" are held out. A "number" is a row's fold, or its weight for an evaluator.
    """

    name: str
    kind: Literal["indicator", "group", "time", "number"]


@dataclass(frozen=True)
class TrainingSchema:
    """A training schema lists every column that a fit reads."""

    features: FeatureSchema
    target: Target
    weight_name: str | None = None
    id_name: str | None = None
    validation_column: AuxiliaryColumn | None = None  # chooses the validation rows
    nominals: tuple[Nominal, ...] = ()  # the numeric columns that trees treat as categories
    keeps_ids: bool = False  # whether blocks hold the ids themselves, as well as their hashes
    # Further columns to read, for folds and for other learners that share these rows.
    extra_columns: tuple[AuxiliaryColumn, ...] = ()
    # Whether the rows update or evaluate a model that has its classes already.
    has_known_classes: bool = False

    @property
    def auxiliary_columns(self) -> tuple[AuxiliaryColumn, ...]:
        """The distinct auxiliary columns, whose values are in `RawBlock.auxiliary`."""
        return tuple(dict.fromkeys(filter(None, (self.validation_column, *self.extra_columns))))

    def with_auxiliary(self, *others: AuxiliaryColumn | None) -> TrainingSchema:
        """Return the schema that also reads these auxiliary columns. None is skipped."""
        columns = tuple(dict.fromkeys(filter(None, (*self.extra_columns, *others))))
        return replace(self, extra_columns=columns)


def common_schema(schemas: Sequence[TrainingSchema]) -> TrainingSchema | None:
    """Return a schema that serves all these learners, or None if they read different columns."""

    def columns_read(schema: TrainingSchema) -> tuple[object, ...]:
        return schema.features.features, schema.target, schema.weight_name, schema.id_name

    first = schemas[0]
    if any(columns_read(schema) != columns_read(first) for schema in schemas):
        return None
    allows_missing = all(schema.features.allows_missing for schema in schemas)
    return replace(
        first,
        features=replace(first.features, allows_missing=allows_missing),
        validation_column=None,
        nominals=max((schema.nominals for schema in schemas), key=len),
        keeps_ids=any(schema.keeps_ids for schema in schemas),
    ).with_auxiliary(*(column for schema in schemas for column in schema.auxiliary_columns))
