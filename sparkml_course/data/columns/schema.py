"""Which columns a model reads, and how. Saved with the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from sparkml_course.data.columns.order import check_name_order
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array

type Kind = Literal["number", "vector", "category", "date", "timestamp"]
type LabelKind = Literal["number", "boolean", "string", "vector"]

CALENDAR_PARTS: dict[str, tuple[str, ...]] = {
    "date": ("month", "weekday"),
    "timestamp": ("month", "weekday", "hour"),
}


@dataclass(frozen=True)
class Nominal:
    """A numeric column whose ML attributes say that it holds the codes of levels."""

    column: int
    names: tuple[str, ...]


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Kind
    width: int | None = None  # of a vector; None until a row has been seen
    slot_names: tuple[str, ...] = ()  # of a vector, from its ML attributes
    indexed_slots: tuple[Nominal, ...] = ()  # the slots whose ML attributes name their levels
    uses_position: bool = True  # whether a date or timestamp is a number too; not so in format 1
    # Its first and last position in training. Members of one ensemble may differ in this alone.
    span: tuple[float, ...] = field(default=(), compare=False)

    @property
    def has_position(self) -> bool:
        """Whether the feature has a position in time, which is its year with the fraction."""
        return self.kind in CALENDAR_PARTS and self.uses_position

    def of_slots(self, slots: Sequence[int]) -> Feature:
        """Return the vector that holds only these slots."""
        places = {slot: place for place, slot in enumerate(slots)}
        names = tuple(self.slot_names[slot] for slot in slots) if self.slot_names else ()
        indexed = (slot for slot in self.indexed_slots if slot.column in places)
        kept = (replace(slot, column=places[slot.column]) for slot in indexed)
        return replace(self, width=len(slots), slot_names=names, indexed_slots=tuple(kept))

    @property
    def numeric_width(self) -> int:
        return 1 if self.kind == "number" or self.has_position else self.width or 0

    @property
    def numeric_names(self) -> list[str]:
        if self.kind == "number":
            return [self.name]
        if self.has_position:
            return [f"{self.name}.year"]
        return list(self.slot_names) or [f"{self.name}_{i}" for i in range(self.numeric_width)]

    @property
    def column_names(self) -> list[str]:
        return self.numeric_names if self.kind == "vector" and self.width else [self.name]

    @property
    def category_names(self) -> list[str]:
        if self.kind == "category":
            return [self.name]
        return [f"{self.name}.{part}" for part in CALENDAR_PARTS.get(self.kind, ())]


@dataclass(frozen=True)
class FeatureSchema:
    """A raw block's numeric matrix holds the numbers, the vectors, then the positions in time."""

    features: tuple[Feature, ...]
    allows_missing: bool
    time_zone: str = "UTC"

    def __post_init__(self) -> None:
        for feature in self.features:
            if feature.slot_names and len(feature.slot_names) != feature.width:
                raise InputError(f"The names of '{feature.name}' do not match its size.")

    def renamed(self, names: Sequence[str]) -> FeatureSchema:
        if len(names) != len(self.features):
            raise InputError(
                f"The model was fitted on {len(self.features)} columns, not {len(names)}."
            )
        check_name_order("The list of columns", [f.name for f in self.features], names)
        features = (replace(f, name=name) for f, name in zip(self.features, names, strict=True))
        return replace(self, features=tuple(features))

    def of_kind(self, *kinds: str) -> list[Feature]:
        return [feature for feature in self.features if feature.kind in kinds]

    @cached_property
    def numeric_features(self) -> list[Feature]:
        return self.of_kind("number") + self.of_kind("vector") + self.time_features

    @cached_property
    def coded_features(self) -> list[Feature]:
        """The categories, dates and timestamps, whose levels are coded."""
        return self.of_kind("category", *CALENDAR_PARTS)

    @cached_property
    def time_features(self) -> list[Feature]:
        """The dates and timestamps whose positions end the numeric matrix."""
        return [feature for feature in self.features if feature.has_position]

    @cached_property
    def time_spans(self) -> Array:
        """The first and last position in training of each time feature; infinite if it had none."""
        return np.reshape([f.span or (-np.inf, np.inf) for f in self.time_features], (-1, 2))

    @cached_property
    def numeric_ends(self) -> Array:
        return np.cumsum([feature.numeric_width for feature in self.numeric_features], dtype=int)

    @cached_property
    def category_names(self) -> list[str]:
        return [name for feature in self.features for name in feature.category_names]

    @property
    def numeric_width(self) -> int:
        return sum(feature.numeric_width for feature in self.features)

    @property
    def column_count(self) -> int:
        """The length of `column_names`."""
        return sum(feature.numeric_width or 1 for feature in self.features)

    def column_names(self) -> list[str]:
        """The columns as the user knows them, where each slot of a vector is one."""
        return [name for feature in self.features for name in feature.column_names]

    @cached_property
    def is_plain(self) -> bool:
        """Whether the numeric matrix is all there is, in the user's order."""
        return list(self.features) == self.numeric_features and not self.time_features


@dataclass(frozen=True)
class Target:
    name: str
    kind: LabelKind
    is_class: bool
    declared_classes: int = 0  # from the column's nominal metadata
    levels: tuple[str, ...] = ()  # the names that it gives them


@dataclass(frozen=True)
class Holdout:
    """A column that tells which rows are held out, or how they count there: a row's mark."""

    name: str
    kind: Literal["indicator", "group", "time", "number"]


@dataclass(frozen=True)
class TrainingSchema:
    features: FeatureSchema
    target: Target
    weight_name: str | None = None
    id_name: str | None = None
    holdout: Holdout | None = None
    nominals: tuple[Nominal, ...] = ()
    keeps_ids: bool = False
    carried: tuple[Holdout, ...] = ()  # for folds, and for the learners that share these rows
    is_fitted: bool = False  # the rows update or evaluate a model that has its classes already

    @property
    def marked(self) -> tuple[Holdout, ...]:
        return tuple(dict.fromkeys(filter(None, (self.holdout, *self.carried))))

    def carrying(self, *others: Holdout | None) -> TrainingSchema:
        carried = tuple(dict.fromkeys(filter(None, (*self.carried, *others))))
        return replace(self, carried=carried)


def common_schema(schemas: Sequence[TrainingSchema]) -> TrainingSchema | None:
    """One under which the rows serve every learner, if they all read the same columns."""

    def read(schema: TrainingSchema) -> tuple[object, ...]:
        return schema.features.features, schema.target, schema.weight_name, schema.id_name

    first = schemas[0]
    if any(read(schema) != read(first) for schema in schemas):
        return None
    allows_missing = all(schema.features.allows_missing for schema in schemas)
    return replace(
        first,
        features=replace(first.features, allows_missing=allows_missing),
        holdout=None,
        nominals=max((schema.nominals for schema in schemas), key=len),
        keeps_ids=any(schema.keeps_ids for schema in schemas),
    ).carrying(*(holdout for schema in schemas for holdout in schema.marked))
