"""Where a learner of hundreds of rounds runs, when a Spark job for each round would be slow.

The rows go to the tasks of a barrier stage, or to one ordinary task, which then take many steps in
memory. They hand the state back after a while, so a failure loses only that segment.
"""

import logging
import math
import re
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from pyspark.sql import SparkSession

from sparkml_course.data.rows.base import LocalRows, Loop, LoopState, ShardView
from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.data.rows.shards import Shard, drained, partition_blocks
from sparkml_course.engine.execution import barrier
from sparkml_course.engine.runtime.cluster_errors import CANCELLED
from sparkml_course.errors import InputError

if TYPE_CHECKING:
    from sparkml_course.engine.execution.jobs import JobRows

_log = logging.getLogger(__name__)

SEGMENT_SECONDS = 90.0
MEMBER_BYTES = 512 << 20
MAX_MEMBERS = 64  # every member speaks to every other
_SECONDS_PER_MEMBER = 2.0  # less work than this does not repay a member's share of the talk
_SECONDS_PER_JOB = 0.15
_ATTEMPTS = 3


def run_in_tasks[S: LoopState](
    spark: SparkSession, rows: JobRows, asked: str, loop: Loop[S], state: S, see: ShardView
) -> tuple[S, str]:
    """Take the loop as far as it goes inside tasks; also name the execution that ends it."""
    failures, execution = 0, "jobs"
    while (asked != "jobs" or loop.max_members == 1) and not state.is_done:
        may_use_barrier = asked != "jobs" and failures < _ATTEMPTS and not barrier.obstacle(spark)
        slots = min(barrier.registered_slots(spark), MAX_MEMBERS) if may_use_barrier else 0
        members = _count_members(loop, slots, rows.slots, asked == "barrier")
        if not members:
            return state, "jobs"
        execution = "barrier" if members > 1 or (slots and asked == "barrier") else "jobs"
        deal = partial(_deal_blocks, see, members)
        segment = partial(run_segment, loop, state, SEGMENT_SECONDS)
        try:
            if execution == "barrier":
                results = rows.shuffle(deal, segment, members, 0, barrier.run_stage)
            else:
                results = rows.shuffle(deal, partial(_alone, segment), 1, 0)
        except barrier.Stalled as reason:
            _log.warning("Going on without a barrier stage: %s", reason)
            failures = _ATTEMPTS
        except Exception as error:
            if execution != "barrier" or not _is_failed_stage(error):
                raise
            _log.warning("A barrier stage failed; going on from step %d", state.progress[0])
            failures += 1
        else:
            (state, passes), failures = results[0], 0 if execution == "barrier" else failures
            rows.monitor.passes += passes
            rows.monitor.on_step(*state.progress)
    return state, execution


def check_barrier(spark: SparkSession) -> None:
    if reason := barrier.obstacle(spark):
        raise InputError(f"execution='barrier' cannot run: {reason}. Use execution='auto'.")


def _count_members(loop: Loop[Any], barrier_slots: int, slots: int, insists: bool) -> int:
    """Zero where rounds of ordinary jobs are the only way, or the quicker."""
    needed = max(1, math.ceil(loop.nbytes / MEMBER_BYTES))
    if needed == loop.max_members == 1:
        return 1
    if needed <= barrier_slots:
        useful = barrier_slots if insists else int(loop.seconds / _SECONDS_PER_MEMBER)
        return max(needed, min(useful, barrier_slots, loop.max_members))
    by_jobs = loop.rounds * _SECONDS_PER_JOB + loop.seconds / slots
    return int(needed == 1 and loop.seconds < by_jobs)


def _is_failed_stage(error: Exception) -> bool:
    """As opposed to one that the user cancelled. Spark has no type of error for it."""
    return "barrier" in str(error).lower() and not re.search(CANCELLED, str(error))


def _deal_blocks(
    see: ShardView, members: int, shard: Shard[Any]
) -> Iterator[tuple[list[int], Any]]:
    return partition_blocks(members, see(shard))


def _alone(segment: barrier.Program, group: int, blocks: list[Any]) -> Any:
    return segment(Communicator(), blocks)


def run_segment[S: LoopState](
    loop: Loop[S], state: S, seconds: float, communicator: Communicator, blocks: list[Any]
) -> tuple[S, int]:
    rows, started = (
        LocalRows([list(loop.arrange(drained(blocks)))], communicator=communicator),
        time.monotonic(),
    )
    state = loop.step(rows, state)
    # The first step catches up on all the earlier ones, which must stay a small share of the time.
    deadline = started + seconds * max(1, (time.monotonic() - started) / 10)
    while not state.is_done and not communicator.any(time.monotonic() > deadline):
        state = loop.step(rows, state)
    return state, rows.monitor.passes
