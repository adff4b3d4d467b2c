"""This module refuses an output that overlaps what a job reads, or another step's output."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from pyspark.sql import SparkSession

from sparkml_course.engine.runtime import files
from sparkml_course.engine.runtime.files import HadoopPath
from sparkml_course.errors import InputError
from sparkml_course.io.formats import find_files, is_table
from sparkml_course.workflow.loading import model_folder

type Location = tuple[str, ...]  # the host or bucket, and then each name on the way down


def check_overlap(spark: SparkSession, steps: Sequence[Namespace]) -> None:
    """Refuse an output that holds, or lies in, another output or anything that a step reads.

    A step may read what an earlier step writes.
    """
    outputs = [_location(HadoopPath(spark, step.output).resolved()) for step in steps]
    for index, step in enumerate(steps):
        for earlier, output in zip(steps[:index], outputs, strict=False):
            if _contains(output, outputs[index]) or _contains(outputs[index], output):
                raise InputError(
                    f"Two steps would write {earlier.output} and {step.output}, of which one "
                    "holds the other. Give one of them another name."
                )
        reader = "this job" if len(steps) == 1 else f"step {index + 1}"
        for given, source in _sources(spark, step):
            for writer, output in enumerate(outputs):
                if _contains(output, source):
                    relation = "holds" if writer >= index else None
                else:
                    relation = "lies in" if _is_read_with(source, output) else None
                if relation:
                    raise InputError(
                        f"The output {steps[writer].output} {relation} {given}, which {reader} "
                        "reads. Choose another output."
                    )


def _sources(spark: SparkSession, step: Namespace) -> Iterator[tuple[str, Location]]:
    """Yield each file and folder that a step reads, with the name that the user gave for it."""
    if model := getattr(step, "model", None):
        folder = model_folder(spark, model)
        yield folder, _location(HadoopPath(spark, folder).resolved())
    for given in filter(None, [step.input, getattr(step, "test", None)]):
        pattern, found = find_files(spark, given, step.input_format)
        if found:
            roots = HadoopPath(spark, pattern).matches()
        elif is_table(spark, given, step.input_format):
            found = list(map(unquote, spark.table(given).inputFiles()))
            roots = _table_folders(spark, given)
        else:
            roots = [] if step.input_format == "table" else [given]
        # A glob may match very many files, and those need no call to the file system.
        names = set(map(_location, found))
        folders = (HadoopPath(spark, r).resolved() for r in roots if _location(r) not in names)
        # Any one file may be a link into the output.
        for name in (*folders, *map(files.follow_local_links, found)):
            yield given, _location(name)


def _table_folders(spark: SparkSession, name: str) -> list[str]:
    rows = spark.sql("DESCRIBE TABLE EXTENDED IDENTIFIER(:name)", {"name": name}).collect()
    return [row[1] for row in rows if row[0] == "Location" and "/" in row[1]]


def _location(name: str) -> Location:
    """Split a URI, without its scheme and port. One store may have several, like s3 and s3a."""
    host, path = re.findall(r"(?s)^(?:[\w+.-]+:)?(?://([^/:]*)[^/]*)?(.*)", name)[0]
    return (host.lower(), *filter(None, path.split("/")))


def _contains(outer: Location, inner: Location) -> bool:
    return inner[: len(outer)] == outer


def _is_read_with(folder: Location, inner: Location) -> bool:
    """Return whether reading a folder would include `inner`. Spark skips hidden names."""
    return _contains(folder, inner) and not any(name[0] in "._" for name in inner[len(folder) :])
