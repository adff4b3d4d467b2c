"""This module runs several fits on the same rows, so that each pass serves them all.

Each fit runs unchanged on the driver, in a thread that pauses whenever it asks for a pass. When
every fit has paused, their tasks are batched into one pass. Only one thread runs at a time, in a
fixed order, so results are repeatable. The caller's thread makes every request of the rows, so
Spark sees its job group and Ctrl-C ends everything.
"""

import copy
import pickle
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from sparkml_course.data.rows import base
from sparkml_course.data.rows.base import Loop, LoopState, Rows, RowsView, ShardView, Task
from sparkml_course.data.rows.shards import Shard, private_view

_MAX_PASS_BYTES = 64 << 20  # for the results of one shard in one pass


def run_concurrently[B, R](
    rows: Rows[B], fits: Sequence[Callable[[Rows[B]], R]], max_concurrent: int
) -> list[R]:
    """Run each fit on the rows, at most `max_concurrent` at a time, and return their results.

    Local rows gain nothing from shared passes, so there the fits run one after another.
    """
    if rows.execution == "local":
        blocks: list[B] = rows.reduce(list)
        return [fit(base.LocalRows([blocks], rows.monitor)) for fit in fits]
    if min(max_concurrent, len(fits)) == 1:
        return [fit(RowsView(rows, private_view("slot0"))) for fit in fits]
    waiting, results = deque(enumerate(fits)), {}
    running: dict[int, tuple[int, _FitThread]] = {}  # by slot, each with its index in `fits`
    try:
        while waiting or running:
            for slot in range(max_concurrent):
                if slot not in running and waiting:
                    index, fit = waiting.popleft()
                    running[slot] = index, _FitThread(rows, private_view(f"slot{slot}"), fit)
                    running[slot][1].resume(None)
            _serve(rows, [thread for _, thread in running.values() if thread.request])
            for slot, (index, thread) in list(running.items()):
                if thread.request is None:
                    results[index] = running.pop(slot)[1].result
    finally:
        for _, thread in running.values():
            thread.cancel()
    return [results[index] for index in range(len(fits))]


class _PassRequest(NamedTuple):
    """A pass request holds the arguments of a fit's call to `reduce_each`."""

    tasks: Sequence[Task[Any]]
    result_bytes: int


class _Cancelled(BaseException):
    """This exception unwinds a fit's thread once another fit has failed or been interrupted."""


class _FitThread(RowsView):
    """A fit thread runs one fit, and is also the `Rows` that the fit is given.

    Every call that would read the rows is stored in `request`, and pauses the thread until `resume`
    brings the reply.
    """

    def __init__(self, rows: Rows[Any], view: ShardView, fit: Callable[[Rows[Any]], Any]) -> None:
        super().__init__(rows, view)
        # A pass, or a call that cannot be shared with other fits; None once the fit has ended.
        self.request: _PassRequest | Callable[[], Any] | None = None
        self.result: Any = None
        self._reply: Any = None
        self._error: BaseException | None = None
        self._is_cancelled = False
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=[fit], daemon=True).start()

    def _run(self, fit: Callable[[Rows[Any]], Any]) -> None:
        try:
            self._wait()
            self.result = fit(self)
        except BaseException as error:
            self._error = error
        self.request = None
        self._paused.release()

    def _wait(self) -> Any:
        if not self._is_cancelled:
            self._resumed.acquire()
        if self._is_cancelled:
            raise _Cancelled
        reply, self._reply = self._reply, None
        return reply

    def _submit(self, request: _PassRequest | Callable[[], Any]) -> Any:
        self.request = request
        self._paused.release()
        return self._wait()

    def resume(self, reply: Any) -> None:
        """Give the fit its reply, and wait until it makes its next request or ends."""
        self._reply = reply
        self._resumed.release()
        self._paused.acquire()
        if self._error:
            raise self._error

    def cancel(self) -> None:
        """Make the paused fit raise `_Cancelled`, so that its thread ends."""
        self._is_cancelled = True
        self._resumed.release()

    def reduce[R](self, task: Callable[[Shard[Any]], R], result_bytes: int = 0) -> R:
        return self.reduce_each([task], result_bytes)[0]

    def reduce_each(self, tasks: Sequence[Task[Any]], result_bytes: int) -> list[Any]:
        return self._submit(_PassRequest(tasks, result_bytes))

    def shuffle[R](
        self,
        partitioner: base.Partitioner[Any],
        work: base.GroupTask[R],
        groups: int,
        result_bytes: int,
    ) -> list[R]:
        return self._submit(partial(super().shuffle, partitioner, work, groups, result_bytes))

    def iterate[S: LoopState](self, loop: Loop[S], state: S, view: ShardView = base.identity) -> S:
        return self._submit(partial(super().iterate, loop, state, view))


def _serve(rows: Rows[Any], threads: list[_FitThread]) -> None:
    """Answer every waiting fit, running each distinct task once and in as few passes as fit."""
    # Shuffles and loops cannot be shared. They go first, so that those fits may join the pass.
    for thread in threads:
        while callable(thread.request):
            thread.resume(thread.request())
    tasks: list[tuple[Task[Any], int]] = []  # each distinct task, with the size of its result
    index_of: dict[object, int] = {}
    wanted: dict[_FitThread, list[int]] = {}  # the indices in `tasks` that each fit asked for
    for thread in threads:
        if isinstance(request := thread.request, _PassRequest):
            keys = list(map(_task_key, request.tasks))
            size = request.result_bytes // max(1, len(keys))
            for key, task in zip(keys, request.tasks, strict=True):
                if index_of.setdefault(key, len(tasks)) == len(tasks):
                    tasks.append((partial(base.run_on_view, thread.view, task), size))
            wanted[thread] = [index_of[key] for key in keys]
    results = [value for batch in _batches(tasks) for value in rows.reduce_each(*batch)]
    uses = Counter(index for indices in wanted.values() for index in indices)
    for thread, indices in wanted.items():
        # A fit may change the results that it is given, so shared ones are copied.
        thread.resume([copy.deepcopy(results[i]) if uses[i] > 1 else results[i] for i in indices])


def _task_key(task: Task[Any]) -> object:
    """Return a key that is equal for equal tasks, which candidates on one fold often ask for."""
    try:
        return pickle.dumps(task)
    except pickle.PicklingError, AttributeError, TypeError:  # a lambda
        return object()


def _batches(tasks: list[tuple[Task[Any], int]]) -> Iterator[tuple[list[Task[Any]], int]]:
    """Group (task, result size) pairs into passes, and yield each pass with its total size."""
    batch: list[Task[Any]] = []
    total = 0
    for task, size in tasks:
        if batch and total + size > _MAX_PASS_BYTES:
            yield batch, total
            batch, total = [], 0
        batch.append(task)
        total += size
    if batch:
        yield batch, total
