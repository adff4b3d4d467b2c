"""Run several learners over the same rows, so that each pass serves them all.

A learner runs unchanged, in a lane: a thread that stops whenever it asks for a pass. Only one
thread runs at a time, in a fixed order, so results repeat; and the caller's thread makes every
request of the rows, so Spark sees its job group and Ctrl-C ends everything.
"""

import copy
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sparkml_course.data.rows.base import (
    LocalRows,
    Loop,
    LoopState,
    Partitioner,
    Rows,
    ShardView,
    ViewedRows,
    Work,
    itself,
)
from sparkml_course.data.rows.shards import Scratch, Shard

_PASS_BYTES = 64 << 20  # of one shard's results

type Task = Callable[[Shard[Any]], Any]


def run_concurrently[B, R](
    rows: Rows[B], works: Sequence[Callable[[Rows[B]], R]], lanes: int
) -> list[R]:
    """What each work returns. At most `lanes` are under way at once."""
    if rows.execution == "local":
        blocks: list[B] = rows.reduce(list)
        return [work(LocalRows([blocks], rows.monitor)) for work in works]
    if min(lanes, len(works)) == 1:
        return [work(ViewedRows(rows, _Corner.of(0).see)) for work in works]
    waiting, results = deque(enumerate(works)), {}
    running: dict[int, tuple[int, _Lane]] = {}
    try:
        while waiting or running:
            for slot in range(lanes):
                if slot not in running and waiting:
                    number, work = waiting.popleft()
                    running[slot] = number, _Lane(rows, _Corner.of(slot), work)
                    running[slot][1].resume(None)
            _serve(rows, [lane for _, lane in running.values() if lane.request])
            for slot, (number, lane) in list(running.items()):
                if lane.request is None:
                    results[number] = running.pop(slot)[1].result
    finally:
        for _, lane in running.values():
            lane.abandon()
    return [results[number] for number in range(len(works))]


@dataclass(frozen=True)
class _Corner:
    """A lane's part of a shard's scratch. The next lane in the same slot clears it."""

    slot: str
    name: str

    @classmethod
    def of(cls, slot: int) -> _Corner:
        return cls(f"lane{slot}", f"lane{slot}.{uuid.uuid4().hex[:8]}")

    def see[B](self, shard: Shard[B]) -> Shard[B]:
        return Shard(shard.blocks, _CornerScratch(shard.scratch, self))

    def run(self, task: Task, shard: Shard[Any]) -> Any:
        return task(self.see(shard))


class _CornerScratch(Scratch):
    def __init__(self, whole: Scratch, corner: _Corner) -> None:
        self._whole, self._corner, self.is_in_memory = whole, corner, whole.is_in_memory

    def find(self, name: str) -> Iterable[Any] | None:
        return self._whole.find(f"{self._corner.name}.{name}")

    def keep[B](self, name: str, make: Callable[[], Iterable[B]]) -> Iterable[B]:
        if (found := self.find(name)) is not None:
            return found
        self._whole.drop(self._corner.slot, sparing=self._corner.name)
        return self._whole.keep(f"{self._corner.name}.{name}", make)

    def drop(self, name: str, sparing: str | None = None) -> None:
        own = self._corner.name
        self._whole.drop(f"{own}.{name}", sparing and f"{own}.{sparing}")


@dataclass(frozen=True)
class _Pass:
    tasks: Sequence[Task]
    result_bytes: int


class _Abandoned(BaseException):
    pass


class _Lane(Rows[Any]):
    def __init__(self, rows: Rows[Any], corner: _Corner, work: Callable[[Rows[Any]], Any]) -> None:
        super().__init__(rows.execution, rows.shard_count, rows.monitor)
        self.nonsmooth, self._own = corner, ViewedRows(rows, corner.see)
        self.request: _Pass | Callable[[], Any] | None = None  # None once it has ended
        self.result: Any = None
        self._reply: Any = None
        self._error: BaseException | None = None
        self._is_abandoned = False
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=[work], daemon=True).start()

    def _run(self, work: Callable[[Rows[Any]], Any]) -> None:
        try:
            self._wait()
            self.result = work(self)
        except BaseException as error:
            self._error = error
        self.request = None
        self._stopped.release()

    def _wait(self) -> Any:
        if not self._is_abandoned:
            self._go.acquire()
        if self._is_abandoned:
            raise _Abandoned
        reply, self._reply = self._reply, None
        return reply

    def _ask(self, request: _Pass | Callable[[], Any]) -> Any:
        self.request = request
        self._stopped.release()
        return self._wait()

    def resume(self, reply: Any) -> None:
        """Let it run to its next request or its end."""
        self._reply = reply
        self._go.release()
        self._stopped.acquire()
        if self._error:
            raise self._error

    def abandon(self) -> None:
        self._is_abandoned = True
        self._go.release()

    @property
    def execution(self) -> str:
        return self._own.execution

    @property
    def slots(self) -> int:
        return self._own.slots

    def reduce[R](self, task: Callable[[Shard[Any]], R], result_bytes: int = 0) -> R:
        return self.reduce_each([task], result_bytes)[0]

    def reduce_each(self, tasks: Sequence[Task], result_bytes: int) -> list[Any]:
        return self._ask(_Pass(tasks, result_bytes))

    def share[R](self, value: R) -> Callable[[], R]:
        return self._own.share(value)

    def shuffle[R](
        self, deal: Partitioner[Any], work: Work[R], groups: int, result_bytes: int
    ) -> list[R]:
        return self._ask(partial(self._own.shuffle, deal, work, groups, result_bytes))

    def iterate[S: LoopState](self, loop: Loop[S], state: S, see: ShardView = itself) -> S:
        return self._ask(partial(self._own.iterate, loop, state, see))


def _serve(rows: Rows[Any], lanes: list[_Lane]) -> None:
    """What cannot be shared goes first, so that those lanes may still join the pass."""
    for lane in lanes:
        while callable(lane.request):
            lane.resume(lane.request())
    asking = [(lane, lane.request) for lane in lanes if isinstance(lane.request, _Pass)]
    places: dict[object, int] = {}
    distinct: list[tuple[Task, int]] = []
    wanted = []
    for lane, request in asking:
        keys = list(map(_identity, request.tasks))
        for key, task in zip(keys, request.tasks, strict=True):
            if places.setdefault(key, len(distinct)) == len(distinct):
                distinct.append(
                    (partial(lane.nonsmooth.run, task), request.result_bytes // len(keys))
                )
        wanted.append([places[key] for key in keys])
    results = [value for batch in _batches(distinct) for value in rows.reduce_each(*batch)]
    uses = [place for own in wanted for place in own]
    for (lane, _), own in zip(asking, wanted, strict=True):
        # A learner may change what it is given.
        lane.resume([copy.deepcopy(results[p]) if uses.count(p) > 1 else results[p] for p in own])


def _identity(task: Task) -> object:
    """Equal for tasks that would do the same, as the settings of one fold often ask."""
    try:
        return pickle.dumps(task)
    except pickle.PicklingError, AttributeError, TypeError:  # a lambda
        return object()


def _batches(tasks: list[tuple[Task, int]]) -> Iterator[tuple[list[Task], int]]:
    batch: list[Task] = []
    total = 0
    for task, size in tasks:
        if batch and total + size > _PASS_BYTES:
            yield batch, total
            batch, total = [], 0
        batch.append(task)
        total += size
    if batch:
        yield batch, total
