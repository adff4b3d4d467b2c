"""This module defines `Rows`, which separates an algorithm from the place where its rows are.

The rows are divided into shards, each of which one task reads. A shard is a sequence of blocks, and
a block holds some thousands of rows as arrays.

An algorithm runs on the driver and never sees all the rows. It writes a task, which is a function
of one shard whose results merge with `+`, and asks for a pass:

    def total_weight(shard):
        return sum(block.w.sum() for block in shard)

    weight = rows.reduce(total_weight)

The same code runs in this process (`LocalRows`) and on a cluster, where a pass is a Spark job. A
task must therefore follow three rules:

- It can be pickled. A module-level function with `functools.partial` is the usual form.
- It iterates over its shard at most once, because the blocks may be arriving as a stream.
- It changes nothing but its result and the shard's scratch, because it may be run again after a
  failure.
"""

import operator
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial, reduce
from typing import Any, Protocol

from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.data.rows.shards import MemoryScratch, Shard

# A task computes one shard's result, which merges with other shards' by `+`.
type Task[B] = Callable[[Shard[B]], Any]
# A shard transform turns one shard's blocks into other blocks.
type ShardTransform[B, C] = Callable[[Iterable[B]], Iterable[C]]
# A shard view returns a shard whose blocks or scratch are derived from those of another.
type ShardView = Callable[[Shard[Any]], Shard[Any]]
# A partitioner splits a shard into pieces, and yields (indices of the receiving groups, piece).
type Partitioner[B] = Callable[[Shard[B]], Iterable[tuple[Sequence[int], Any]]]
# A group task takes a group's index and all the pieces that were sent to that group.
type GroupTask[R] = Callable[[int, list[Any]], R]


class Additive:
    """This mixin lets a dataclass merge with `+`, field by field, as a task's result must.

    A field that is None on both sides stays None.
    """

    def __add__(self: Any, other: Any) -> Any:
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return type(self)(*(None if left is None else left + right for left, right in pairs))


def merge[R](results: Iterable[R]) -> R:
    """Return the sum of one or more results, added in order."""
    return reduce(operator.add, results)


class Monitor:
    """A monitor counts a fit's passes and is told of its steps.

    This class displays nothing. The engine's subclass shows the progress to the user.
    """

    def __init__(self) -> None:
        self.passes = 0

    def on_pass(self) -> None:
        """Record that a pass over the rows was made."""
        self.passes += 1

    def on_step(self, step: int, max_steps: int, objective: float) -> None:
        """Report that the algorithm has finished `step`, and reached this objective."""


class LoopState(Protocol):
    """A loop state holds all that a `Loop` has learnt so far, such as its trees or its weights.

    It is pickled between the driver and the tasks. After a failure the loop resumes from the last
    state that reached the driver, so nothing else may be needed to continue.
    """

    @property
    def is_done(self) -> bool:
        """Whether the loop has finished. Every rank must give the same answer."""

    @property
    def progress(self) -> tuple[int, int, float]:
        """The step, the maximum number of steps and the objective, for `Monitor.on_step`."""


@dataclass(frozen=True)
class Loop[S: LoopState]:
    """A loop describes an algorithm of many rounds, such as boosting, for `Rows.iterate`.

    A Spark job for each round would be slow, so the engine may run the steps inside tasks that hold
    the rows in memory. `step` must be correct in each of three places:

    - On the driver, where `rows.reduce` covers all the rows.
    - In a single task that holds all the rows.
    - In every rank of a barrier stage at once, where `rows.reduce` covers only that rank's rows.

    One form serves all three: `rows.communicator.allreduce(rows.reduce(task))`. With a single rank,
    `allreduce` changes nothing.
    """

    step: Callable[[Rows[Any], S], S]  # takes one round, and returns the next state
    # Transforms a shard's blocks into the form that `step` reads. It runs once, before the steps.
    prepare: ShardTransform[Any, Any]
    # The engine chooses where to run the loop from these estimates.
    nbytes: int  # the memory for all the rows and their scratch
    seconds: float  # the time for the whole loop on one core
    rounds: int  # the number of Spark jobs that the loop would take from the driver
    max_ranks: int = 1 << 30  # with more ranks than this, the algorithm would do worse


def identity[R](value: R) -> R:
    """Return `value` unchanged. Unlike a lambda, this function can be pickled by name."""
    return value


@dataclass(frozen=True)
class ResultList:
    """A result list holds several results, and merges with another element by element."""

    values: list[Any]

    def __add__(self, other: ResultList) -> ResultList:
        return ResultList(list(map(operator.add, self.values, other.values, strict=True)))


def _run_each[B](tasks: Sequence[Task[B]], shard: Shard[B]) -> ResultList:
    """Run every task on the shard. Blocks that can be read only once are first put in a list."""
    if len(tasks) > 1 and isinstance(shard.blocks, Iterator):
        shard = Shard(list(shard), shard.scratch)
    return ResultList([task(shard) for task in tasks])


class Rows[B](ABC):
    """This interface gives an algorithm passes over rows that come in blocks of type `B`.

    `reduce`, `reduce_each`, `shuffle` and `iterate` read the rows. `map_blocks`, `map_shards` and
    `cache` return a view of them, which costs no pass of its own on a cluster.
    """

    communicator = Communicator()  # has several ranks only within a `Loop` in a barrier stage

    def __init__(self, execution: str, shard_count: int, monitor: Monitor) -> None:
        self._execution = execution
        self.shard_count = shard_count
        self.monitor = monitor

    @property
    def execution(self) -> str:
        """How the rows are processed: "local", "jobs", or "barrier" once a loop has run so."""
        return self._execution

    @property
    def requested_execution(self) -> str:
        """The execution that the user asked for, which may be "auto"."""
        return "auto"

    @property
    def slots(self) -> int:
        """The approximate number of tasks that run at once."""
        return 1

    @abstractmethod
    def reduce[R](self, task: Callable[[Shard[B]], R], result_bytes: int = 0) -> R:
        """Run `task` on every shard that has rows, and merge the results in shard order.

        This takes one pass. `result_bytes` estimates the size of one shard's result, from which the
        engine decides whether to merge on the driver or on the executors.
        """

    def reduce_each(self, tasks: Sequence[Task[B]], result_bytes: int) -> list[Any]:
        """Run several tasks in one pass, and return the merged result of each.

        `result_bytes` estimates the size of all the tasks' results for one shard.
        """
        return self.reduce(partial(_run_each, tasks), result_bytes).values

    def share[R](self, value: R) -> Callable[[], R]:
        """Return a function that gives `value` inside a task, as a Spark broadcast does.

        For a large value, a task that holds this function is cheaper to send than one that holds
        the value.
        """
        return partial(identity, value)

    @abstractmethod
    def shuffle[R](
        self, partitioner: Partitioner[B], work: GroupTask[R], groups: int, result_bytes: int
    ) -> list[R]:
        """Redistribute the rows among `groups` tasks, and return what `work` gives for each.

        `partitioner` splits each shard into pieces, and says which groups receive each piece.
        `work` then gets a group's index and its pieces, in any order. `result_bytes` bounds the
        size of all the results together.
        """

    def iterate[S: LoopState](self, loop: Loop[S], state: S, view: ShardView = identity) -> S:
        """Run the steps of `loop` from `state` until it is done, and return the final state.

        This implementation takes every step in the calling process; the engine's may move them into
        tasks. Algorithms leave `view` unset: `RowsView` uses it to pass its view down.
        """
        rows = RowsView(self, view).cache(loop.prepare)
        while not state.is_done:
            state = loop.step(rows, state)
            self.monitor.on_step(*state.progress)
        return state

    def map_blocks[C](self, transform: Callable[[B], C]) -> Rows[C]:
        """Return the same rows with `transform` applied to each block.

        On a cluster it runs whenever a block is read. `LocalRows` applies it once, immediately.
        """
        return self.map_shards(partial(map, transform))

    def map_shards[C](self, transform: ShardTransform[B, C]) -> Rows[C]:
        """Return the rows with `transform` applied to each shard's blocks, anew for every task."""
        return RowsView(self, partial(_transformed, transform))

    def cache[C](self, transform: ShardTransform[B, C]) -> Rows[C]:
        """Return the rows with `transform` applied to each shard's blocks, and the result cached.

        A shard is transformed when a task first reads it, and again if its scratch is lost.
        """
        return RowsView(self, partial(_cached, uuid.uuid4().hex, transform))


class LocalRows[B](Rows[B]):
    """Local rows are shards that this process holds in memory.

    They are all the rows of a small fit or, with a `communicator`, one rank's part of them.
    """

    def __init__(
        self,
        shards: Sequence[Sequence[B]],
        monitor: Monitor | None = None,
        communicator: Communicator | None = None,
    ) -> None:
        self._shards = [Shard(blocks, MemoryScratch()) for blocks in shards if blocks]
        super().__init__("local", len(self._shards), monitor or Monitor())
        self.communicator = communicator or Communicator()

    def reduce[R](self, task: Callable[[Shard[B]], R], result_bytes: int = 0) -> R:
        self.monitor.on_pass()
        return merge(map(task, self._shards))

    def shuffle[R](
        self, partitioner: Partitioner[B], work: GroupTask[R], groups: int, result_bytes: int
    ) -> list[R]:
        self.monitor.on_pass()
        pieces = [pair for shard in self._shards for pair in partitioner(shard)]
        return [work(g, [piece for to, piece in pieces if g in to]) for g in range(groups)]

    def map_blocks[C](self, transform: Callable[[B], C]) -> LocalRows[C]:
        shards = [list(map(transform, shard)) for shard in self._shards]
        return LocalRows(shards, self.monitor, self.communicator)


class RowsView(Rows[Any]):
    """A view of other rows applies a function to each shard before a task receives it."""

    def __init__(self, parent: Rows[Any], view: ShardView) -> None:
        super().__init__(parent.execution, parent.shard_count, parent.monitor)
        self._parent, self.view, self.communicator = parent, view, parent.communicator

    @property
    def execution(self) -> str:
        return self._parent.execution

    @property
    def requested_execution(self) -> str:
        return self._parent.requested_execution

    @property
    def slots(self) -> int:
        return self._parent.slots

    def reduce[R](self, task: Callable[[Shard[Any]], R], result_bytes: int = 0) -> R:
        return self._parent.reduce(partial(run_on_view, self.view, task), result_bytes)

    def reduce_each(self, tasks: Sequence[Task[Any]], result_bytes: int) -> list[Any]:
        on_view = [partial(run_on_view, self.view, task) for task in tasks]
        return self._parent.reduce_each(on_view, result_bytes)

    def share[R](self, value: R) -> Callable[[], R]:
        return self._parent.share(value)

    def shuffle[R](
        self, partitioner: Partitioner[Any], work: GroupTask[R], groups: int, result_bytes: int
    ) -> list[R]:
        on_view = partial(run_on_view, self.view, partitioner)
        return self._parent.shuffle(on_view, work, groups, result_bytes)

    def iterate[S: LoopState](self, loop: Loop[S], state: S, view: ShardView = identity) -> S:
        return self._parent.iterate(loop, state, partial(run_on_view, self.view, view))


def run_on_view[R](view: ShardView, task: Callable[[Shard[Any]], R], shard: Shard[Any]) -> R:
    """Run `task` on the view of a shard."""
    return task(view(shard))


def _transformed[B, C](transform: ShardTransform[B, C], shard: Shard[B]) -> Shard[C]:
    return Shard(transform(shard), shard.scratch)


def _cached[B, C](name: str, transform: ShardTransform[B, C], shard: Shard[B]) -> Shard[C]:
    return Shard(shard.scratch.cache(name, partial(transform, shard)), shard.scratch)
