"""This module runs a learner of hundreds of passes inside tasks, where a job each would be slow.

The rows are shuffled to the workers: the tasks of a barrier stage, or one ordinary task. These take
steps in memory for one segment of about 90 seconds, and then hand the state back to the driver, so
a failure loses only that segment.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from sparkml_course.data.rows.base import LocalRows, Loop, LoopState, Rows, ShardView, run_on_view
from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.data.rows.shards import drain, partition_blocks
from sparkml_course.engine.execution import barrier, recovery
from sparkml_course.errors import InputError

SEGMENT_SECONDS = 90.0
WORKER_BYTES = 512 << 20
MAX_WORKERS = 64  # every worker sends to every other
_SECONDS_PER_WORKER = 2.0  # less work than this does not repay a worker's communication
_SECONDS_PER_JOB = 0.15


def run_in_tasks[S: LoopState](
    spark: SparkSession,
    rows: Rows[Any],
    shuffle_to_barrier: Callable[..., list[Any]],
    mode: str,
    loop: Loop[S],
    state: S,
    view: ShardView,
) -> tuple[S, str]:
    """Take the loop as far as it goes inside tasks. Return its state and the execution to report.

    `shuffle_to_barrier` is like `rows.shuffle`, but runs a `barrier.Program` in a barrier stage.
    `mode` is the execution that the user asked for. The caller takes any steps that remain.
    """
    failures, execution = 0, "jobs"
    while (mode != "jobs" or loop.max_ranks == 1) and not state.is_done:
        slots = 0
        if mode != "jobs" and failures < recovery.MAX_BARRIER_FAILURES:
            slots = min(barrier.usable_slots(spark), MAX_WORKERS)
        workers = _count_workers(loop, slots, rows.slots, mode == "barrier")
        if not workers:
            return state, "jobs"
        execution = "barrier" if workers > 1 or (slots and mode == "barrier") else "jobs"
        partitioner = partial(run_on_view, view, partial(partition_blocks, workers))
        segment = partial(run_segment, loop, state, SEGMENT_SECONDS)
        if execution == "jobs":
            results = rows.shuffle(partitioner, partial(_run_alone, segment), 1, 0)
        else:
            try:
                results, failures = shuffle_to_barrier(partitioner, segment, workers, 0), 0
            except Exception as error:
                failures = recovery.count_barrier_failures(error, failures, state.progress[0])
                continue
        state, passes = results[0]
        rows.monitor.passes += passes
        rows.monitor.on_step(*state.progress)
    return state, execution


def check_barrier(spark: SparkSession) -> None:
    """Raise an `InputError` if this session can never run a barrier stage."""
    if reason := barrier.unsupported_reason(spark):
        raise InputError(f"execution='barrier' cannot run: {reason}. Use execution='auto'.")


def _count_workers(loop: Loop[Any], barrier_slots: int, slots: int, uses_all_slots: bool) -> int:
    """Return how many tasks should hold the rows, or 0 if ordinary jobs are needed or faster."""
    needed = max(1, math.ceil(loop.nbytes / WORKER_BYTES))
    if needed == loop.max_ranks == 1:
        return 1
    if needed <= barrier_slots:
        useful = barrier_slots if uses_all_slots else int(loop.seconds / _SECONDS_PER_WORKER)
        return max(needed, min(useful, barrier_slots, loop.max_ranks))
    seconds_as_jobs = loop.rounds * _SECONDS_PER_JOB + loop.seconds / slots
    return int(needed == 1 and loop.seconds < seconds_as_jobs)


def _run_alone(segment: barrier.Program, group: int, blocks: list[Any]) -> Any:
    return segment(Communicator(), blocks)


def run_segment[S: LoopState](
    loop: Loop[S], state: S, seconds: float, communicator: Communicator, blocks: list[Any]
) -> tuple[S, int]:
    """Take steps on one worker's blocks for about `seconds`. Return the state and the passes."""
    rows = LocalRows([list(loop.prepare(drain(blocks)))], communicator=communicator)
    started = time.monotonic()
    state = loop.step(rows, state)
    # The first step catches up on all the earlier ones, which must stay a small share of the time.
    deadline = started + seconds * max(1, (time.monotonic() - started) / 10)
    while not state.is_done and not communicator.any(time.monotonic() > deadline):
        state = loop.step(rows, state)
    return state, rows.monitor.passes
