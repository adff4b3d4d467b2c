"""The seam between algorithms and the place where the rows are.

An algorithm sends a task to the rows. The task sees one shard, as an iterable of blocks that can
be read once, and returns something that merges with `+`. Tasks may be run again after a failure,
so they change nothing outside their result.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from functools import partial, reduce
from typing import Any, Generic, TypeVar

B = TypeVar("B")
C = TypeVar("C")
R = TypeVar("R")


class Sums:
    """Makes a dataclass merge field by field; a field that is None on both sides stays so."""

    def __add__(self: Any, other: Any) -> Any:
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return type(self)(*(None if mine is None else mine + theirs for mine, theirs in pairs))


def merge(results: Iterable[R]) -> R:
    return reduce(operator.add, results)


class Monitor:
    """Counts a fit's passes and hears of its steps. The engine's subclass shows them."""

    def __init__(self) -> None:
        self.passes = 0

    def passed(self) -> None:
        self.passes += 1

    def stepped(self, step: int, most_steps: int, objective: float) -> None:
        pass


class Rows(ABC, Generic[B]):
    def __init__(self, execution: str, shard_count: int, monitor: Monitor) -> None:
        self.execution = execution
        self.shard_count = shard_count
        self.monitor = monitor

    @abstractmethod
    def reduce(self, task: Callable[[Iterable[B]], R], result_bytes: int = 0) -> R:
        """Run `task` on every shard that has rows, and merge the results in shard order.

        `result_bytes` is about the size of one result; it decides where they are merged.
        """

    def derive(self, view: Callable[[B], C]) -> "Rows[C]":
        """The same rows seen through `view`, which runs on each block as it is read."""
        return _DerivedRows(self, view)


class LocalRows(Rows[B]):
    """Shards held in this process."""

    def __init__(self, shards: Sequence[Sequence[B]], monitor: Monitor | None = None) -> None:
        self._shards = [shard for shard in shards if shard]
        super().__init__("local", len(self._shards), monitor or Monitor())

    def reduce(self, task: Callable[[Iterable[B]], R], result_bytes: int = 0) -> R:
        self.monitor.passed()
        return merge(task(iter(shard)) for shard in self._shards)

    def derive(self, view: Callable[[B], C]) -> "LocalRows[C]":
        return LocalRows([list(map(view, shard)) for shard in self._shards], self.monitor)


class _DerivedRows(Rows[C]):
    def __init__(self, parent: Rows[Any], view: Callable[[Any], C]) -> None:
        super().__init__(parent.execution, parent.shard_count, parent.monitor)
        self._parent, self._view = parent, view

    def reduce(self, task: Callable[[Iterable[C]], R], result_bytes: int = 0) -> R:
        return self._parent.reduce(partial(_through, self._view, task), result_bytes)


def _through(view: Callable[[B], C], task: Callable[[Iterable[C]], R], blocks: Iterable[B]) -> R:
    return task(map(view, blocks))
