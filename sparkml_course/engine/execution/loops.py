"""This module runs a learner of hundreds of passes inside tasks, where a job each would be slow.

The rows are shuffled to the tasks of a barrier stage, or to one ordinary task. These take the steps
in memory, while rank 0 sends checkpoints to the driver.

A segment is the steps that one stage takes, which are normally all of them. If the stage fails, the
next segment starts from the last checkpoint. If checkpoints cannot reach the driver, the stage ends
early to return its state, and the next segment is twice as long.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from pyspark import TaskContext
from pyspark.sql import SparkSession

from sparkml_course.data.rows.base import (
    LocalRows,
    Loop,
    LoopState,
    Monitor,
    Rows,
    ShardView,
    run_on_view,
)
from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.data.rows.execution_policy import Cluster, choose_for_loop, log_choice
from sparkml_course.data.rows.shards import drain, partition_blocks
from sparkml_course.engine.execution import barrier, checkpoints, recovery, shuffle
from sparkml_course.engine.runtime.background import run_watched
from sparkml_course.engine.runtime.deployment import driver_hosts, is_connect
from sparkml_course.engine.runtime.worker_memory import worker_bytes
from sparkml_course.errors import InputError

_log = logging.getLogger(__name__)

FIRST_SEGMENT_SECONDS = 90.0  # if no checkpoint reaches the driver


def run_in_tasks[S: LoopState](
    spark: SparkSession,
    rows: Rows[Any],
    shuffle_to_stage: Callable[..., list[Any]],
    mode: str,
    loop: Loop[S],
    state: S,
    view: ShardView,
) -> tuple[S, str]:
    """Take the loop as far as it goes inside tasks. Return its state and the execution to report.

    `shuffle_to_stage` is like `rows.shuffle`, but also takes the function that runs the stage.
    `mode` is the execution that the user asked for. The caller takes any steps that remain.
    """
    failures, execution, seconds = 0, "jobs", FIRST_SEGMENT_SECONDS
    while not state.is_done:
        choice = choose_for_loop(mode, loop, _describe_cluster(spark, rows.slots, failures))
        log_choice(rows.monitor, "The training loop", choice)
        execution = choice.execution
        if not choice.tasks:
            break
        partitioner = partial(run_on_view, view, partial(partition_blocks, choice.tasks))
        run_stage = barrier.run_stage if execution == "barrier" else _run_ordinary_stage
        with _track(spark, rows.monitor, state) as tracker:
            segment = partial(run_segment, loop, state, seconds, driver=tracker.endpoint)
            watched = partial(run_stage, poll=tracker.poll)
            try:
                results = shuffle_to_stage(partitioner, segment, choice.tasks, 0, watched)
            except Exception as error:
                if execution != "barrier" or not recovery.is_barrier_failure(error):
                    raise
                tracker.poll()
                step = tracker.state.progress[0]
                in_a_row = 0 if step > state.progress[0] else failures
                failures = recovery.count_barrier_failures(error, in_a_row, step)
            else:
                tracker.record(*results[0])
                failures = 0 if execution == "barrier" else failures
                if not tracker.state.is_done:
                    seconds *= 2
                    _log.info("A stage could send no checkpoints, so it ended to return its state")
        state = tracker.state
    return state, execution


def check_barrier(spark: SparkSession) -> None:
    """Raise an `InputError` if this session can never run a barrier stage."""
    if reason := barrier.unsupported_reason(spark):
        raise InputError(f"execution='barrier' cannot run: {reason}. Use execution='auto'.")


def _describe_cluster(spark: SparkSession, slots: int, failures: int) -> Cluster:
    memory = worker_bytes(spark, slots)
    if failures >= recovery.MAX_BARRIER_FAILURES:
        return Cluster(slots, memory, 0, "the barrier stage failed or found no free slots")
    if barrier_slots := barrier.usable_slots(spark):
        return Cluster(slots, memory, barrier_slots)
    return Cluster(slots, memory, 0, barrier.unsupported_reason(spark) or "no task slot is known")


class _Tracker[S: LoopState]:
    """A tracker keeps the furthest state of a segment that has reached the driver."""

    def __init__(self, monitor: Monitor, state: S, receiver: checkpoints.Receiver | None) -> None:
        self.state, self.endpoint = state, receiver.endpoint if receiver else None
        self._monitor, self._receiver, self._passes = monitor, receiver, 0

    def poll(self) -> None:
        """Record a checkpoint, if one has arrived."""
        if self._receiver and (checkpoint := self._receiver.receive()):
            self.record(*checkpoint)

    def record(self, state: S, passes: int) -> None:
        """Keep and report a state, which took `passes` from the start of the segment."""
        # A task that Spark ran again may return less than its first attempt had sent.
        if state.progress[0] >= self.state.progress[0]:
            self._monitor.passes += passes - self._passes
            self.state, self._passes = state, passes
            self._monitor.on_step(*state.progress)


@contextmanager
def _track[S: LoopState](spark: SparkSession, monitor: Monitor, state: S) -> Iterator[_Tracker[S]]:
    if is_connect(spark):  # the executors do not know this process's address
        yield _Tracker(monitor, state, None)
    else:
        with closing(checkpoints.Receiver(*driver_hosts(spark))) as receiver:
            yield _Tracker(monitor, state, receiver)


def _run_ordinary_stage(
    plan: shuffle.Shuffle, program: barrier.Program, poll: Callable[[], None]
) -> list[Any]:
    """Do as `barrier.run_stage` does, in one ordinary task."""
    spark = plan.pieces.sparkSession
    run = partial(shuffle.run_stage, plan, partial(_run_alone, program))
    return run() if is_connect(spark) else run_watched(spark, run, lambda _: poll())


def _run_alone(program: barrier.Program, group: int, blocks: list[Any]) -> Any:
    return program(Communicator(), blocks)


def run_segment[S: LoopState](
    loop: Loop[S],
    state: S,
    seconds: float,
    communicator: Communicator,
    blocks: list[Any],
    driver: checkpoints.Endpoint | None = None,
) -> tuple[S, int]:
    """Take steps on one rank's blocks, and return the state and the number of passes.

    It stops before the loop is done if no checkpoint reaches the `driver` for `seconds`.
    """
    rows = LocalRows([list(loop.prepare(drain(blocks)))], communicator=communicator)
    is_first_rank, task = communicator.rank == 0, TaskContext.get()
    # Spark retries an ordinary task from the segment's start. Without checkpoints the retry ends
    # early, and the driver goes on from the furthest state that it has.
    sends = is_first_rank and not (task and task.attemptNumber())
    with closing(checkpoints.Sender(driver if sends else None)) as sender:
        while not (state := loop.step(rows, state)).is_done:
            sender.offer((state, rows.monitor.passes))
            if communicator.any(is_first_rank and sender.has_waited(seconds)):
                break
    return state, rows.monitor.passes
