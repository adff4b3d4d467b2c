"""Files on any Hadoop file system, through calls that Spark Connect also has."""

import re
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.ml.util import MLWriter
from pyspark.sql import SparkSession

from sparkml_course.engine.layout import is_connect
from sparkml_course.engine.versions import condition_of


def literal(path: str) -> str:
    """Spark reads every path as a glob; this one matches only itself."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def list_files(spark: SparkSession, pattern: str) -> list[str]:
    """The full names of the files at or under `pattern`, but for empty and hidden ones."""
    try:
        files = spark.read.format("binaryFile").load(pattern, recursiveFileLookup=True)
        return sorted(map(unquote, files.inputFiles()))
    except AnalysisException as error:
        if condition_of(error) == "PATH_NOT_FOUND":
            return []
        raise


def delete(spark: SparkSession, path: str) -> None:
    if not is_connect(spark):
        MLWriter().session(spark)._handleOverwrite(path)
    else:
        from pyspark.ml.connect.readwrite import RemoteMLWriter

        RemoteMLWriter.handleOverwrite(path, True)
