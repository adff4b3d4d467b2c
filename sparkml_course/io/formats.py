"""This module finds the files or the catalog table that a path names, and opens them."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_course.engine.runtime import files
from sparkml_course.engine.runtime.deployment import is_connect
from sparkml_course.errors import InputError
from sparkml_course.io.delimited import STATUS, open_delimited
from sparkml_course.io.error_messages import check_orc_error
from sparkml_course.io.json_records import read_json
from sparkml_course.io.libsvm import read_libsvm
from sparkml_course.io.read_options import CHOICES, ReadOptions
from sparkml_course.io.source import detect_layout
from sparkml_course.io.tables import Table

_SUFFIXES = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".libsvm", ".svm"], "libsvm"),
    **{".parquet": "parquet", ".orc": "orc"},
}


def open_table(
    spark: SparkSession, path: str, options: ReadOptions, width: int | None = None
) -> Table:
    """Open a file, a folder, a glob or a catalog table, leaving text columns unparsed.

    `width`, if given, is the size of a LIBSVM file's vectors.
    """
    pattern, paths = find_files(spark, path, options.format)
    if not paths:
        if is_table(spark, path, options.format):
            return Table(spark.table(path), options)
        raise InputError(f"There is no file at {path}, or it is empty; nor is there such a table.")
    _check_readable(paths)
    file_format = options.format or _detect_format(path, paths)
    source = detect_layout(spark, pattern, paths)
    if file_format == "csv":
        delimited = open_delimited(source, options)
        return Table(delimited.records(), options, delimited)
    if file_format == "json":
        records = read_json(source, options)
        return Table(records.withColumn(STATUS, F.lit(None).cast("string")), options)
    if file_format == "libsvm":
        frame, width = read_libsvm(source, width)
        return Table(frame, options, width=width)
    _check_not_versioned(spark, path)
    try:
        return Table(source.reader.format(file_format).load(pattern, mergeSchema=True), options)
    except (PySparkException, Py4JJavaError) as error:
        check_orc_error(error, path, paths)
        raise


def find_files(spark: SparkSession, path: str, file_format: str | None) -> tuple[str, list[str]]:
    """Return the glob pattern to read and the files that match it.

    `path` is taken for a glob only if no file has that exact name.
    """
    if file_format == "table":
        return path, []
    pattern = files.escape_glob(path)
    if (paths := files.list_files(spark, pattern)) or pattern == path:
        return pattern, paths
    return path, files.list_files(spark, path)


def is_table(spark: SparkSession, path: str, file_format: str | None) -> bool:
    """Return whether `path` names a table or a view in the catalog."""
    is_name = file_format == "table" or re.fullmatch(r"\w+(\.\w+){0,2}", path)
    return bool(is_name) and spark.catalog.tableExists(path)


def _check_readable(paths: Sequence[str]) -> None:
    """Refuse archives and workbooks, whose bytes Spark would take for text."""
    for file in paths:
        if packed := re.search(r"(?i)\.(zip|xz|lzma|7z|rar|tgz|tar(\.\w{2,3})?)$", file):
            raise InputError(
                f"{file} is packed as {packed[0]}, which Spark cannot read. Unpack it, or "
                "compress each file with gzip or bzip2."
            )
        if re.search(r"(?i)\.(xls[xmb]?|ods)$", file):
            raise InputError(f"{file} is a workbook, which Spark cannot read. Save it as CSV.")


def _check_not_versioned(spark: SparkSession, path: str) -> None:
    """Refuse a Delta or Hudi folder, whose older files still hold the deleted rows."""
    for log, name in (("_delta_log", "Delta"), (".hoodie", "Hudi")):
        if not is_connect(spark) and files.HadoopPath(spark, f"{path}/{log}").exists():
            raise InputError(
                f"{path} is a {name} table, whose files also hold its earlier versions. Give its "
                "name in the catalog instead."
            )


def _detect_format(path: str, paths: Sequence[str]) -> str:
    def format_of(file: str) -> str | None:
        suffixes = PurePosixPath(file.lower()).suffixes
        return next((_SUFFIXES[s] for s in reversed(suffixes) if s in _SUFFIXES), None)

    formats = set(map(format_of, paths))
    file_format = formats.pop() if len(formats) == 1 else None
    if file_format is None:
        raise InputError(
            f"The file names at {path} do not tell one format. Give --input-format "
            f"{', '.join(CHOICES['format'])}."
        )
    return file_format
