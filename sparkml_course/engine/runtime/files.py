"""This module handles files on any Hadoop file system, for the most part under Connect too."""

import os
import re
from contextlib import closing
from typing import Any
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkml_course.engine.runtime.deployment import is_connect
from sparkml_course.engine.runtime.internals import required_internals


class HadoopPath:
    """This is a fully qualified path on its file system. It does not work under Spark Connect."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        session: Any = spark
        with required_internals("reach Hadoop's file systems"):
            self._jvm = session._jvm
            # The session's settings count too, as they do when Spark reads and writes.
            settings = session._jsparkSession.sessionState().newHadoopConf()
        unqualified = self._jvm.org.apache.hadoop.fs.Path(path)
        self._fs = unqualified.getFileSystem(settings)
        self._path = self._fs.makeQualified(unqualified)

    def __str__(self) -> str:
        return str(self._path.toString())

    def exists(self) -> bool:
        """Return whether a file or a folder is at this path."""
        return bool(self._fs.exists(self._path))

    def is_root(self) -> bool:
        """Return whether this is the root of its file system."""
        return bool(self._path.isRoot())

    def is_file(self) -> bool:
        """Return whether a file, and not a folder, is at this path."""
        return bool(self._fs.isFile(self._path))

    def children(self) -> dict[str, int | None]:
        """Return the size of each file in this folder, by name. A subfolder has None."""
        items = self._fs.listStatus(self._path) if self._fs.isDirectory(self._path) else ()
        return {s.getPath().getName(): None if s.isDirectory() else s.getLen() for s in items}

    def matches(self) -> list[str]:
        """Return the files and folders that this path matches as a glob."""
        return [item.getPath().toString() for item in self._fs.globStatus(self._path) or ()]

    def resolved(self) -> str:
        """Return this path with links and mount points followed. Its end need not exist."""
        if (name := str(self)).startswith("file:"):
            return follow_local_links(name)
        existing, rest = self._path, ""
        while not (existing.isRoot() or self._fs.exists(existing)):
            existing, rest = existing.getParent(), f"/{existing.getName()}{rest}"
        real = self._fs.resolvePath(existing).toString()
        return real.rstrip("/") + rest if rest else real

    def read_text(self) -> str:
        """Read the whole file as UTF-8, and replace any bytes that are not valid."""
        with closing(self._fs.open(self._path)) as stream:
            data = self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream)
        return bytes(data).decode(errors="replace")

    def write_text(self, text: str) -> None:
        """Write the file as UTF-8, over any that is there."""
        with closing(self._fs.create(self._path)) as stream:
            stream.write(text.encode())

    def move_to(self, target: HadoopPath) -> None:
        """Rename this path. Where `target` is a folder, Hadoop moves this path into it."""
        if not self._fs.rename(self._path, target._path):
            raise OSError(f"Cannot move {self} to {target}.")

    def delete(self) -> None:
        """Delete this path, with everything under it."""
        self._fs.delete(self._path, True)


def follow_local_links(name: str) -> str:
    """Follow the symbolic links in a fully qualified name, if it is on the local disk."""
    local = re.fullmatch(r"file:(?://[^/]*)?(/.*)", name, re.DOTALL)
    return f"file:{os.path.realpath(local[1])}" if local else name


def escape_glob(path: str) -> str:
    """Escape a path so that it matches only itself, since Spark reads every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def list_files(spark: SparkSession, pattern: str) -> list[str]:
    """Return the full names of the files at or under `pattern`, but for empty and hidden ones."""
    try:
        files = spark.read.format("binaryFile").load(pattern, recursiveFileLookup=True)
        return sorted(map(unquote, files.inputFiles()))
    except AnalysisException as error:
        if error.getCondition() == "PATH_NOT_FOUND":
            return []
        raise


def is_file(spark: SparkSession, path: str) -> bool:
    """Return whether a file, and not a folder, is at `path`."""
    if not is_connect(spark):
        return HadoopPath(spark, path).is_file()
    pattern = escape_glob(path)
    return bool(list_files(spark, pattern)) and not list_files(spark, f"{pattern}/*")


def children(spark: SparkSession, path: str) -> dict[str, int | None]:
    """Return the size of each file in a folder, by name. A subfolder has None.

    Spark Connect shows neither empty files nor hidden ones, such as `_SUCCESS`.
    """
    if not is_connect(spark):
        return HadoopPath(spark, path).children()
    inside = f"{escape_glob(path)}/*"
    if not (paths := list_files(spark, inside)):
        return {}
    # The folder's full name is not known, but a file's depth in it shows where that name ends.
    depth = 1
    while paths[0] in list_files(spark, inside + "/*" * depth):
        depth += 1
    start = len(re.split("/+", paths[0])) - depth
    rows = spark.read.format("binaryFile").load(inside, recursiveFileLookup=True)
    sizes = rows.select("path", "length").collect()
    named = ((re.split("/+", name)[start:], size) for name, size in sizes)
    return {names[0]: size if len(names) == 1 else None for names, size in named}


def read_lines(spark: SparkSession, path: str, limit: int) -> list[str]:
    """Return the first lines of a text file, or of the files in a folder."""
    # Spark's reader logs a whole stack trace for a missing path, so Hadoop is asked first.
    is_missing = not is_connect(spark) and not HadoopPath(spark, path).exists()
    if is_missing or not list_files(spark, escape_glob(path)):
        return []
    return [row[0] for row in spark.read.text(escape_glob(path)).take(limit)]


def is_corrupt_file(error: Exception) -> bool:
    """Return whether Spark failed because a file is cut short or altered."""
    text = str(error) + (getattr(error, "_stackTrace", None) or "")
    pattern = (
        r"ChecksumException|ChecksumFileSystem\S*(readChunk|verifySums)|CANNOT_READ_FILE_FOOTER"
        r"|is not a Parquet file|ParquetDecodingException|can not read class org\.apache\.parquet"
    )
    return bool(re.search(pattern, text))


def delete(spark: SparkSession, path: str) -> None:
    """Delete `path`, with everything under it."""
    if not is_connect(spark):
        HadoopPath(spark, path).delete()
    else:
        with required_internals("delete files through Spark Connect"):
            from pyspark.ml.connect.readwrite import RemoteMLWriter

            RemoteMLWriter.handleOverwrite(path, True)
