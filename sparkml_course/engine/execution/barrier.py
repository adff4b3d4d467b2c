"""This module runs a barrier stage, whose tasks all run one program and exchange arrays."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any

from pyspark import BarrierTaskContext
from pyspark.sql import SparkSession

from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.engine.execution import shuffle
from sparkml_course.engine.execution.zmq_communicator import ZmqCommunicator
from sparkml_course.engine.runtime.background import run_watched
from sparkml_course.engine.runtime.deployment import is_connect, is_enabled, registered_slots
from sparkml_course.engine.runtime.internals import optional_internals
from sparkml_course.engine.runtime.workers import Batches

# Spark itself would wait ten minutes for missing slots, and for busy ones without end.
MAX_IDLE_SECONDS = 30.0
_ENCRYPTION_SETTINGS = (
    "spark.network.crypto.enabled",
    "spark.authenticate.enableSaslEncryption",
    "spark.ssl.rpc.enabled",
    "spark.io.encryption.enabled",
)

# Every rank runs the program on its own pieces.
type Program = Callable[[Communicator, list[Any]], Any]


class SlotsUnavailable(Exception):
    """A barrier stage cannot get all its task slots at once."""


def unsupported_reason(spark: SparkSession) -> str | None:
    """Return why this session can run no barrier stage, or None if it can."""
    if is_connect(spark):
        return "Spark Connect does not tell how many task slots there are"
    if is_enabled(spark, "spark.dynamicAllocation.enabled"):
        return "Spark runs no barrier stage under dynamic allocation"
    return None


def usable_slots(spark: SparkSession) -> int:
    """Return how many tasks a barrier stage could have now."""
    return 0 if unsupported_reason(spark) else registered_slots(spark)


def run_stage(plan: shuffle.Shuffle, program: Program, poll: Callable[[], None]) -> list[Any]:
    """Run `program` with one rank for each group. Rank 0's result comes first; the rest are None.

    The stage runs from another thread, since a wait for slots cannot be interrupted. This thread
    calls `poll` every second meanwhile.
    """
    spark, last_active = plan.pieces.sparkSession, time.monotonic()
    encrypts = any(is_enabled(spark, setting) for setting in _ENCRYPTION_SETTINGS)

    def watch(tag: str) -> None:
        nonlocal last_active
        poll()
        if _is_running(spark, tag):
            last_active = time.monotonic()
        elif registered_slots(spark) < plan.groups:
            raise SlotsUnavailable(f"there are no longer {plan.groups} task slots")
        elif time.monotonic() - last_active > MAX_IDLE_SECONDS:
            raise SlotsUnavailable(f"{plan.groups} task slots were never free together")

    task = partial(_run_rank, program, plan.checksums, encrypts)
    return run_watched(spark, partial(plan.run, task, barrier=True), watch)


def _is_running(spark: SparkSession, tag: str) -> bool:
    """Return whether a job with this tag has active tasks. If that is unknown, it is idle."""
    with optional_internals("watch a barrier stage"):
        tracker = spark.sparkContext.statusTracker()
        job_ids = spark.sparkContext._jsc.sc().statusTracker().getJobIdsForTag(tag)
        jobs = filter(None, map(tracker.getJobInfo, job_ids))
        stages = (tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds)
        return any(stage.numActiveTasks for stage in stages if stage)
    return False


def _run_rank(
    program: Program, checksums: dict[int, int], encrypts: bool, batches: Batches
) -> Batches:
    """Connect to the other ranks, and run `program` if every rank has all its pieces."""
    context = BarrierTaskContext.get()
    rank = context.partitionId()
    host = context.getTaskInfos()[rank].address.rsplit(":", 1)[0]

    def compute() -> Any:
        with closing(ZmqCommunicator(rank, host, encrypts)) as peers, ThreadPoolExecutor(1) as pool:
            # Connecting takes a second, so the pieces are read meanwhile.
            connecting = pool.submit(peers.connect, context.allGather)
            pieces = None
            with suppress(shuffle.IncompleteShuffle):
                pieces = shuffle.read_pieces(checksums, batches)
            connecting.result()
            if peers.any(pieces is None) or pieces is None:
                raise shuffle.IncompleteShuffle
            result = program(peers, pieces)
            return None if rank else result

    return shuffle.emit_result(compute)
