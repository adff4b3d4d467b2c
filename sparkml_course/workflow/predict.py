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
from sparkml_course.workflow.output import output_folder
from sparkml_course.workflow.scoring import load_model, open_for

# What a spreadsheet would run as a formula: these first characters, on anything but a number.
_FORMULA = r"^(?![+-][\d.,]*([eE][+-]?\d+)?$)(?=[=+\-@\t\r])"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_files(parser)
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet", help="to write")


def run(spark: SparkSession, options: Namespace) -> None:
    with output_folder(spark, options) as folder:
        model = load_model(spark, options.model, options.trust)
        table, kinds, known = open_for(model, spark, options.input, shared.reading_of(options))
        # The model reads typed copies, so the user's columns pass through as they came.
        aside = {name: f"__sparkml_course_own{place}" for place, name in enumerate(table.columns)}
        rows, last = table.typed(kinds, known=known, also=aside).rows, final_model(model)
        scored = model.transform(rows)
        named = {value_of(last, param.name) for param in last.params if param.name.endswith("Col")}
        between = {value_of(last, "featuresCol"), *rows.columns}
        outputs = [name for name in scored.columns if name in named - between]
        if taken := [name for name in outputs if name.lower() in map(str.lower, aside)]:
            raise InputError(f"Output column '{taken[0]}' exists already. Rename one of them.")
        scored = scored.select(*map(column, [*aside.values(), *outputs])).toDF(*aside, *outputs)
        if options.format == "parquet":
            scored.write.parquet(folder)
        else:
            _as_cells(scored, last, len(aside)).write.csv(
                folder,
                header=True,
                escape='"',
                ignoreLeadingWhiteSpace=False,
                ignoreTrailingWhiteSpace=False,
            )
    print(f"predictions: {options.output}")


def _as_cells(scored: DataFrame, model: Any, own_columns: int) -> DataFrame:
    """A column for each class, JSON for anything else that is nested, and no formulas."""
    cells, by_class = [], [value_of(model, name) for name in ("rawPredictionCol", "probabilityCol")]
    classes = getattr(model, "classes", None) or range(getattr(model, "numClasses", 0))
    for place, field in enumerate(scored.schema):
        value, kind, name = column(field.name), field.dataType, re.sub(_FORMULA, "'", field.name)
        if place >= own_columns and field.name in by_class:
            for index, label in enumerate(classes):
                suffix = f"{label:.15g}" if isinstance(label, float) else label
                cells.append(vector_to_array(value)[index].alias(f"{name}_{suffix}"))
            continue
        if isinstance(kind, VectorUDT):
            value = F.to_json(F.unwrap_udt(value))
        elif isinstance(kind, T.ArrayType | T.StructType | T.MapType):
            value = F.to_json(value)
        elif isinstance(kind, T.StringType):
            value = F.regexp_replace(value, _FORMULA, "'")
        cells.append(value.alias(name))
    return scored.select(*cells)
