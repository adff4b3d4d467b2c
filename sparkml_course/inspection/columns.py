"""This module finds the columns that a model reads, and replaces their values in a DataFrame."""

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


def best_model(model: Any) -> Any:
    """Return the model that a validator chose, or the model itself if it was not tuned."""
    return best_model(model.bestModel) if hasattr(model, "bestModel") else model


def final_model(model: Any) -> Any:
    """Return the stage that predicts, looking inside pipelines and tuned models."""
    return best_model(stages_of(best_model(model))[-1])


def input_columns(model: Any) -> list[str]:
    """Return the feature columns that a model needs in its input, as far as its Params tell."""
    needed: list[str] = []
    produced, label = set[str](), value_of(final_model(model), "labelCol")
    for stage in map(best_model, stages_of(best_model(model))):
        outputs = _names(stage, "outputCols")
        outputs = outputs or _names(stage, "outputCol", "predictionCol", "probabilityCol")
        if hasattr(stage, "_feature_schema"):
            parts = stage._parts_to_save()
            inputs = [f.name for f in stage._feature_schema().features if f.name not in parts]
            inputs += [name for part in parts.values() for name in input_columns(part)]
        else:
            inputs = _names(stage, "inputCols") or _names(stage, "inputCol")
            inputs = inputs or _names(stage, "featuresCol")
        if outputs != [label]:  # A stage that only makes the label reads no feature.
            needed += [name for name in inputs if name not in produced]
        produced.update(outputs)
    return list(dict.fromkeys(needed))


def _names(stage: Any, *params: str) -> list[str]:
    """Return the column names that these Params of the stage hold."""
    values = filter(None, (value_of(stage, param) for param in params))
    return [name for value in values for name in ([value] if isinstance(value, str) else value)]


@dataclass(frozen=True)
class Slot:
    """A slot is a column of a DataFrame, or one element of a column of vectors."""

    name: str
    column: str
    index: int | None = None  # within the vector

    def _array(self, frame: DataFrame) -> Column:
        values = columns.column(self.column)
        return vector_to_array(values) if self._is_vector(frame) else values

    def _is_vector(self, frame: DataFrame) -> bool:
        return isinstance(frame.schema[self.column].dataType, VectorUDT)

    def value(self, frame: DataFrame) -> Column:
        """Return the expression for the slot's value in the frame."""
        return columns.column(self.column) if self.index is None else self._array(frame)[self.index]

    def replaced(self, frame: DataFrame, value: Column) -> DataFrame:
        """Return the frame with `value` in this slot. The column keeps its metadata."""
        if self.index is not None:
            new, array, index = value, self._array(frame), self.index
            value = F.transform(array, lambda old, i: F.when(i == index, new).otherwise(old))
            value = array_to_vector(value) if self._is_vector(frame) else value
        metadata = frame.schema[self.column].metadata
        # `withMetadata` is of no use here, as it reads a dot in a name as a field of a struct.
        both = frame.select("*", value.alias(_REPLACEMENT, metadata=metadata))
        return both.drop(self.column).withColumnRenamed(_REPLACEMENT, self.column)


def find_slots(model: Any, frame: DataFrame, requested: Any = None) -> list[Slot]:
    """Return the `requested` slots or columns of the frame, or else all that the model reads."""
    columns.check_frame(frame)
    inputs = [name for name in input_columns(model) if name in frame.columns]
    slots: dict[str, Slot] = {}
    for feature in columns.raw_schema(frame, inputs).features if inputs else ():
        is_vector = feature.kind == "vector"
        elements = enumerate(feature.numeric_names) if is_vector else [(None, feature.name)]
        slots |= {name: Slot(name, feature.name, index) for index, name in elements}
    if requested is None:
        if not slots:
            raise InputError("The model's columns cannot be told. Name them.")
        return list(slots.values())
    names = [requested] if isinstance(requested, str) else requested
    return [slots.get(n) or Slot(n, columns.find_field(frame.schema, n).name) for n in names]


def sample_at_most(frame: DataFrame, rows: int | None, seed: int) -> DataFrame:
    """Return a uniform sample of about `rows` rows, or the whole frame if it has no more."""
    count = frame.count() if rows else 0
    return frame.sample(fraction=rows / count, seed=seed) if rows and count > rows else frame
