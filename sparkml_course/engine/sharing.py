"""Send a large value to each executor once, and unpickle it once in each Python worker.

What a task's function holds is unpickled in every task, and may not pass 2 GB, or 128 MB under
Spark Connect.
"""

import pickle
import tempfile
import uuid
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pyspark.sql import SparkSession

from sparkml_course.engine.layout import is_connect
from sparkml_course.numerics.rows import itself

T = TypeVar("T")

SMALL_BYTES = 1 << 20
_PIECE_BYTES = 32 << 20  # the driver's JVM holds a whole broadcast while it stores it


def share(spark: SparkSession, value: T) -> Callable[[], T]:
    """A function that gives `value` in a task."""
    arrays: list[pickle.PickleBuffer] = []
    header = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    parts = [memoryview(header), *(array.raw() for array in arrays)]
    sizes = list(map(len, parts))
    if sum(sizes) <= SMALL_BYTES:
        return partial(itself, value)
    if is_connect(spark):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"sparkml-course-{uuid.uuid4().hex}")
            with path.open("wb") as file:
                file.writelines(parts)
            spark.addArtifact(str(path), file=True)
        return partial(_from_artifact, path.name, tuple(sizes))
    pieces = [
        [
            spark.sparkContext.broadcast([bytes(part[start : start + _PIECE_BYTES])])
            for start in range(0, len(part), _PIECE_BYTES)
        ]
        for part in parts
    ]
    return partial(_from_broadcasts, pieces, sizes)


@lru_cache(maxsize=1)
def _from_artifact(name: str, sizes: tuple[int, ...]) -> Any:
    from pyspark import SparkFiles  # which a Connect client need not have

    with open(SparkFiles.get(name), "rb") as file:
        header, *arrays = [file.read(size) for size in sizes]
    return pickle.loads(header, buffers=arrays)


def _from_broadcasts(pieces: list[list[Any]], sizes: list[int]) -> Any:
    """A worker keeps a broadcast's list between tasks; the first list comes to hold the value."""
    home = pieces[0][0].value
    if isinstance(home[0], bytes):
        header, *arrays = parts = [np.empty(size, np.uint8) for size in sizes]
        for part, own in zip(parts, pieces, strict=True):
            start = 0
            for piece in own:
                chunk = np.frombuffer(piece.value.pop(), np.uint8)
                part[start : start + len(chunk)], start = chunk, start + len(chunk)
        home.append([pickle.loads(header.data, buffers=arrays)])
    return home[0][0]
