"""This module sends a large value to each executor once, and unpickles it once in each worker.

What a task's function holds is unpickled in every task, and may not pass 2 GB, or 128 MB under
Spark Connect.
"""

import hashlib
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pyspark.sql import SparkSession

from sparkml_course.data.rows.base import identity
from sparkml_course.engine.runtime.deployment import is_connect
from sparkml_course.engine.runtime.internals import optional_internals

# Past 1 MB, PySpark would broadcast a task's function itself, and never remove its file.
SMALL_BYTES = 960 << 10
_PIECE_BYTES = 32 << 20  # the driver's JVM holds a whole broadcast while it stores it
_artifacts: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()


def share[T](spark: SparkSession, value: T, cleanup: ExitStack | None = None) -> Callable[[], T]:
    """Return a function that gives `value` in a task.

    Spark frees the copies once no DataFrame, stream or task holds the function. With `cleanup`,
    they are freed as soon as that closes.
    """
    arrays: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    parts = [memoryview(header), *(array.raw() for array in arrays)]
    sizes = list(map(len, parts))
    if sum(sizes) <= SMALL_BYTES:
        return partial(identity, value)
    if is_connect(spark):
        return partial(_from_artifact, _add_artifact(spark, parts), tuple(sizes))
    pieces = [
        [
            broadcast(spark, [bytes(part[start : start + _PIECE_BYTES])], cleanup)
            for start in range(0, len(part), _PIECE_BYTES)
        ]
        for part in parts
    ]
    return partial(_from_broadcasts, pieces, sizes)


def broadcast(spark: SparkSession, value: Any, cleanup: ExitStack | None = None) -> Any:
    """Broadcast a value for tasks alone to read. It is destroyed when `cleanup` closes."""
    variable = spark.sparkContext.broadcast(value)
    if cleanup is not None:
        cleanup.callback(_destroy, spark, variable)
    with optional_internals("free a broadcast's file before Spark stops"):
        _move_to_block_store(spark.sparkContext, variable)
    return variable


def _move_to_block_store(context: Any, variable: Any) -> None:
    """Move a broadcast's file to where Spark's cleaner frees it along with the broadcast.

    PySpark passes the value to the JVM in a file, which stays until Spark stops. An executor
    deserialises the broadcast into a block of Spark's own instead, which goes with the broadcast.
    The driver is made to do the same, and so needs that file no longer.
    """
    path, jvm_broadcast = variable._path, variable._python_broadcast
    set_path, aside, target = getattr(jvm_broadcast, "path_$eq"), f"{path}.aside", path
    set_path(path)  # if Spark has no such setter, this fails before anything has changed
    # The block is made of an empty file and filled by a move, which spares copying the value.
    os.rename(path, aside)
    try:
        Path(path).touch()
        serialization = context._jvm.org.apache.commons.lang3.SerializationUtils
        target = serialization.clone(jvm_broadcast).path()
    finally:
        Path(path).unlink(missing_ok=True)
        shutil.move(aside, target)
    set_path(target)


def _destroy(spark: SparkSession, variable: Any) -> None:
    """Free a broadcast now, as its own `destroy` would, had its file not been moved."""
    # Spark may have stopped, and so have freed it. On any other failure, its cleaner does so later.
    with suppress(Exception), optional_internals("free a broadcast at once"):
        # One that was pickled for a task that never ran would otherwise join the next task.
        spark.sparkContext._pickled_broadcast_vars.clear()
        variable._jbroadcast.destroy(False)


def _add_artifact(spark: SparkSession, parts: list[memoryview]) -> str:
    """Upload equal contents once, since Spark Connect keeps an artifact until the session ends."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    name, added = f"sparkml-course-{digest.hexdigest()}", _artifacts.setdefault(spark, set())
    if name not in added:
        with tempfile.TemporaryDirectory() as folder:
            with Path(folder, name).open("wb") as file:
                file.writelines(parts)
            spark.addArtifact(file.name, file=True)
        added.add(name)
    return name


@lru_cache(maxsize=1)
def _from_artifact(name: str, sizes: tuple[int, ...]) -> Any:
    from pyspark import SparkFiles  # which a Connect client need not have

    with open(SparkFiles.get(name), "rb") as file:
        header, *arrays = [file.read(size) for size in sizes]
    return pickle.loads(header, buffers=arrays)


def _from_broadcasts(pieces: list[list[Any]], sizes: list[int]) -> Any:
    """Join and unpickle the pieces at a worker's first call, and return the cached value after.

    Each broadcast is a list, which a worker keeps between tasks. The pieces are popped from their
    lists, and the first list then holds the value.
    """
    cache = pieces[0][0].value
    if isinstance(cache[0], bytes):
        header, *arrays = parts = [np.empty(size, np.uint8) for size in sizes]
        for part, part_pieces in zip(parts, pieces, strict=True):
            start = 0
            for piece in part_pieces:
                chunk = np.frombuffer(piece.value.pop(), np.uint8)
                part[start : start + len(chunk)], start = chunk, start + len(chunk)
        cache.append([pickle.loads(header.data, buffers=arrays)])
    return cache[0][0]
