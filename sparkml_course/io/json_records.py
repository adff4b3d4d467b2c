"""This module reads JSON Lines, or a file that holds one JSON array of records."""

import json
import re
from operator import itemgetter
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.engine.frames.columns import quoted
from sparkml_course.engine.runtime.deployment import is_connect
from sparkml_course.errors import InputError
from sparkml_course.io.read_options import ReadOptions
from sparkml_course.io.source import FileSource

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


def read_json(source: FileSource, options: ReadOptions) -> DataFrame:
    """Return the records, with columns in the order of the first keys. Spark would sort them."""
    spark, pattern = source.spark, source.pattern
    lines = source.reader.text(pattern)
    head = "\n".join(row.value for row in lines.take(_HEAD_LINES)).lstrip("\ufeff \n")
    is_array = head.startswith("[")
    settings = {"mode": "FAILFAST", "encoding": options.encoding, "multiLine": is_array}
    reader = source.reader.options(**{name: value for name, value in settings.items() if value})
    if is_array or options.encoding or is_connect(spark):
        # Spark must infer the types from the files themselves, so only the head can be checked.
        head_row = spark.range(0, 1, 1, 1).select(F.lit(head[:_MAX_HEAD_CHARACTERS]).alias("value"))
        _with_depth_check(head_row).select(F.length("value")).collect()
    else:
        reader = reader.schema(_infer_schema(_with_depth_check(lines)))
    frame = reader.json(pattern)
    if not frame.columns:
        raise InputError(f"{pattern} holds no JSON object with a key.")

    def position(name: str) -> int:
        match = re.search(re.escape(json.dumps(name, ensure_ascii=False)) + r"\s*:", head)
        return match.start() if match else len(head)

    return frame.selectExpr(*map(quoted, sorted(frame.columns, key=position)))


def _with_depth_check(text: DataFrame) -> DataFrame:
    """Return the lines so that reading one that nests too deeply raises an error.

    Spark infers types by recursion, and a stack overflow there ends the application.
    """
    refusal = F.raise_error(f"A JSON record is nested more than {_MAX_DEPTH} deep.")
    checked = F.when(F.expr(_IS_TOO_DEEP), refusal).otherwise(F.col("value"))
    return text.select(checked.alias("value"))


def _infer_schema(lines: DataFrame) -> T.StructType:
    """Infer the types from the checked lines, in the one pass that Spark would make anyway."""
    try:
        return _infer_schema_in_jvm(lines)
    except Py4JJavaError:  # The call was made, and the lines are at fault.
        raise
    except AttributeError, TypeError, Py4JError:
        # The private parts have changed. The public way is slower, as each line visits Python.
        return lines.sparkSession.read.json(lines.rdd.map(itemgetter(0)), mode="FAILFAST").schema


def _infer_schema_in_jvm(lines: DataFrame) -> T.StructType:
    """Call Spark's JSON reader through private handles, as PySpark before 4.2 has no other way."""
    spark: Any = lines.sparkSession
    strings = getattr(lines._jdf, "as")(spark._jvm.org.apache.spark.sql.Encoders.STRING())
    records = spark._jsparkSession.read().option("mode", "FAILFAST").json(strings)
    return DataFrame(records, spark).schema
