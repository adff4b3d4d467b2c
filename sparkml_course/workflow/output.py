"""A job's output folder, which appears whole or not at all."""

import json
import uuid
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from pyspark.sql import SparkSession

from sparkml_course.errors import InputError


class _Place:
    """A path on its Hadoop file system."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        context: Any = spark.sparkContext
        given = context._jvm.org.apache.hadoop.fs.Path(path)
        self.system = given.getFileSystem(context._jsc.hadoopConfiguration())
        self.path = self.system.makeQualified(given)

    def __str__(self) -> str:
        return str(self.path.toString())

    def move_to(self, other: "_Place") -> None:
        if not self.system.rename(self.path, other.path):
            raise OSError(f"Cannot move {self} to {other}.")


def check_free(spark: SparkSession, options: Namespace) -> None:
    place = _Place(spark, options.output)
    if place.system.exists(place.path) and not options.overwrite:
        raise InputError(f"{options.output} exists already. Add --overwrite to replace it.")


@contextmanager
def output_folder(spark: SparkSession, options: Namespace, inputs: Sequence[str]) -> Iterator[str]:
    """Give a folder beside the output to write into, and put it in place if all goes well."""
    check_free(spark, options)
    path, tag = options.output, uuid.uuid4().hex[:8]
    final = _Place(spark, path)
    system = final.system
    for source in (_Place(spark, name) for name in inputs):
        matches = source.system.globStatus(source.path) or ()
        for found in (str(source), *(match.getPath().toString() for match in matches)):
            if f"{found}/".startswith(f"{final}/"):
                raise InputError(f"--output {path} holds {found}, which this job reads.")
    draft, old = (_Place(spark, f"{final}.{role}-{tag}") for role in ("writing", "replaced"))
    try:
        yield str(draft)
        if replacing := system.exists(final.path):
            final.move_to(old)
        try:
            draft.move_to(final)
        except BaseException:
            if replacing:
                old.move_to(final)
            raise
        system.delete(old.path, True)
    finally:
        system.delete(draft.path, True)


def write_text(spark: SparkSession, path: str, text: str) -> None:
    place = _Place(spark, path)
    with closing(place.system.create(place.path)) as stream:
        stream.write(text.encode())


def write_json(spark: SparkSession, path: str, data: Any) -> None:
    """JSON has no infinity or NaN, so those become null."""
    finite = json.loads(json.dumps(data), parse_constant=lambda _: None)
    write_text(spark, path, json.dumps(finite, indent=2, ensure_ascii=False) + "\n")
