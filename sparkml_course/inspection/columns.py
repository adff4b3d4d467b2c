"""The columns that a model reads, and the means of putting other values in them."""

from dataclasses import dataclass
from typing import Any

from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_course.base.nesting import stages_of, value_of
from sparkml_course.engine.frames import columns
from sparkml_course.errors import InputError

_REPLACEMENT = "__sparkml_course_replacement"


def chosen_model(model: Any) -> Any:
    return chosen_model(model.bestModel) if hasattr(model, "bestModel") else model


def final_model(model: Any) -> Any:
    return chosen_model(stages_of(chosen_model(model))[-1])


def columns_read(model: Any) -> list[str]:
    """The features of its input, as far as its stages' Params tell."""
    read: list[str] = []
    made, label = set[str](), value_of(final_model(model), "labelCol")
    for stage in map(chosen_model, stages_of(chosen_model(model))):
        outputs = _names(stage, "outputCols") or _names(
            stage, "outputCol", "predictionCol", "probabilityCol"
        )
        if hasattr(stage, "_feature_schema"):
            own = [feature.name for feature in stage._feature_schema().features]
            own = [name for name in own if name not in stage._parts_to_save()]
            own += [name for part in stage._parts_to_save().values() for name in columns_read(part)]
        else:
            own = (
                _names(stage, "inputCols")
                or _names(stage, "inputCol")
                or _names(stage, "featuresCol")
            )
        read += [name for name in own if name not in made and outputs != [label]]
        made.update(outputs)
    return list(dict.fromkeys(read))


def _names(stage: Any, *params: str) -> list[str]:
    values = filter(None, (value_of(stage, param) for param in params))
    return [name for value in values for name in ([value] if isinstance(value, str) else value)]


@dataclass(frozen=True)
class Slot:
    """A column of the DataFrame, or one place in a column of vectors."""

    name: str
    column: str
    place: int | None = None

    def _array(self, frame: DataFrame) -> Column:
        values = columns.column(self.column)
        return vector_to_array(values) if self._is_vector(frame) else values

    def _is_vector(self, frame: DataFrame) -> bool:
        return isinstance(frame.schema[self.column].dataType, VectorUDT)

    def value(self, frame: DataFrame) -> Column:
        return columns.column(self.column) if self.place is None else self._array(frame)[self.place]

    def replaced(self, frame: DataFrame, value: Column) -> DataFrame:
        if self.place is not None:
            new, place = value, self.place
            value = F.transform(
                self._array(frame), lambda old, i: F.when(i == place, new).otherwise(old)
            )
            value = array_to_vector(value) if self._is_vector(frame) else value
        metadata = frame.schema[self.column].metadata
        # Not by `withMetadata`, which reads a dot in a name as a field of a struct.
        both = frame.select("*", value.alias(_REPLACEMENT, metadata=metadata))
        return both.drop(self.column).withColumnRenamed(_REPLACEMENT, self.column)


def slots_of(model: Any, frame: DataFrame, wanted: Any = None) -> list[Slot]:
    """Those named, which may be any of the frame's columns; or else all that the model reads."""
    columns.check_frame(frame)
    read = [name for name in columns_read(model) if name in frame.columns]
    slots: dict[str, Slot] = {}
    for feature in columns.raw_schema(frame, read).features if read else ():
        places = (
            enumerate(feature.numeric_names) if feature.kind == "vector" else [(None, feature.name)]
        )
        slots |= {name: Slot(name, feature.name, place) for place, name in places}
    if wanted is None:
        if not slots:
            raise InputError("The model's columns cannot be told. Name them.")
        return list(slots.values())
    names = [wanted] if isinstance(wanted, str) else wanted
    return [slots.get(n) or Slot(n, columns.find_field(frame.schema, n).name) for n in names]


def at_most(frame: DataFrame, rows: int | None, seed: int) -> DataFrame:
    """A uniform sample of about so many rows."""
    count = frame.count() if rows else 0
    return frame.sample(fraction=rows / count, seed=seed) if rows and count > rows else frame
