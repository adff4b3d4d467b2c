"""Files on any Hadoop file system. All but `HadoopPath` also works under Spark Connect."""

import os
import re
from contextlib import closing
from typing import Any
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkml_course.engine.runtime.layout import is_connect


class HadoopPath:
    """A fully qualified path on its file system, in a classic session."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        session: Any = spark
        self._spark, self._jvm = spark, session._jvm
        given = self._jvm.org.apache.hadoop.fs.Path(path)
        # The session's settings count too, as they do when Spark reads and writes.
        self._system = given.getFileSystem(session._jsparkSession.sessionState().newHadoopConf())
        self._path = self._system.makeQualified(given)

    def __str__(self) -> str:
        return str(self._path.toString())

    def exists(self) -> bool:
        return bool(self._system.exists(self._path))

    def is_root(self) -> bool:
        return bool(self._path.isRoot())

    def is_file(self) -> bool:
        return bool(self._system.isFile(self._path))

    def children(self) -> dict[str, int | None]:
        """The size of each file in this folder, by name; a subfolder has None."""
        found = self._system.listStatus(self._path) if self._system.isDirectory(self._path) else ()
        return {s.getPath().getName(): None if s.isDirectory() else s.getLen() for s in found}

    def matches(self) -> list[str]:
        """The files and folders that this path matches as a glob."""
        return [found.getPath().toString() for found in self._system.globStatus(self._path) or ()]

    def resolved(self) -> str:
        """This path with its links and mount points followed, though its end may not exist."""
        if (name := str(self)).startswith("file:"):
            return follow_local_links(name)
        existing, rest = self._path, ""
        while not (existing.isRoot() or self._system.exists(existing)):
            existing, rest = existing.getParent(), f"/{existing.getName()}{rest}"
        found = self._system.resolvePath(existing).toString()
        return found.rstrip("/") + rest if rest else found

    def read_text(self) -> str:
        with closing(self._system.open(self._path)) as stream:
            data = self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream)
        return bytes(data).decode(errors="replace")

    def write_text(self, text: str) -> None:
        with closing(self._system.create(self._path)) as stream:
            stream.write(text.encode())

    def move_to(self, target: HadoopPath) -> None:
        """Rename this path. Where `target` is a folder, Hadoop moves this path into it."""
        if not self._system.rename(self._path, target._path):
            raise OSError(f"Cannot move {self} to {target}.")

    def delete(self) -> None:
        self._system.delete(self._path, True)


def follow_local_links(name: str) -> str:
    """A fully qualified name, with its symbolic links followed if it is on the local disk."""
    local = re.fullmatch(r"file:(?://[^/]*)?(/.*)", name, re.DOTALL)
    return f"file:{os.path.realpath(local[1])}" if local else name


def literal(path: str) -> str:
    """Spark reads every path as a glob; this one matches only itself."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def list_files(spark: SparkSession, pattern: str) -> list[str]:
    """The full names of the files at or under `pattern`, but for empty and hidden ones."""
    try:
        files = spark.read.format("binaryFile").load(pattern, recursiveFileLookup=True)
        return sorted(map(unquote, files.inputFiles()))
    except AnalysisException as error:
        if error.getCondition() == "PATH_NOT_FOUND":
            return []
        raise


def is_file(spark: SparkSession, path: str) -> bool:
    if not is_connect(spark):
        return HadoopPath(spark, path).is_file()
    return bool(list_files(spark, literal(path))) and not list_files(spark, f"{literal(path)}/*")


def children(spark: SparkSession, path: str) -> dict[str, int | None]:
    """The size of each file in a folder, by name; a subfolder has None.

    Spark Connect shows neither empty files nor hidden ones, such as `_SUCCESS`.
    """
    if not is_connect(spark):
        return HadoopPath(spark, path).children()
    inside = f"{literal(path)}/*"
    if not (found := list_files(spark, inside)):
        return {}
    # The folder's full name is not known, but a file's depth in it shows where that name ends.
    depth = 1
    while found[0] in list_files(spark, inside + "/*" * depth):
        depth += 1
    start = len(re.split("/+", found[0])) - depth
    rows = spark.read.format("binaryFile").load(inside, recursiveFileLookup=True)
    sizes = rows.select("path", "length").collect()
    named = ((re.split("/+", name)[start:], size) for name, size in sizes)
    return {names[0]: size if len(names) == 1 else None for names, size in named}


def read_lines(spark: SparkSession, path: str, limit: int) -> list[str]:
    """The first lines of a text file, or of the files in a folder."""
    if not list_files(spark, literal(path)):
        return []
    return [row[0] for row in spark.read.text(literal(path)).take(limit)]


def is_damage(error: Exception) -> bool:
    """Whether Spark failed because a file is cut short or altered, and not for another cause."""
    text = str(error) + (getattr(error, "_stackTrace", None) or "")
    signs = (
        r"ChecksumException|ChecksumFileSystem\S*(readChunk|verifySums)|CANNOT_READ_FILE_FOOTER"
        r"|is not a Parquet file|ParquetDecodingException|can not read class org\.apache\.parquet"
    )
    return bool(re.search(signs, text))


def delete(spark: SparkSession, path: str) -> None:
    if not is_connect(spark):
        HadoopPath(spark, path).delete()
    else:
        from pyspark.ml.connect.readwrite import RemoteMLWriter

        RemoteMLWriter.handleOverwrite(path, True)
