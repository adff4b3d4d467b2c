"""A job's output folder, which appears whole or not at all."""

import json
import uuid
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


@contextmanager
def output_folder(
    spark: SparkSession, path: str, overwrite: bool, inputs: Sequence[str]
) -> Iterator[str]:
    """Give a folder beside `path` to write into, and put it in place if all goes well."""
    final, tag = _Place(spark, path), uuid.uuid4().hex[:8]
    system = final.system
    if system.exists(final.path) and not overwrite:
        raise InputError(f"{path} exists already. Add --overwrite to replace it.")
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


def write_json(spark: SparkSession, path: str, data: dict[str, Any]) -> None:
    place = _Place(spark, path)
    with closing(place.system.create(place.path)) as stream:
        stream.write((json.dumps(data, indent=2, allow_nan=False) + "\n").encode())
