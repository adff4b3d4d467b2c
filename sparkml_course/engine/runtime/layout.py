"""How many shards a fit has. A round's time follows its task count, so aim at one a slot."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_course.engine.runtime.packing import pack

SHARD_BYTES = 512 << 20
# Spark's estimate for a join or an RDD can be absurd; past this much a slot it says nothing.
_CREDIBLE_BYTES_PER_SLOT = 64 << 30
_WORTH_SPREADING_BYTES = 32 << 20
_ASSUMED_SHARDS = 32
_KEEPS_PARTITIONS = {"Project", "Filter", "Sample", "MapInArrow", "MapInPandas", "Generate"}

# `monotonically_increasing_id` keeps the source partition above this bit.
PARTITION_SHIFT = 33


@dataclass(frozen=True)
class Layout:
    source: DataFrame  # with `position`, which numbers the rows before they are coalesced
    max_shards: int | None  # None keeps the source's partitions
    slots: int | None

    @property
    def likely_shards(self) -> int:
        return self.max_shards or _ASSUMED_SHARDS

    def sharded(self, only_partitions: list[int] | None = None) -> DataFrame:
        rows = self.source
        if only_partitions is not None:
            rows = rows.where(F.shiftright("position", PARTITION_SHIFT).isin(only_partitions))
        rows = pack(rows)
        return rows.coalesce(self.max_shards) if self.max_shards else rows

    def rearranged(self, arrange: Callable[[DataFrame], DataFrame]) -> Layout:
        """Number the rows anew, after `arrange` has moved them."""
        rows = arrange(self.source.drop("position"))
        return replace(self, source=rows.withColumn("position", F.monotonically_increasing_id()))


def is_connect(spark: SparkSession) -> bool:
    return not hasattr(type(spark), "sparkContext")


def is_enabled(spark: SparkSession, setting: str) -> bool:
    return str(spark.conf.get(setting, "false")).lower() == "true"


def registered_slots(spark: SparkSession) -> int:
    """The figure that Spark's scheduler checks a barrier stage against."""
    context = spark.sparkContext._jsc.sc()
    return context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile())


def count_slots(spark: SparkSession) -> int | None:
    """How many tasks run at once; unknown under Spark Connect and dynamic allocation."""
    if is_connect(spark) or is_enabled(spark, "spark.dynamicAllocation.enabled"):
        return None
    context = spark.sparkContext
    if not registered_slots(spark):
        return None  # until there are executors, Spark's parallelism is only a guess
    return max(1, context.defaultParallelism // int(str(spark.conf.get("spark.task.cpus", "1"))))


def plan_layout(arrays: DataFrame) -> Layout:
    shards = slots = count_slots(arrays.sparkSession)
    if slots:
        execution = arrays._jdf.queryExecution()
        size = int(str(execution.optimizedPlan().stats().sizeInBytes()))
        credible = size < slots * _CREDIBLE_BYTES_PER_SLOT
        shards = slots * (max(1, math.ceil(size / SHARD_BYTES / slots)) if credible else 4)
        if partitions := _count_partitions(execution):
            if 4 * partitions <= slots and credible and size > partitions * _WORTH_SPREADING_BYTES:
                arrays = arrays.repartition(shards)
            else:
                shards = min(shards, partitions)
    return Layout(arrays.withColumn("position", F.monotonically_increasing_id()), shards, slots)


def _count_partitions(execution: Any) -> int | None:
    """Unknown above a shuffle, where asking would run the shuffle."""
    node = execution.optimizedPlan()
    while node.nodeName() in _KEEPS_PARTITIONS:
        node = node.children().head()
    return int(execution.toRdd().getNumPartitions()) if node.children().isEmpty() else None
