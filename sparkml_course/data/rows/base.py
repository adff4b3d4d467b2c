"""The seam between algorithms and the place where the rows are.

An algorithm sends a task to the rows. The task sees one shard, as an iterable of blocks that can
be read once, and returns something that merges with `+`. Tasks may be run again after a failure,
so they change nothing outside their result and the shard's scratch.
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

type ShardView = Callable[[Shard[Any]], Shard[Any]]
# Gives pieces, each with the numbers of the groups that get it.
type Partitioner[B] = Callable[[Shard[B]], Iterable[tuple[Sequence[int], Any]]]
type Work[R] = Callable[[int, list[Any]], R]


class Additive:
    """Makes a dataclass merge field by field; a field that is None on both sides stays so."""

    def __add__(self: Any, other: Any) -> Any:
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return type(self)(*(None if mine is None else mine + theirs for mine, theirs in pairs))


def merge[R](results: Iterable[R]) -> R:
    return reduce(operator.add, results)


class Monitor:
    """Counts a fit's passes and hears of its steps. The engine's subclass shows them."""

    def __init__(self) -> None:
        self.passes = 0

    def on_pass(self) -> None:
        self.passes += 1

    def on_step(self, step: int, max_steps: int, objective: float) -> None:
        pass


class LoopState(Protocol):
    @property
    def is_done(self) -> bool: ...

    @property
    def progress(self) -> tuple[int, int, float]:
        """The arguments of `Monitor.stepped`."""


@dataclass(frozen=True)
class Loop[S: LoopState]:
    """A learner of many rounds. `step` adds up what `reduce` gives across `rows.communicator`."""

    step: Callable[[Rows[Any], S], S]
    arrange: Callable[[Iterable[Any]], Iterable[Any]]  # a shard's blocks, once, before the steps
    # Estimates, from which the engine chooses where to run it.
    nbytes: int  # to hold all the rows and their scratch
    seconds: float  # on one core
    rounds: int
    max_members: int = 1 << 30  # past which the learner would do worse


def itself[R](value: R) -> R:
    return value


@dataclass(frozen=True)
class ResultList:
    """Results that merge place by place."""

    values: list[Any]

    def __add__(self, other: ResultList) -> ResultList:
        return ResultList(list(map(operator.add, self.values, other.values, strict=True)))


def _run_each[B](tasks: Sequence[Callable[[Shard[B]], Any]], shard: Shard[B]) -> ResultList:
    if len(tasks) > 1 and isinstance(shard.blocks, Iterator):
        shard = Shard(list(shard), shard.scratch)
    return ResultList([task(shard) for task in tasks])


class Rows[B](ABC):
    communicator = Communicator()

    def __init__(self, execution: str, shard_count: int, monitor: Monitor) -> None:
        self._execution = execution
        self.shard_count = shard_count
        self.monitor = monitor

    @property
    def execution(self) -> str:
        return self._execution

    @property
    def slots(self) -> int:
        """About how many tasks run at once."""
        return 1

    @abstractmethod
    def reduce[R](self, task: Callable[[Shard[B]], R], result_bytes: int = 0) -> R:
        """Run `task` on every shard that has rows, and merge the results in shard order.

        `result_bytes` is about the size of one result; it decides where they are merged.
        """

    def reduce_each(
        self, tasks: Sequence[Callable[[Shard[B]], Any]], result_bytes: int
    ) -> list[Any]:
        """Several tasks in one pass."""
        return self.reduce(partial(_run_each, tasks), result_bytes).values

    def share[R](self, value: R) -> Callable[[], R]:
        """A function that gives a large `value` in a task, at less cost than holding it would."""
        return partial(itself, value)

    @abstractmethod
    def shuffle[R](
        self, deal: Partitioner[B], work: Work[R], groups: int, result_bytes: int
    ) -> list[R]:
        """Bring each group's pieces together, in any order, in a task that runs `work` on them.

        `result_bytes` bounds all the results together.
        """

    def iterate[S: LoopState](self, loop: Loop[S], state: S, see: ShardView = itself) -> S:
        """Step until done."""
        rows = ViewedRows(self, see).keep(loop.arrange)
        while not state.is_done:
            state = loop.step(rows, state)
            self.monitor.on_step(*state.progress)
        return state

    def derive[C](self, view: Callable[[B], C]) -> Rows[C]:
        """The same rows seen through `view`, which runs on each block as it is read."""
        return ViewedRows(self, partial(_mapped, view))

    def stream[C](self, transform: Callable[[Iterable[B]], Iterable[C]]) -> Rows[C]:
        """What `transform` makes of each shard, made again for every task."""
        return ViewedRows(self, partial(_streamed, transform))

    def keep[C](self, transform: Callable[[Iterable[B]], Iterable[C]]) -> Rows[C]:
        """What `transform` makes of each shard: made at first use, and kept in its scratch."""
        return ViewedRows(self, partial(_kept, uuid.uuid4().hex, transform))


class LocalRows[B](Rows[B]):
    """Shards held in this process; with a `communicator`, this member's share of the rows."""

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
        self, deal: Partitioner[B], work: Work[R], groups: int, result_bytes: int
    ) -> list[R]:
        self.monitor.on_pass()
        dealt = [pair for shard in self._shards for pair in deal(shard)]
        return [work(g, [piece for to, piece in dealt if g in to]) for g in range(groups)]

    def derive[C](self, view: Callable[[B], C]) -> LocalRows[C]:
        return LocalRows([list(map(view, shard)) for shard in self._shards], self.monitor)


class ViewedRows(Rows[Any]):
    def __init__(self, parent: Rows[Any], see: ShardView) -> None:
        super().__init__(parent.execution, parent.shard_count, parent.monitor)
        self._parent, self._see, self.communicator = parent, see, parent.communicator

    @property
    def execution(self) -> str:
        return self._parent.execution

    @property
    def slots(self) -> int:
        return self._parent.slots

    def reduce[R](self, task: Callable[[Shard[Any]], R], result_bytes: int = 0) -> R:
        return self._parent.reduce(partial(_after, self._see, task), result_bytes)

    def reduce_each(
        self, tasks: Sequence[Callable[[Shard[Any]], Any]], result_bytes: int
    ) -> list[Any]:
        seen = [partial(_after, self._see, task) for task in tasks]
        return self._parent.reduce_each(seen, result_bytes)

    def share[R](self, value: R) -> Callable[[], R]:
        return self._parent.share(value)

    def shuffle[R](
        self, deal: Partitioner[Any], work: Work[R], groups: int, result_bytes: int
    ) -> list[R]:
        return self._parent.shuffle(partial(_after, self._see, deal), work, groups, result_bytes)

    def iterate[S: LoopState](self, loop: Loop[S], state: S, see: ShardView = itself) -> S:
        return self._parent.iterate(loop, state, partial(_after, self._see, see))


def _after[R](see: ShardView, task: Callable[[Shard[Any]], R], shard: Shard[Any]) -> R:
    return task(see(shard))


def _mapped[B, C](view: Callable[[B], C], shard: Shard[B]) -> Shard[C]:
    return Shard(map(view, shard), shard.scratch)


def _streamed[B, C](transform: Callable[[Iterable[B]], Iterable[C]], shard: Shard[B]) -> Shard[C]:
    return Shard(transform(shard), shard.scratch)


def _kept[B, C](
    name: str, transform: Callable[[Iterable[B]], Iterable[C]], shard: Shard[B]
) -> Shard[C]:
    return Shard(shard.scratch.keep(name, partial(transform, shard)), shard.scratch)
