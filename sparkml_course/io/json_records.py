"""Read JSON Lines, or a JSON array of records."""

import json
import re
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.engine.frames.columns import quoted
from sparkml_course.engine.runtime.layout import is_connect
from sparkml_course.errors import InputError
from sparkml_course.io.layout import Source
from sparkml_course.io.reading import Reading

_MAX_DEPTH, _HEAD_LINES, _MAX_HEAD_CHARACTERS = 150, 100, 10_000_000
_ALL_BUT_BRACKETS = r'"(?:[^"\\\n]++|\\.)*+"?|[^"\[\]{}]++'
# The first two tests are cheap, and spare ordinary lines the count of their depth.
_IS_TOO_DEEP = f"""
    octet_length(value) > {_MAX_DEPTH}
    AND octet_length(value) - octet_length(replace(replace(value, '['), '{{')) > {_MAX_DEPTH}
    AND aggregate(
        split(regexp_replace(value, r'{_ALL_BUT_BRACKETS}', ''), ''),
        0,
        (depth, mark) -> IF(depth > {_MAX_DEPTH}, depth, depth + IF(mark IN ('[', '{{'), 1, -1))
    ) > {_MAX_DEPTH}
"""


def read_json(source: Source, reading: Reading) -> DataFrame:
    """Read the columns in the order of the first records' keys, which Spark would sort."""
    spark, pattern = source.spark, source.pattern
    lines = source.read.text(pattern)
    head = "\n".join(row.value for row in lines.take(_HEAD_LINES)).lstrip("\ufeff \n")
    is_array = head.startswith("[")
    options = {"mode": "FAILFAST", "encoding": reading.encoding, "multiLine": is_array}
    reader = source.read.options(**{name: value for name, value in options.items() if value})
    if is_array or reading.encoding or is_connect(spark):
        # Spark must infer the types from the files themselves, so only the head can be checked.
        head_row = spark.range(0, 1, 1, 1).select(F.lit(head[:_MAX_HEAD_CHARACTERS]).alias("value"))
        _refusing_deep_nesting(head_row).select(F.length("value")).collect()
    else:
        reader = reader.schema(_inferred_schema(_refusing_deep_nesting(lines)))
    frame = reader.json(pattern)
    if not frame.columns:
        raise InputError(f"{pattern} holds no JSON object with a key.")

    def place(name: str) -> int:
        found = re.search(re.escape(json.dumps(name, ensure_ascii=False)) + r"\s*:", head)
        return found.start() if found else len(head)

    return frame.selectExpr(*map(quoted, sorted(frame.columns, key=place)))


def _refusing_deep_nesting(text: DataFrame) -> DataFrame:
    """Spark infers types by recursion, and a stack overflow there ends the application."""
    refusal = F.raise_error(f"A JSON record is nested more than {_MAX_DEPTH} deep.")
    return text.select(
        F.when(F.expr(_IS_TOO_DEEP), refusal).otherwise(F.col("value")).alias("value")
    )


def _inferred_schema(lines: DataFrame) -> T.StructType:
    """Infer the types in the one pass that Spark would make over the files."""
    spark: Any = lines.sparkSession
    # PySpark before 4.2 would send the lines through Python.
    strings = getattr(lines._jdf, "as")(spark._jvm.org.apache.spark.sql.Encoders.STRING())
    records = spark._jsparkSession.read().option("mode", "FAILFAST").json(strings)
    return DataFrame(records, spark).schema
