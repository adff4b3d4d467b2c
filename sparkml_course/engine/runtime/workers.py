"""This module wraps every function of ours in a Python worker, to lower a task's fixed cost."""

import gc
import pickle
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from itertools import count
from typing import Any

import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import DataFrame, SparkSession

from sparkml_course.engine.runtime import broadcasts
from sparkml_course.engine.runtime.cluster_errors import with_package_check
from sparkml_course.engine.runtime.deployment import is_connect

type Batches = Iterator[pa.RecordBatch]
type BatchFunction = Callable[[Iterator[Any]], Iterator[Any]]
_MIN_OBJECTS_TO_FREEZE = 30_000
_MAX_FREEZES = 8  # a cycle that dies after being frozen is never freed
_freezes = count()


def as_task(spark: SparkSession, function: BatchFunction, cleanup: ExitStack | None = None) -> Any:
    """Wrap `function` for a Python worker. A large one is broadcast, until `cleanup` closes."""
    if not is_connect(spark):
        payload = cloudpickle.dumps(function)
        if len(payload) > broadcasts.SMALL_BYTES:
            payload = broadcasts.broadcast(spark, payload, cleanup)
        function = partial(_call_pickled, payload)
    return with_package_check(partial(_run_task, function))


def _call_pickled(payload: Any, batches: Iterator[Any]) -> Iterator[Any]:
    return pickle.loads(payload if isinstance(payload, bytes) else payload.value)(batches)


def map_batches(
    frame: DataFrame,
    function: BatchFunction,
    schema: Any,
    cleanup: ExitStack | None = None,
    barrier: bool = False,
) -> DataFrame:
    """Apply `function` as `mapInArrow` does. The result must not be run after `cleanup` closes."""
    return frame.mapInArrow(as_task(frame.sparkSession, function, cleanup), schema, barrier)


def partition_id() -> int:
    """Return the number of the partition that the running task computes."""
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def _run_task(function: BatchFunction, batches: Iterator[Any]) -> Iterator[Any]:
    yield from function(_with_quick_acks(batches))
    # Spark runs a full garbage collection after every task; spare it the libraries and kernels.
    if len(gc.get_objects()) > _MIN_OBJECTS_TO_FREEZE and next(_freezes) < _MAX_FREEZES:
        gc.collect()
        gc.freeze()


def _with_quick_acks(batches: Iterator[Any]) -> Iterator[Any]:
    """Yield the batches, and have Linux acknowledge the JVM's packets at once.

    The JVM holds back a small write until its last is acknowledged, which Linux delays by 40 ms.
    That is a third of a short pass. Linux forgets the request whenever the worker writes.
    """
    batches, sock = iter(batches), _find_jvm_socket()
    while True:
        if sock and sys.platform == "linux":
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        if (batch := next(batches, None)) is None:
            return
        yield batch


@cache
def _find_jvm_socket() -> socket.socket | None:
    """Find the worker's socket on the stack, since PySpark does not expose it, and set no delay.

    Return None unless PySpark's daemon forked this worker and uses TCP. Tasks are then only slower.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "worker" and frame.f_code.co_filename.endswith("daemon.py"):
            sock = frame.f_locals.get("sock")
            if isinstance(sock, socket.socket) and sock.family in (socket.AF_INET, socket.AF_INET6):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return sock
    return None
