"""This module finds how an input's folders are laid out, so that Spark reads every file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrameReader, SparkSession

from sparkml_course.errors import InputError


@dataclass(frozen=True)
class FileSource:
    """A file source holds an input's glob pattern, the files that match, and their layout."""

    spark: SparkSession
    pattern: str
    files: Sequence[str]
    is_partitioned: bool  # into folders such as year=2024, which become columns

    @property
    def reader(self) -> DataFrameReader:
        """A new reader that enters the subfolders of `pattern`.

        Spark enters either ordinary subfolders or partition folders, but never both.
        """
        return self.spark.read.option("recursiveFileLookup", not self.is_partitioned)


def detect_layout(spark: SparkSession, pattern: str, files: Sequence[str]) -> FileSource:
    """Return the files as a source that knows whether they lie in partition folders.

    Inconsistent partitioning is refused, because Spark would silently skip some of the files.
    """
    examples = {_partition_keys(file): file for file in files}
    if not any(examples):
        return FileSource(spark, pattern, files, is_partitioned=False)
    # Only Spark knows which of these folders lie below the ones that the pattern names.
    reader = spark.read.format("binaryFile")
    try:
        is_partitioned = (
            reader.load(pattern).columns != reader.load(pattern, recursiveFileLookup=True).columns
        )
        is_consistent = len(examples) == 1 or not is_partitioned
    except (PySparkException, Py4JJavaError) as error:
        if not re.search("(?i)conflicting[ _](directory|partition)", str(error)):
            raise
        is_consistent = False
    if not is_consistent:
        first, *_, last = examples.values() if len(examples) > 1 else files
        raise InputError(
            f"The files at {pattern} have a mixed layout, as {first} and {last} show. Put every "
            "file under the same name=value folders, or none; or name the files with a glob."
        )
    return FileSource(spark, pattern, files, is_partitioned)


def _partition_keys(file: str) -> tuple[str, ...]:
    return tuple(name.partition("=")[0] for name in file.lower().split("/")[:-1] if "=" in name)
