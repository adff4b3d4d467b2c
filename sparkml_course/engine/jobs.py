"""The `jobs` execution: every round is an ordinary Spark job over persisted handles.

The handles give a round's tasks their locality, and their lineage stages a lost executor's share
again. Locality is only a preference, so a shard that was missed is asked for once more, and then
rebuilt from the source. Every answer carries a checksum, since a source can differ when re-read.
"""

import logging
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine import exchange, loops, regrouping, sharing, staging, tasks
from sparkml_course.engine.layout import Layout
from sparkml_course.engine.tasks import FirstPass, Handle, Overview, RoundResult, Task
from sparkml_course.engine.versions import to_arrow
from sparkml_course.engine.workers import map_batches
from sparkml_course.errors import InputError
from sparkml_course.inputs.raw import RawBlock
from sparkml_course.numerics.rows import Deal, Loop, Monitor, R, Rows, S, See, Work, itself

_log = logging.getLogger(__name__)
_REBUILDS_PER_ROUND = 2
# With more shards than this, some task is likely to run away from its file.
_MOST_SHARDS_ON_TRUST = 8

# Given the frame that leads to some shards, and their numbers, visits those that it can.
Ask = Callable[[DataFrame, list[int]], RoundResult]


class SnapshotLost(Exception):
    """The rows of the first pass can no longer be had."""


class JobRows(Rows[RawBlock]):
    """Holds what a fit keeps on the cluster; `close` lets go of it."""

    def __init__(self, layout: Layout, plan: FirstPass, monitor: Monitor, asked: str) -> None:
        super().__init__("jobs", 0, monitor)
        self._layout, self._plan, self._asked = layout, plan, asked
        self._shards: DataFrame | None = None
        self._persisted: list[DataFrame] = []
        self.handles: dict[int, Handle] = {}
        self._paths: set[str] = set()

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

    def first_pass(self, most_bytes: int | None = None) -> Overview:
        self._first = self._persist(map_batches(self._source(), self._plan, tasks.HANDLE_SCHEMA))
        # Small overviews come along with the handles, which spares a second job.
        allowance = exchange.DRIVER_BYTES // self._layout.likely_shards
        if most_bytes or not self._layout.most_shards:
            allowance = min(allowance, 1 << 16)
        size = F.length("result")
        small = F.when(size <= allowance, F.col("result")).alias("result")
        table = to_arrow(self._first.select("shard", "handle", size.alias("size"), small))
        self.monitor.passed()
        self._adopt(table)
        if not self.handles:
            raise InputError("There are no rows to learn from.")
        nbytes = sum(handle.nbytes for handle in self.handles.values())
        if most_bytes and nbytes > most_bytes:
            raise InputError(
                f"execution='local' takes up to {most_bytes >> 20} MB, and these rows are "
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

    def regroup(
        self,
        deal: Deal[RawBlock],
        work: Work[R],
        groups: int,
        result_bytes: int,
        run: regrouping.Run = regrouping.run_tasks,
    ) -> list[R]:
        assert self._shards is not None
        dealer = partial(regrouping.deal_pieces, self._find, deal, groups)
        held: list[DataFrame] = []

        def ask(shards: DataFrame, wanted: list[int]) -> RoundResult:
            pieces = map_batches(shards, dealer, regrouping.PIECE_SCHEMA)
            held.append(pieces.persist(StorageLevel.DISK_ONLY))
            found = _merged(regrouping.receipts(pieces), wanted, 0)
            return replace(found, value=[pieces.where(F.col("shard").isin(list(found.checksums)))])

        # Holding the pieces lets missed shards be asked for again, at the price of a job.
        for on_trust in (self.shard_count <= _MOST_SHARDS_ON_TRUST, False, False):
            try:
                if on_trust:
                    pieces = map_batches(self._shards, dealer, regrouping.PIECE_SCHEMA)
                    self.monitor.passed()
                else:
                    pieces = reduce(lambda one, other: one.union(other), self._visit_all(ask))
                expected = {shard: handle.checksum for shard, handle in self.handles.items()}
                return run(regrouping.Regrouping(pieces, expected, groups, result_bytes), work)
            except regrouping.Incomplete:
                _log.info("Some shards were missed; dealing the rows again")
            finally:
                while held:
                    held.pop().unpersist()
        raise SnapshotLost("staged files keep going missing")

    def share(self, value: R) -> Callable[[], R]:
        return sharing.share(self._layout.source.sparkSession, value)

    def iterate(self, loop: Loop[S], state: S, see: See = itself) -> S:
        spark = self._layout.source.sparkSession
        state, self._execution = loops.run_in_tasks(spark, self, self._asked, loop, state, see)
        return super().iterate(loop, state, see)

    def close(self) -> None:
        for frame in self._persisted:
            frame.unpersist()
        self._persisted = []


def _merged(results: DataFrame, shards: Iterable[int], result_bytes: int) -> RoundResult:
    result = exchange.merge_results(results, max(shards) + 1, result_bytes)
    if isinstance(result, InputError):
        raise result
    return result or RoundResult(None, {})


class FileRows(JobRows):
    """Blocks in files on the executors: the quick store."""

    def __init__(self, layout: Layout, plan: FirstPass, monitor: Monitor, asked: str) -> None:
        super().__init__(layout, replace(plan, stages=True), monitor, asked)
        self._is_untidy = True  # whether files may exist that the driver has not heard of

    def first_pass(self, most_bytes: int | None = None) -> Overview:
        try:
            return super().first_pass(most_bytes)
        finally:
            if self.handles:
                self._shards, self._is_untidy = self._first.select("shard", "handle"), False

    @property
    def _find(self) -> tasks.Finder:
        return tasks.find_files

    def _visit_all(self, ask: Ask) -> Any:
        assert self._shards is not None
        was_untidy, self._is_untidy = self._is_untidy, True
        result, rebuilds, asked = RoundResult(None, {}), 0, 0
        while wanted := sorted(self.handles.keys() - result.checksums.keys()):
            if asked == 2 or not all(self.handles[shard].file for shard in wanted):
                if rebuilds == _REBUILDS_PER_ROUND:
                    raise SnapshotLost("staged files keep going missing")
                self._rebuild(wanted if asked else [s for s in wanted if not self.handles[s].file])
                rebuilds, asked, was_untidy = rebuilds + 1, 0, True
                continue
            shards = self._shards
            if result.checksums:
                shards = shards.where(F.col("shard").isin(wanted))
            part = ask(shards, wanted)
            self._paths |= part.paths
            if any(
                self.handles.get(s, _NO_HANDLE).checksum != c for s, c in part.checksums.items()
            ):
                raise SnapshotLost("the input gave other rows when it was read again")
            result, asked = result + part, asked + 1
        self._is_untidy = was_untidy
        self.monitor.passed()
        return result.value

    def _rebuild(self, shards: list[int]) -> None:
        assert self._shards is not None
        _log.info("Staging %d of %d shards again", len(shards), len(self.handles))
        plan = replace(self._plan, surveys=False, streamed=None, first_shard=max(self.handles) + 1)
        lost = [self.handles.pop(shard) for shard in shards]
        source = self._layout.sharded([number for handle in lost for number in handle.partitions])
        made = map_batches(source, plan, tasks.HANDLE_SCHEMA).select("shard", "handle")
        found = self._adopt(to_arrow(self._persist(made))).values()
        self._shards = self._shards.where(~F.col("shard").isin(shards)).union(made)
        if (sum(h.checksum for h in found) - sum(h.checksum for h in lost)) % 2**64:
            raise SnapshotLost("the input gave other rows when it was read again")

    def close(self) -> None:
        elsewhere = not staging.remove_with_kin(self._paths, self._plan.fit)
        if self._persisted and (elsewhere or self._is_untidy):
            spark, count = self._layout.source.sparkSession, 2 * self._layout.likely_shards
            # The handles lead to the files, but using ones that a failure lost would stage anew.
            visits = spark.range(count, numPartitions=count)
            if self._shards is not None and not self._is_untidy:
                visits = self._shards
            # What this does not reach is swept when its lease runs out.
            with suppress(Exception):
                map_batches(visits, partial(tasks.remove_files, self._plan.fit), "n int").collect()
        super().close()


_NO_HANDLE = Handle((), -1, 0, None)


class CachedRows(JobRows):
    """Rows in Spark's own cache, which cross to Python in every round: the safe store.

    Spark encrypts what it spills if told to, and hands a cached partition to any executor.
    """

    def _source(self) -> DataFrame:
        # Equal plans share a cache entry; the tag keeps this one apart from other fits'.
        tagged = self._layout.sharded().withColumn("fit", F.lit(uuid.uuid4().hex))
        self._shards = self._persist(tagged).drop("fit")
        return self._shards

    @property
    def _find(self) -> tasks.Finder:
        return partial(tasks.find_rows, self._plan.schema)

    def _visit_all(self, ask: Ask) -> Any:
        assert self._shards is not None
        result = ask(self._shards, list(self.handles))
        if result.checksums != {shard: h.checksum for shard, h in self.handles.items()}:
            raise SnapshotLost("the input gave other rows when it was read again")
        self.monitor.passed()
        return result.value
