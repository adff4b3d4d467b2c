"""The columns that a model reads, and the means of putting other values in them."""

from dataclasses import dataclass
from typing import Any

from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine import columns
from sparkml_course.errors import InputError
from sparkml_course.stage.nesting import stages_of, value_of

_INPUT_PARAMS = ("inputCol", "inputCols", "featureCols", "featuresCol")


def chosen_model(model: Any) -> Any:
    return chosen_model(model.bestModel) if hasattr(model, "bestModel") else model


def final_model(model: Any) -> Any:
    return chosen_model(stages_of(chosen_model(model))[-1])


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
        return frame.withColumn(self.column, value).withMetadata(self.column, metadata)


def slots_of(model: Any, frame: DataFrame, wanted: Any = None) -> list[Slot]:
    """Those named, which may be any of the frame's columns; or else all that the model reads."""
    read: list[str] = []
    for stage in map(chosen_model, stages_of(chosen_model(model))):
        given = (
            value_of(stage, name)
            for name in _INPUT_PARAMS[: 3 if value_of(stage, "featureCols") else 4]
        )
        own = [
            name
            for value in filter(None, given)
            for name in ([value] if isinstance(value, str) else value)
        ]
        is_label = value_of(stage, "outputCol") == value_of(final_model(model), "labelCol")
        read += [name for name in own if name in frame.columns and not is_label]
    slots: dict[str, Slot] = {}
    for feature in columns.raw_schema(frame, list(dict.fromkeys(read))).features if read else ():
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
