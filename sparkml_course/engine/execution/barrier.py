"""The `barrier` execution: one stage whose tasks all run a program and speak to each other."""

import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial
from typing import Any

from pyspark import BarrierTaskContext, inheritable_thread_target
from pyspark.sql import SparkSession

from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.engine.execution import shuffle
from sparkml_course.engine.execution.mesh import Mesh
from sparkml_course.engine.execution.tasks import Batches
from sparkml_course.engine.runtime.layout import is_connect, is_enabled, registered_slots

# Spark itself would wait ten minutes for missing slots, and for busy ones without end.
MAX_IDLE_SECONDS = 30.0
_POLL_SECONDS = 1.0
_ENCRYPTION_SETTINGS = (
    "spark.network.crypto.enabled",
    "spark.authenticate.enableSaslEncryption",
    "spark.ssl.rpc.enabled",
    "spark.io.encryption.enabled",
)

type Program = Callable[[Communicator, list[Any]], Any]


class Stalled(Exception):
    """The stage cannot get its slots."""


def obstacle(spark: SparkSession) -> str | None:
    """Why no barrier stage can run, if none can."""
    if is_connect(spark):
        return "Spark Connect does not tell how many task slots there are"
    if is_enabled(spark, "spark.dynamicAllocation.enabled"):
        return "Spark runs no barrier stage under dynamic allocation"
    return None


def run_stage(plan: shuffle.Shuffle, program: Program) -> list[Any]:
    """Runs the stage from another thread, since a wait for slots cannot be interrupted."""
    spark, tag = plan.pieces.sparkSession, f"sparkml-course-{uuid.uuid4().hex}"
    encrypts = any(is_enabled(spark, setting) for setting in _ENCRYPTION_SETTINGS)
    outcome: Future[list[Any]] = Future()

    def run() -> None:
        try:
            spark.sparkContext.addJobTag(tag)
            task = partial(_take_part, program, plan.expected, encrypts)
            outcome.set_result(plan.results(task, barrier=True))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=inheritable_thread_target(spark)(run), daemon=True).start()
    last_active = time.monotonic()
    try:
        while not wait([outcome], _POLL_SECONDS).done:
            if _is_running(spark, tag):
                last_active = time.monotonic()
            elif registered_slots(spark) < plan.groups:
                raise Stalled(f"there are no longer {plan.groups} task slots")
            elif time.monotonic() - last_active > MAX_IDLE_SECONDS:
                raise Stalled(f"{plan.groups} task slots were never free together")
        return outcome.result()
    finally:
        if not outcome.done():
            threading.Thread(target=_cancel, args=[spark, tag, outcome], daemon=True).start()


def _is_running(spark: SparkSession, tag: str) -> bool:
    context = spark.sparkContext
    tracker = context.statusTracker()
    jobs = map(tracker.getJobInfo, context._jsc.sc().statusTracker().getJobIdsForTag(tag))
    stages = (tracker.getStageInfo(stage) for job in jobs if job for stage in job.stageIds)
    return any(stage.numActiveTasks for stage in stages if stage)


def _cancel(spark: SparkSession, tag: str, outcome: Future[Any]) -> None:
    """Over and over: a job that waits for missing slots is not yet one that Spark can cancel."""
    with suppress(Exception):  # Spark may stop meanwhile
        while not outcome.done():
            spark.sparkContext.cancelJobsWithTag(tag)
            wait([outcome], _POLL_SECONDS)


def _take_part(
    program: Program, expected: dict[int, int], encrypts: bool, batches: Batches
) -> Batches:
    context = BarrierTaskContext.get()
    rank = context.partitionId()
    host = context.getTaskInfos()[rank].address.rsplit(":", 1)[0]

    def work() -> Any:
        with closing(Mesh(rank, host, encrypts)) as mesh, ThreadPoolExecutor(1) as pool:
            meeting = pool.submit(mesh.meet, context.allGather)  # takes a second: read meanwhile
            pieces = None
            with suppress(shuffle.Incomplete):
                pieces = shuffle.read_pieces(expected, batches)
            meeting.result()
            if mesh.any(pieces is None) or pieces is None:
                raise shuffle.Incomplete
            result = program(mesh, pieces)
            return None if rank else result

    return shuffle.answer(work)
