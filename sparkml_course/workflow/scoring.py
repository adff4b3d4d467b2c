"""Read a file as a saved model needs it: by name, with the types and the levels of training."""

from typing import Any

from pyspark.sql import SparkSession

from sparkml_course.algorithms.fitted import known_levels
from sparkml_course.inputs.schema import Feature
from sparkml_course.inspection.columns import chosen_model, columns_read
from sparkml_course.io.reading import Reading
from sparkml_course.io.tables import Table, open_table
from sparkml_course.stage.nesting import stages_of


def open_for(
    model: Any, spark: SparkSession, path: str, reading: Reading
) -> tuple[Table, dict[str, str | None], dict[str, list[str]]]:
    """The table, the kinds of the columns that the model reads, and their known levels."""
    features: dict[str, Feature] = {}
    known: dict[str, list[str]] = {}
    for stage in map(chosen_model, stages_of(chosen_model(model))):
        if hasattr(stage, "_feature_schema"):
            features = {f.name: f for f in stage._feature_schema().features} | features
        if fitted := getattr(stage, "_fitted", None):
            known |= known_levels(fitted.state)
    names = columns_read(model)
    width = features[names[0]].width if names and names[0] in features else None
    kinds: dict[str, str | None] = {n: features[n].kind if n in features else None for n in names}
    return open_table(spark, path, reading, width), kinds, known
