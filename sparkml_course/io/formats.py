"""Open an input, whatever its format."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_course.engine.runtime import files
from sparkml_course.engine.runtime.layout import is_connect
from sparkml_course.errors import InputError
from sparkml_course.io.delimited import STATUS, open_delimited
from sparkml_course.io.json_records import read_json
from sparkml_course.io.layout import source_of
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
    pattern, found = find_files(spark, path, reading.form)
    if not found:
        if is_table(spark, path, reading.form):
            return Table(spark.table(path), reading)
        raise InputError(f"There is no file at {path}, or it is empty; nor is there such a table.")
    _check_not_packed(found)
    form, source = reading.form or _format_of(path, found), source_of(spark, pattern, found)
    if form == "csv":
        text = open_delimited(source, reading)
        return Table(text.lines(), reading, text)
    if form == "json":
        return Table(
            read_json(source, reading).withColumn(STATUS, F.lit(None).cast("string")), reading
        )
    if form == "libsvm":
        frame, width = read_libsvm(source, width)
        return Table(frame, reading, width=width)
    _check_not_versioned(spark, path)
    return Table(source.read.format(form).load(pattern, mergeSchema=True), reading)


def find_files(spark: SparkSession, path: str, form: str | None) -> tuple[str, list[str]]:
    """The pattern to read and its files. `path` is a glob only if no file has that very name."""
    if form == "table":
        return path, []
    pattern = files.literal(path)
    if (found := files.list_files(spark, pattern)) or pattern == path:
        return pattern, found
    return path, files.list_files(spark, path)


def is_table(spark: SparkSession, path: str, form: str | None) -> bool:
    is_name = form == "table" or re.fullmatch(r"\w+(\.\w+){0,2}", path)
    return bool(is_name) and spark.catalog.tableExists(path)


def _check_not_packed(found: Sequence[str]) -> None:
    """Spark would take the bytes of these files for text."""
    for file in found:
        if packed := re.search(r"(?i)\.(zip|xz|lzma|7z|rar|tgz|tar(\.\w{2,3})?)$", file):
            raise InputError(
                f"{file} is packed as {packed[0]}, which Spark cannot read. Unpack it, or "
                "compress each file with gzip or bzip2."
            )
        if re.search(r"(?i)\.(xls[xmb]?|ods)$", file):
            raise InputError(f"{file} is a workbook, which Spark cannot read. Save it as CSV.")


def _check_not_versioned(spark: SparkSession, path: str) -> None:
    """Such a table keeps the files of its earlier versions, and with them its deleted rows."""
    for log, kind in (("_delta_log", "Delta"), (".hoodie", "Hudi")):
        if not is_connect(spark) and files.HadoopPath(spark, f"{path}/{log}").exists():
            raise InputError(
                f"{path} is a {kind} table, whose files also hold its earlier versions. Give its "
                "name in the catalog instead."
            )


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
