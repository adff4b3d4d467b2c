"""The `jobs` execution: every round is an ordinary Spark job over persisted handles.

The handles give a round's tasks their locality, and their lineage stages a lost executor's share
again.
"""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.base import (
    Loop,
    LoopState,
    Monitor,
    Partitioner,
    Rows,
    ShardView,
    Work,
    itself,
)
from sparkml_course.engine.execution import loops, shuffle, tasks
from sparkml_course.engine.execution.tasks import FirstPass, Handle, Overview, RoundResult, Task
from sparkml_course.engine.runtime import exchange, sharing
from sparkml_course.engine.runtime.layout import Layout
from sparkml_course.engine.runtime.workers import map_batches
from sparkml_course.errors import InputError

_log = logging.getLogger(__name__)
# With more shards than this, some task is likely to run away from its file.
_MAX_SHARDS_ON_TRUST = 8

# Given the frame that leads to some shards, and their numbers, visits those that it can.
type Ask = Callable[[DataFrame, list[int]], RoundResult]


class SnapshotLost(Exception):
    """The rows of the first pass can no longer be had."""


class SourceChanged(SnapshotLost):
    """The source was read again, and gave other rows or the same rows under other keys."""

    def __init__(self) -> None:
        super().__init__("the input gave other rows, or another order, when it was read again")


class JobRows(Rows[RawBlock]):
    """Holds what a fit keeps on the cluster; `close` lets go of it."""

    def __init__(self, layout: Layout, plan: FirstPass, monitor: Monitor, asked: str) -> None:
        super().__init__("jobs", 0, monitor)
        self._layout, self._plan, self._asked = layout, plan, asked
        self._shards: DataFrame | None = None
        self._persisted: list[DataFrame] = []
        self.handles: dict[int, Handle] = {}
        self._paths: set[str] = set()
        self._shared = ExitStack()

    @property
    def slots(self) -> int:
        return self._layout.slots or min(self.shard_count, self._layout.likely_shards)

    @property
    @abstractmethod
    def _find(self) -> tasks.Finder: ...

    @abstractmethod
    def _visit_all(self, ask: Ask) -> Any:
        """Ask until every shard has answered for the rows of the first pass."""

    def _persist(self, frame: DataFrame) -> DataFrame:
        self._persisted.append(frame.persist(StorageLevel.MEMORY_AND_DISK))
        return frame

    def _source(self) -> DataFrame:
        return self._layout.sharded()

    def first_pass(self, max_bytes: int | None = None) -> Overview:
        self._first = self._persist(map_batches(self._source(), self._plan, tasks.HANDLE_SCHEMA))
        # Small overviews come along with the handles, which spares a second job.
        allowance = exchange.DRIVER_BYTES // self._layout.likely_shards
        if max_bytes or not self._layout.max_shards:
            allowance = min(allowance, 1 << 16)
        size = F.length("result")
        small = F.when(size <= allowance, F.col("result")).alias("result")
        table = self._first.select("shard", "handle", size.alias("size"), small).toArrow()
        self.monitor.on_pass()
        self._adopt(table)
        if not self.handles:
            raise InputError("There are no rows to learn from.")
        nbytes = sum(handle.nbytes for handle in self.handles.values())
        if max_bytes and nbytes > max_bytes:
            raise InputError(
                f"execution='local' takes up to {max_bytes >> 20} MB, and these rows are "
                f"{nbytes >> 20} MB. Use execution='auto'."
            )
        if table["result"].null_count:
            results, largest = self._first.select("shard", "result"), table["size"].to_numpy().max()
            overview = exchange.merge_results(results, max(self.handles) + 1, int(largest))
        else:
            overview = exchange.merge_table(table)
        if isinstance(overview, InputError):
            raise overview
        return overview

    def _adopt(self, table: Any) -> dict[int, Handle]:
        found = dict(zip(table["shard"].to_pylist(), exchange.values(table["handle"]), strict=True))
        self.handles |= found
        self._paths |= {handle.file.path for handle in found.values() if handle.file}
        self.shard_count = len(self.handles)
        return found

    def reduce(self, task: Task, result_bytes: int = 0) -> Any:
        def ask(shards: DataFrame, wanted: list[int]) -> RoundResult:
            run = partial(tasks.run_round, self._find, task)
            return _merged(map_batches(shards, run, exchange.RESULT_SCHEMA), wanted, result_bytes)

        return self._visit_all(ask)

    def shuffle[R](
        self,
        deal: Partitioner[RawBlock],
        work: Work[R],
        groups: int,
        result_bytes: int,
        run: shuffle.Run = shuffle.run_tasks,
    ) -> list[R]:
        assert self._shards is not None
        dealer = partial(shuffle.deal_pieces, self._find, deal, groups)
        held: list[DataFrame] = []

        def ask(shards: DataFrame, wanted: list[int]) -> RoundResult:
            pieces = map_batches(shards, dealer, shuffle.PIECE_SCHEMA)
            held.append(pieces.persist(StorageLevel.DISK_ONLY))
            found = _merged(shuffle.receipts(pieces), wanted, 0)
            return replace(found, value=[pieces.where(F.col("shard").isin(list(found.checksums)))])

        # Holding the pieces lets missed shards be asked for again, at the price of a job.
        for on_trust in (self.shard_count <= _MAX_SHARDS_ON_TRUST, False, False):
            try:
                if on_trust:
                    pieces = map_batches(self._shards, dealer, shuffle.PIECE_SCHEMA)
                    self.monitor.on_pass()
                else:
                    pieces = reduce(lambda one, other: one.union(other), self._visit_all(ask))
                expected = {shard: handle.checksum for shard, handle in self.handles.items()}
                return run(shuffle.Shuffle(pieces, expected, groups, result_bytes), work)
            except shuffle.Incomplete:
                _log.info("Some shards were missed; dealing the rows again")
            finally:
                while held:
                    held.pop().unpersist()
        raise SnapshotLost("staged files keep going missing")

    def share[R](self, value: R) -> Callable[[], R]:
        return sharing.share(self._layout.source.sparkSession, value, self._shared)

    def iterate[S: LoopState](self, loop: Loop[S], state: S, see: ShardView = itself) -> S:
        spark = self._layout.source.sparkSession
        state, self._execution = loops.run_in_tasks(spark, self, self._asked, loop, state, see)
        return super().iterate(loop, state, see)

    def close(self) -> None:
        for frame in self._persisted:
            frame.unpersist()
        self._persisted = []
        self._shared.close()


def _merged(results: DataFrame, shards: Iterable[int], result_bytes: int) -> RoundResult:
    result = exchange.merge_results(results, max(shards) + 1, result_bytes)
    if isinstance(result, InputError):
        raise result
    return result or RoundResult(None, {})
