"""This module is the driver's side of the `jobs` execution, where each pass is a Spark job.

The first pass leaves a persisted DataFrame with one descriptor for each shard. Jobs over it get
their locality from it, and its lineage stages a lost executor's shards again.
"""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.rows.base import (
    GroupTask,
    Loop,
    LoopState,
    Monitor,
    Partitioner,
    Rows,
    ShardView,
    Task,
    identity,
)
from sparkml_course.engine.execution import loops, recovery, shuffle, tasks
from sparkml_course.engine.execution.first_pass import Descriptors, FirstPass, Summary, checksums_of
from sparkml_course.engine.execution.layout import Layout
from sparkml_course.engine.execution.tasks import PassResult
from sparkml_course.engine.runtime import broadcasts, task_results
from sparkml_course.engine.runtime.workers import map_batches
from sparkml_course.errors import InputError

# A job takes the DataFrame of some shards and their numbers. Its result covers those it reached.
type Job = Callable[[DataFrame, list[int]], PassResult]


class JobRows(Rows[RawBlock]):
    """These rows stay on the cluster until `close`. A subclass in `stores.py` says where."""

    _shards: DataFrame  # what each job maps over, from the first pass on
    _open_shards: tasks.ShardOpener

    def __init__(self, layout: Layout, first_pass: FirstPass, monitor: Monitor, mode: str) -> None:
        """`mode` is the execution that the user asked for, which may be `auto`."""
        super().__init__("jobs", 0, monitor)
        self._layout, self._first_pass, self._mode = layout, first_pass, mode
        self._spark = layout.source.sparkSession
        self._descriptors: Descriptors = {}
        self._staged_paths: set[str] = set()
        self._persisted: list[DataFrame] = []
        self._broadcasts = ExitStack()

    @property
    def requested_execution(self) -> str:
        return self._mode

    @property
    def slots(self) -> int:
        return self._layout.slots or min(self.shard_count, self._layout.likely_shards)

    @abstractmethod
    def _start_first_pass(self) -> DataFrame:
        """Set `_shards` and `_open_shards`, and return the first pass's persisted output."""

    @abstractmethod
    def _run_on_all_shards(self, job: Job) -> Any:
        """Run `job` until it has covered the rows of the first pass, and return its value."""

    def _persist(self, frame: DataFrame) -> DataFrame:
        self._persisted.append(frame.persist(StorageLevel.MEMORY_AND_DISK))
        return frame

    def run_first_pass(self, max_bytes: int | None = None) -> Summary:
        """Read the source and return its summary. Rows of more than `max_bytes` are refused."""
        output = self._start_first_pass()
        # Small summaries are collected with the descriptors, which spares a second job.
        inline_bytes = task_results.DRIVER_BYTES // self._layout.likely_shards
        if max_bytes or not self._layout.max_shards:
            inline_bytes = min(inline_bytes, 1 << 16)
        size = F.length("result")
        inline = F.when(size <= inline_bytes, F.col("result")).alias("result")
        table = output.select("shard", "descriptor", size.alias("size"), inline).toArrow()
        self.monitor.on_pass()
        if not self._register(table):
            raise InputError("There are no rows to learn from.")
        nbytes = sum(descriptor.nbytes for descriptor in self._descriptors.values())
        if max_bytes and nbytes > max_bytes:
            raise InputError(
                f"execution='local' takes up to {max_bytes >> 20} MB, and these rows are "
                f"{nbytes >> 20} MB. Use execution='auto'."
            )
        if not table["result"].null_count:
            return task_results.merge_table(table)
        count, largest = max(self._descriptors) + 1, int(table["size"].to_numpy().max())
        return task_results.merge_results(output.select("shard", "result"), count, largest)

    def _register(self, table: Any) -> Descriptors:
        """Record the shards in an Arrow table of the first pass's output, and return them."""
        numbers = table["shard"].to_pylist()
        added = dict(zip(numbers, task_results.unpickle_cells(table["descriptor"]), strict=True))
        self._descriptors |= added
        self._staged_paths |= {shard.file.path for shard in added.values() if shard.file}
        self.shard_count = len(self._descriptors)
        return added

    def reduce(self, task: Task[RawBlock], result_bytes: int = 0) -> Any:
        def job(shards: DataFrame, numbers: list[int]) -> PassResult:
            run = partial(tasks.run_pass, self._open_shards, task)
            with ExitStack() as cleanup:
                results = map_batches(shards, run, task_results.RESULT_SCHEMA, cleanup)
                return _merge(results, numbers, result_bytes)

        return self._run_on_all_shards(job)

    def shuffle[R](
        self,
        partitioner: Partitioner[RawBlock],
        work: GroupTask[R],
        groups: int,
        result_bytes: int,
        run_stage: shuffle.StageRunner = shuffle.run_stage,
    ) -> list[R]:
        """Shuffle as `Rows.shuffle` does. `run_stage` runs `work` on the receiving side."""
        write = partial(shuffle.write_pieces, self._open_shards, partitioner, groups)

        def persist_pieces(cleanup: ExitStack, shards: DataFrame, numbers: list[int]) -> PassResult:
            pieces = map_batches(shards, write, shuffle.PIECE_SCHEMA, cleanup)
            cleanup.callback(pieces.persist(StorageLevel.DISK_ONLY).unpersist)
            manifest = _merge(shuffle.manifests(pieces), numbers, 0)
            reached = F.col("shard").isin(list(manifest.checksums))
            return replace(manifest, value=[pieces.where(reached)])

        def attempt(is_optimistic: bool) -> list[R]:
            with ExitStack() as cleanup:
                if is_optimistic:
                    pieces = map_batches(self._shards, write, shuffle.PIECE_SCHEMA, cleanup)
                    self.monitor.on_pass()
                else:
                    parts = self._run_on_all_shards(partial(persist_pieces, cleanup))
                    pieces = reduce(lambda one, other: one.union(other), parts)
                checksums = checksums_of(self._descriptors)
                return run_stage(shuffle.Shuffle(pieces, checksums, groups, result_bytes), work)

        return recovery.shuffle_with_retries(attempt, self.shard_count)

    def share[R](self, value: R) -> Callable[[], R]:
        return broadcasts.share(self._spark, value, self._broadcasts)

    def iterate[S: LoopState](self, loop: Loop[S], state: S, view: ShardView = identity) -> S:
        state, self._execution = loops.run_in_tasks(
            self._spark, self, self.shuffle, self._mode, loop, state, view
        )
        return super().iterate(loop, state, view)

    def close(self) -> None:
        """Release what the fit has kept on the cluster."""
        while self._persisted:
            self._persisted.pop(0).unpersist()
        self._broadcasts.close()


def _merge(results: DataFrame, shards: list[int], result_bytes: int) -> PassResult:
    merged = task_results.merge_results(results, max(shards) + 1, result_bytes)
    return merged or PassResult(None, {})
