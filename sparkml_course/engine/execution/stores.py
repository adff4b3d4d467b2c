"""This module holds the two places where the `jobs` execution keeps its rows between passes.

Every result carries its shards' checksums, since a source can differ when it is read again.
`recovery.py` decides what happens when a shard is missed or has changed.
"""

import uuid
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine.execution import recovery, staging, tasks
from sparkml_course.engine.execution.first_pass import Descriptors, checksums_of
from sparkml_course.engine.execution.jobs import Job, JobRows
from sparkml_course.engine.runtime.workers import map_batches


class FileRows(JobRows):
    """These rows are staged in files on the executors, which is the faster store."""

    # A failed job or a rebuilt shard may leave files that the driver has not heard of.
    _may_have_orphans = False

    def _start_first_pass(self) -> DataFrame:
        self._first_pass = replace(self._first_pass, stages=True)
        output = self._persist(self._first_pass.apply(self._layout.sharded()))
        self._shards = output.select("shard", "descriptor")
        self._open_shards = tasks.open_staged_shards
        return output

    def _run_on_all_shards(self, job: Job) -> Any:
        def run_job(numbers: list[int]) -> tasks.PassResult:
            shards = self._shards
            if len(numbers) < self.shard_count:
                shards = shards.where(F.col("shard").isin(numbers))
            result = job(shards, numbers)
            self._staged_paths |= result.paths
            return result

        try:
            value = recovery.run_with_retries(self._descriptors, run_job, self._rebuild)
        except BaseException:
            self._may_have_orphans = True
            raise
        self.monitor.on_pass()
        return value

    def _rebuild(self, numbers: list[int]) -> None:
        def register(frame: DataFrame) -> Descriptors:
            return self._register(self._persist(frame).toArrow())

        self._may_have_orphans = True
        rebuilt = recovery.rebuild_shards(
            numbers, self._descriptors, self._layout, self._first_pass, register
        )
        self._shards = self._shards.where(~F.col("shard").isin(numbers)).union(rebuilt)

    def close(self) -> None:
        fit_id = self._first_pass.fit_id
        were_all_local = staging.remove_local_files(self._staged_paths, fit_id)
        has_failed = self._may_have_orphans or not self._descriptors
        if self._persisted and (has_failed or not were_all_local):
            count = 2 * self._layout.likely_shards
            # The descriptors lead to the files, but using lost ones would stage their shards anew.
            targets = self._spark.range(count, numPartitions=count) if has_failed else self._shards
            # What this job does not reach is swept when its lease runs out.
            with suppress(Exception):
                map_batches(targets, partial(tasks.remove_files, fit_id), "n int").collect()
        super().close()


class CachedRows(JobRows):
    """These rows stay in Spark's cache, and go from the JVM to Python in every pass.

    It is the safer store: Spark encrypts what it spills if told to, and hands a cached partition to
    any executor.
    """

    def _start_first_pass(self) -> DataFrame:
        # Equal plans share a cache entry; the tag keeps this one apart from other fits'.
        tagged = self._layout.sharded().withColumn("fit", F.lit(uuid.uuid4().hex))
        self._shards = self._persist(tagged).drop("fit")
        self._open_shards = partial(tasks.open_cached_shard, self._first_pass.schema)
        return self._persist(self._first_pass.apply(self._shards))

    def _run_on_all_shards(self, job: Job) -> Any:
        result = job(self._shards, list(self._descriptors))
        if result.checksums != checksums_of(self._descriptors):
            raise recovery.SourceChanged
        self.monitor.on_pass()
        return result.value
