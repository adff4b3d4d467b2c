"""What surrounds every function of ours in a Python worker, to keep a task's fixed cost low."""

import gc
import pickle
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from typing import Any

from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession

from sparkml_course.engine.runtime import sharing
from sparkml_course.engine.runtime.cluster_errors import checked
from sparkml_course.engine.runtime.layout import is_connect

type Work = Callable[[Iterator[Any]], Iterator[Any]]
_WORTH_FREEZING = 30_000  # objects
_MAX_FREEZES = 8  # a cycle that dies after being frozen is never freed
_freezes = count()


def as_task(spark: SparkSession, work: Work) -> Any:
    if is_connect(spark):
        return checked(partial(_tended, work))
    pickled = cloudpickle.dumps(work)
    carried = sharing.broadcast(spark, pickled) if len(pickled) > sharing.SMALL_BYTES else pickled
    return checked(partial(_tended, partial(_unpickled, carried)))


def _unpickled(carried: Any, batches: Iterator[Any]) -> Iterator[Any]:
    return pickle.loads(carried if isinstance(carried, bytes) else carried.value)(batches)


def map_batches(frame: DataFrame, work: Work, schema: Any, barrier: bool = False) -> DataFrame:
    return frame.mapInArrow(as_task(frame.sparkSession, work), schema, barrier)


def _tended(work: Work, batches: Iterator[Any]) -> Iterator[Any]:
    yield from work(_acknowledged(batches))
    # Spark runs a full garbage collection after every task; spare it the libraries and kernels.
    if len(gc.get_objects()) > _WORTH_FREEZING and next(_freezes) < _MAX_FREEZES:
        gc.collect()
        gc.freeze()


def _acknowledged(batches: Iterator[Any]) -> Iterator[Any]:
    """The JVM holds back a small write until its last is acknowledged, which Linux delays 40 ms.

    That is a third of a short round. Linux forgets the request whenever the worker writes.
    """
    batches, link = iter(batches), _link_to_jvm()
    while True:
        if link and sys.platform == "linux":
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        if (batch := next(batches, None)) is None:
            return
        yield batch


@cache
def _link_to_jvm() -> socket.socket | None:
    """PySpark gives no handle to it. None unless its daemon forked this worker, over TCP."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "worker" and frame.f_code.co_filename.endswith("daemon.py"):
            link = frame.f_locals.get("sock")
            if isinstance(link, socket.socket) and link.family in (socket.AF_INET, socket.AF_INET6):
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return link
    return None
