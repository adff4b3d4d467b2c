"""Score a file with a saved model, and write its rows with the predictions."""

import re
from argparse import ArgumentParser, Namespace
from typing import Any

from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.engine.columns import column
from sparkml_course.workflow.catalog import load_model
from sparkml_course.workflow.output import output_folder
from sparkml_course.workflow.tables import Reading, open_table

# What a spreadsheet would run as a formula: these first characters, on anything but a number.
_FORMULA = r"^(?![+-][\d.,]*([eE][+-]?\d+)?$)(?=[=+\-@\t\r])"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help="a saved model, or a train job's output")
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet", help="to write")


def run(spark: SparkSession, options: Namespace, reading: Reading) -> None:
    sources = [options.input, options.model]
    with output_folder(spark, options.output, options.overwrite, sources) as folder:
        model = load_model(spark, options.model)
        features = model._fitted.state.schema.features
        names = model.getFeatureCols() or [model.getFeaturesCol()]
        table = open_table(spark, options.input, reading, features[0].width)
        typed, _ = table.typed({name: f.kind for name, f in zip(names, features, strict=True)})
        # The model reads typed copies, so the user's columns pass through as they came.
        copies = [f"__feature{place}" for place in range(len(typed))]
        rows = table.frame.select("*", *(c.alias(n) for c, n in zip(typed, copies, strict=True)))
        scored = model.setFeatureCols(copies).transform(rows).drop(*copies)
        if options.format == "parquet":
            scored.write.parquet(folder)
        else:
            _as_cells(scored, model, len(table.frame.columns)).write.csv(
                folder,
                header=True,
                escape='"',
                ignoreLeadingWhiteSpace=False,
                ignoreTrailingWhiteSpace=False,
            )
    print(f"predictions: {options.output}")


def _as_cells(scored: DataFrame, model: Any, own_columns: int) -> DataFrame:
    """A column for each class, JSON for anything else that is nested, and no formulas."""
    cells, outputs = [], model._outputs()
    by_class = [output.name for output in outputs if output.attribute in ("raw", "probability")]
    for place, field in enumerate(scored.schema):
        value, kind, name = column(field.name), field.dataType, re.sub(_FORMULA, "'", field.name)
        if place >= own_columns and field.name in by_class:
            for index, label in enumerate(model.classes):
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
