"""Where the `jobs` execution keeps its rows between rounds, and how it finds them again.

Locality is only a preference, so a shard that was missed is asked for once more, and then rebuilt
from the source. Every answer carries a checksum, since a source can differ when re-read.
"""

import logging
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.rows.base import Monitor
from sparkml_course.engine.execution import staging, tasks
from sparkml_course.engine.execution.jobs import Ask, JobRows, SnapshotLost, SourceChanged
from sparkml_course.engine.execution.tasks import FirstPass, Handle, Overview, RoundResult
from sparkml_course.engine.runtime.layout import Layout
from sparkml_course.engine.runtime.workers import map_batches

_log = logging.getLogger(__name__)


_REBUILDS_PER_ROUND = 2


class FileRows(JobRows):
    """Blocks in files on the executors: the quick store."""

    def __init__(self, layout: Layout, plan: FirstPass, monitor: Monitor, asked: str) -> None:
        super().__init__(layout, replace(plan, stages=True), monitor, asked)
        self._is_untidy = True  # whether files may exist that the driver has not heard of

    def first_pass(self, max_bytes: int | None = None) -> Overview:
        try:
            return super().first_pass(max_bytes)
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
                raise SourceChanged
            result, asked = result + part, asked + 1
        self._is_untidy = was_untidy
        self.monitor.on_pass()
        return result.value

    def _rebuild(self, shards: list[int]) -> None:
        assert self._shards is not None
        _log.info("Staging %d of %d shards again", len(shards), len(self.handles))
        plan = replace(self._plan, surveys=False, streamed=None, first_shard=max(self.handles) + 1)
        lost = [self.handles.pop(shard) for shard in shards]
        source = self._layout.sharded([number for handle in lost for number in handle.partitions])
        made = map_batches(source, plan, tasks.HANDLE_SCHEMA).select("shard", "handle")
        found = self._adopt(self._persist(made).toArrow()).values()
        self._shards = self._shards.where(~F.col("shard").isin(shards)).union(made)
        if (sum(h.checksum for h in found) - sum(h.checksum for h in lost)) % 2**64:
            raise SourceChanged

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
            raise SourceChanged
        self.monitor.on_pass()
        return result.value
