"""Score a file with a saved model, and write its rows with the predictions."""

import re
from argparse import ArgumentParser, Namespace
from typing import Any

from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.base.nesting import value_of
from sparkml_course.engine.frames.columns import column
from sparkml_course.errors import InputError
from sparkml_course.inspection.columns import final_model
from sparkml_course.workflow import options as shared
from sparkml_course.workflow.loading import load_model, open_for_model
from sparkml_course.workflow.output import output_folder

# A spreadsheet would run a cell that starts with these characters, unless it is a number.
_FORMULA = r"^(?![+-][\d.,]*([eE][+-]?\d+)?$)(?=[=+\-@\t\r])"


def add_arguments(parser: ArgumentParser) -> None:
    """Add this job's arguments to the parser."""
    shared.add_model(parser)
    shared.add_files(parser)
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet", help="to write")


def run(spark: SparkSession, options: Namespace) -> None:
    """Write the input's own columns, unchanged, followed by the model's output columns."""
    with output_folder(spark, options) as folder:
        model = load_model(spark, options.model, options.trust)
        table, kinds, levels = open_for_model(model, spark, options)
        # The model reads typed copies, so the user's columns pass through as they came.
        originals = {name: f"__sparkml_course_input{i}" for i, name in enumerate(table.columns)}
        rows = table.parse(kinds, known_levels=levels, passthrough=originals).rows
        scored, last = model.transform(rows), final_model(model)
        model_columns = {value_of(last, p.name) for p in last.params if p.name.endswith("Col")}
        inputs = {value_of(last, "featuresCol"), *rows.columns}
        outputs = [name for name in scored.columns if name in model_columns - inputs]
        if taken := [name for name in outputs if name.lower() in map(str.lower, originals)]:
            raise InputError(f"Output column '{taken[0]}' exists already. Rename one of them.")
        scored = scored.select(*map(column, [*originals.values(), *outputs]))
        scored = scored.toDF(*originals, *outputs)
        if options.format == "parquet":
            scored.write.parquet(folder)
        else:
            writer = _flatten_for_csv(scored, last, len(originals)).write
            writer = writer.options(ignoreLeadingWhiteSpace=False, ignoreTrailingWhiteSpace=False)
            writer.csv(folder, header=True, escape='"')
    print(f"predictions: {options.output}")


def _flatten_for_csv(scored: DataFrame, model: Any, input_count: int) -> DataFrame:
    """Return the rows with only columns that CSV can hold.

    A vector of class scores becomes a column for each class, and anything else that is nested
    becomes JSON. Text that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    cells, by_class = [], [value_of(model, name) for name in ("rawPredictionCol", "probabilityCol")]
    classes = getattr(model, "classes", None) or range(getattr(model, "numClasses", 0))
    for position, field in enumerate(scored.schema):
        value, name = column(field.name), re.sub(_FORMULA, "'", field.name)
        if position >= input_count and field.name in by_class:
            for index, label in enumerate(classes):
                suffix = f"{label:.15g}" if isinstance(label, float) else label
                cells.append(vector_to_array(value)[index].alias(f"{name}_{suffix}"))
            continue
        if isinstance(field.dataType, VectorUDT):
            value = F.to_json(F.unwrap_udt(value))
        elif isinstance(field.dataType, T.ArrayType | T.StructType | T.MapType):
            value = F.to_json(value)
        elif isinstance(field.dataType, T.StringType):
            value = F.regexp_replace(value, _FORMULA, "'")
        cells.append(value.alias(name))
    return scored.select(*cells)
