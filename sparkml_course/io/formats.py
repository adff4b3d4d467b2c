"""Open an input, whatever its format."""

import json
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_course.engine import files
from sparkml_course.engine.columns import quoted
from sparkml_course.errors import InputError
from sparkml_course.io.delimited import STATUS, open_delimited
from sparkml_course.io.libsvm import read_libsvm
from sparkml_course.io.reading import CHOICES, Reading
from sparkml_course.io.tables import Table

_SUFFIXES = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".libsvm", ".svm"], "libsvm"),
    **{".parquet": "parquet", ".orc": "orc"},
}


def open_table(spark: SparkSession, path: str, reading: Reading, width: int | None = None) -> Table:
    """`path` is a file, a folder, a glob or a table. A LIBSVM file is read at `width`, if given."""
    pattern = files.literal(path)
    found = [] if reading.form == "table" else files.list_files(spark, pattern)
    if not found and reading.form != "table":
        pattern, found = path, files.list_files(spark, path)
    if not found:
        is_name = reading.form == "table" or re.fullmatch(r"\w+(\.\w+){0,2}", path)
        if is_name and spark.catalog.tableExists(path):
            return Table(spark.table(path), reading)
        raise InputError(f"There is no file at {path}, or it is empty; nor is there such a table.")
    form = reading.form or _format_of(path, found)
    if form == "csv":
        text = open_delimited(spark, pattern, list(map(files.literal, found)), reading)
        return Table(text.lines(), reading, text)
    if form == "json":
        return Table(
            _read_json(spark, pattern, reading).withColumn(STATUS, F.lit(None).cast("string")),
            reading,
        )
    if form == "libsvm":
        frame, width = read_libsvm(spark, pattern, width)
        return Table(frame, reading, width=width)
    return Table(spark.read.format(form).load(pattern, mergeSchema=True), reading)


def _format_of(path: str, found: Sequence[str]) -> str:
    def named(file: str) -> str | None:
        suffixes = PurePosixPath(file.lower()).suffixes
        return next((_SUFFIXES[s] for s in reversed(suffixes) if s in _SUFFIXES), None)

    forms = set(map(named, found))
    form = forms.pop() if len(forms) == 1 else None
    if form is None:
        raise InputError(
            f"The file names at {path} do not tell one format. Give --input-format "
            f"{', '.join(CHOICES['form'])}."
        )
    return form


def _read_json(spark: SparkSession, pattern: str, reading: Reading) -> DataFrame:
    """In the order of the first records' keys, which Spark would sort."""
    head = "\n".join(row.value for row in spark.read.text(pattern).take(100)).lstrip("\ufeff \n")
    how = {"mode": "FAILFAST", "encoding": reading.encoding, "multiLine": head.startswith("[")}
    frame = spark.read.options(**{k: v for k, v in how.items() if v}).json(pattern)
    if not frame.columns:
        raise InputError(f"{pattern} holds no JSON object with a key.")

    def place(name: str) -> int:
        found = re.search(re.escape(json.dumps(name, ensure_ascii=False)) + r"\s*:", head)
        return found.start() if found else len(head)

    return frame.selectExpr(*map(quoted, sorted(frame.columns, key=place)))
