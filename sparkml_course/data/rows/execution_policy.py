"""This module holds every decision about where a fit runs.

Each `choose_` function takes plain figures and returns a `Choice` with its reason. The caller acts
on the choice, and passes it to `log_choice`.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from sparkml_course.data.rows.base import Loop, Monitor

_log = logging.getLogger(__name__)
_logged: WeakKeyDictionary[Monitor, dict[str, str]] = WeakKeyDictionary()

_PYTHON_BYTES = 300 << 20  # what a Python worker takes before it holds any rows
# Stock YARN and Kubernetes leave Python next to nothing, yet small loops must not become jobs.
_MIN_ROW_BYTES = 256 << 20
# A rank has a socket and three file descriptors for each other rank. ZeroMQ allows 1,023 sockets,
# and Linux by default 4,096 descriptors.
MAX_RANKS = 1000

_SECONDS_PER_JOB = 0.15
_SECONDS_TO_START_BARRIER = 2.0
_SECONDS_TO_CONNECT = 0.01  # for each other rank
_SECONDS_TO_EXCHANGE = 2e-4  # for each other rank, in each of the loop's rounds


@dataclass(frozen=True)
class Cluster:
    """A cluster is described by what it can give to a fit."""

    slots: int  # about how many tasks run at once
    worker_bytes: int  # the memory of each Python worker
    barrier_slots: int = 0
    no_barrier_reason: str = ""  # why `barrier_slots` is 0

    @property
    def row_bytes(self) -> int:
        """This is the memory for one task's rows. As much again is left for copies and results."""
        return max(_MIN_ROW_BYTES, (self.worker_bytes - _PYTHON_BYTES) // 2)


@dataclass(frozen=True)
class Choice:
    """A choice says where some work runs, and why."""

    execution: str  # "local", "jobs" or "barrier", or "shards" while it may be either of those two
    reason: str  # a clause that can follow "because"
    tasks: int = 0  # how many tasks keep the rows in memory

    @property
    def place(self) -> str:
        """This phrase says where the work runs."""
        if self.execution == "local":
            return "on the driver"
        if self.execution == "shards":
            return "where the rows are"
        if self.execution == "barrier":
            return f"in a barrier stage of {self.tasks} task{'s' * (self.tasks > 1)}"
        return "in one ordinary task" if self.tasks else "as one Spark job for each pass"


def log_choice(monitor: Monitor, subject: str, choice: Choice) -> None:
    """Log where `subject` runs and why, unless the fit with this monitor last logged that place."""
    places = _logged.setdefault(monitor, {})
    if places.get(subject) != choice.place:
        places[subject] = choice.place
        _log.info("%s runs %s, because %s", subject, choice.place, choice.reason)


def choose_for_fit(requested: str, rows: int, sampled_rows: int) -> Choice:
    """Choose whether a fit stays on the driver, once its first pass has brought back a sample."""
    if requested in ("jobs", "barrier"):
        return Choice("jobs", _is_set(requested))
    if sampled_rows < rows:
        return Choice("jobs", f"its first pass returned only {sampled_rows:,} of {rows:,} rows")
    if requested == "local":
        return Choice("local", _is_set(requested))
    return Choice("local", f"its first pass returned all {rows:,} rows")


def choose_for_trees(requested: str, may_sample: bool, nbytes: int, max_bytes: int) -> Choice:
    """Choose whether boosting brings the rows that it grows trees on to the driver.

    They are a sample or all the rows. If they stay in their shards, `choose_for_loop` is next.
    """
    if requested == "barrier":
        return Choice("shards", _is_set(requested))
    if requested == "jobs" and not may_sample:
        return Choice("shards", f"{_is_set(requested)}, and rowSampling='none'")
    need = f"its rows need {nbytes / 2**20:,.1f} MB, and maxSampleMemoryInMB is {max_bytes >> 20:,}"
    return Choice("local" if nbytes <= max_bytes else "shards", need)


def choose_for_loop(requested: str, loop: Loop[Any], cluster: Cluster) -> Choice:
    """Choose between a barrier stage, one ordinary task, and a job for each pass."""
    needed = max(1, math.ceil(loop.nbytes / cluster.row_bytes))
    slots = min(cluster.barrier_slots, MAX_RANKS)
    memory = f"{loop.nbytes >> 20:,} MB of rows, at up to {cluster.row_bytes >> 20:,} MB a task,"

    if needed == loop.max_ranks == 1:
        execution = "barrier" if requested == "barrier" and slots else "jobs"
        return Choice(execution, "it has too few rows to divide", 1)
    if requested == "jobs":
        return Choice("jobs", _is_set(requested))

    if needed <= slots:
        most = max(needed, min(slots, loop.max_ranks))
        # A user who asks for a barrier stage wants the work divided, however little there is.
        fewest = max(needed, min(2, most)) if requested == "barrier" else needed
        tasks = min(range(fewest, most + 1), key=lambda count: _seconds_in_tasks(loop, count))
        if tasks == needed > 1:
            return Choice("barrier", f"{memory} need that many", tasks)
        if tasks == fewest and requested == "barrier":
            return Choice("barrier", _is_set(requested), tasks)
        reason = f"that is quickest for about {loop.seconds:,.0f} s of work on {slots} slots"
        return Choice("barrier" if tasks > 1 else "jobs", reason, tasks)

    obstacle = f"a barrier stage can have only {slots}" if slots else cluster.no_barrier_reason
    if needed > 1:
        return Choice("jobs", f"{memory} need {needed} tasks, and {obstacle}")
    if loop.seconds < loop.rounds * _SECONDS_PER_JOB + loop.seconds / cluster.slots:
        return Choice("jobs", f"{obstacle}, and one task is quicker than {loop.rounds:,} jobs", 1)
    return Choice("jobs", f"{obstacle}, and {loop.rounds:,} jobs are quicker than one task")


def _seconds_in_tasks(loop: Loop[Any], tasks: int) -> float:
    """Estimate a loop's time. More tasks share the work, but each sends to every other."""
    if tasks == 1:
        return loop.seconds
    per_peer = _SECONDS_TO_CONNECT + loop.rounds * _SECONDS_TO_EXCHANGE
    return _SECONDS_TO_START_BARRIER + loop.seconds / tasks + (tasks - 1) * per_peer


def _is_set(requested: str) -> str:
    return f"execution='{requested}' is set"
