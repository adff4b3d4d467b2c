"""This module chooses how many shards a fit has.

The time of a pass grows with its number of tasks, so the aim is one shard for each task slot.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine.execution.packing import pack
from sparkml_course.engine.runtime.deployment import count_slots
from sparkml_course.engine.runtime.internals import optional_internals

SHARD_BYTES = 512 << 20
# Spark's size estimate for a join or an RDD can be absurd; past this much a slot it is ignored.
_MAX_CREDIBLE_BYTES_PER_SLOT = 64 << 30
_MIN_REPARTITION_BYTES = 32 << 20  # for each of the source's partitions
_ASSUMED_SHARDS = 32
_NARROW_OPERATORS = {"Project", "Filter", "Sample", "MapInArrow", "MapInPandas", "Generate"}

# `monotonically_increasing_id` keeps the source partition above this bit.
PARTITION_SHIFT = 33


@dataclass(frozen=True)
class Layout:
    """A layout says how the source's partitions are combined into shards."""

    source: DataFrame  # with `position`, which numbers the rows before they are coalesced
    max_shards: int | None  # None keeps the source's partitions
    slots: int | None  # None if unknown

    @property
    def likely_shards(self) -> int:
        """The planned number of shards, or a guess if there is no plan."""
        return self.max_shards or _ASSUMED_SHARDS

    def sharded(self, only_partitions: list[int] | None = None) -> DataFrame:
        """Return the packed rows, or those of some source partitions, in a partition per shard."""
        rows = self.source
        if only_partitions is not None:
            rows = rows.where(F.shiftright("position", PARTITION_SHIFT).isin(only_partitions))
        return pack(rows).coalesce(self.max_shards) if self.max_shards else pack(rows)

    def rearranged(self, arrange: Callable[[DataFrame], DataFrame]) -> Layout:
        """Return a layout whose rows are numbered anew, after `arrange` has moved them."""
        rows = arrange(self.source.drop("position"))
        return replace(self, source=rows.withColumn("position", F.monotonically_increasing_id()))


def plan_layout(arrays: DataFrame) -> Layout:
    """Choose the shards from the task slots and Spark's estimate of the size, without a job."""
    shards = slots = count_slots(arrays.sparkSession)
    if slots:
        size, partitions = _inspect_plan(arrays)
        is_credible = size < slots * _MAX_CREDIBLE_BYTES_PER_SLOT
        shards = slots * (max(1, math.ceil(size / SHARD_BYTES / slots)) if is_credible else 4)
        if partitions:
            is_large = is_credible and size > partitions * _MIN_REPARTITION_BYTES
            if is_large and 4 * partitions <= slots:
                arrays = arrays.repartition(shards)
            else:
                shards = min(shards, partitions)
    return Layout(arrays.withColumn("position", F.monotonically_increasing_id()), shards, slots)


def _inspect_plan(frame: DataFrame) -> tuple[float, int | None]:
    """Return Spark's estimate of the size in bytes, and the number of partitions.

    The number is None above a shuffle, where asking for it would run the shuffle.
    """
    with optional_internals("estimate the input's size"):
        execution = frame._jdf.queryExecution()
        node = execution.optimizedPlan()
        size = int(str(node.stats().sizeInBytes()))
        while node.nodeName() in _NARROW_OPERATORS:
            node = node.children().head()
        return size, execution.toRdd().getNumPartitions() if node.children().isEmpty() else None
    return math.inf, None
