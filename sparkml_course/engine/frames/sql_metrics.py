"""This module holds the parts of metrics that are computed in SQL, such as an exact ranking."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.rows.base import merge
from sparkml_course.engine.frames.columns import column
from sparkml_course.engine.runtime import task_results
from sparkml_course.engine.runtime.workers import Batches, map_batches, partition_id
from sparkml_course.metrics.ranking import CURVE_POINTS, Ranking


def weight_of(name: str | None) -> Column:
    """Return the weight column as doubles, or a weight of 1 if there is none."""
    return column(name).cast("double") if name else F.lit(1.0)


def class_index(labels: Column, classes: Sequence[Any]) -> Column:
    """Return each label's index in `classes`. Any other label gets the index after the last."""
    labels = labels.cast("double") if isinstance(classes[0], float) else labels
    position = F.array_position(F.lit(list(classes)), labels).cast("int")
    return F.when(position > 0, position - 1).otherwise(len(classes))


def ranking(frame: DataFrame, score: Column, is_positive: Column, weight: Column) -> Ranking:
    """Rank the rows by score exactly, as MLlib's summaries do, and thin the curves."""
    sides = (F.sum(F.when(side, weight).otherwise(0.0)) for side in (is_positive, ~is_positive))
    totals = frame.groupBy(score.alias("score")).agg(*sides).toDF("score", "pos", "neg").persist()
    try:
        count = totals.count()
        task = partial(_rank_partition, max(1, count // CURVE_POINTS))
        ranked = map_batches(totals.orderBy(F.desc("score")), task, task_results.RESULT_SCHEMA)
        return task_results.merge_table(ranked.toArrow())
    finally:
        totals.unpersist()


def _rank_partition(length: int, batches: Batches) -> Batches:
    """Emit the ranking of sorted, distinct scores, with one point for each `length` of them."""
    arrays = ([part.to_numpy() for part in batch.columns] for batch in batches if len(batch))
    parts = [Ranking.of_runs(scores, pos, neg, length) for scores, pos, neg in arrays]
    if parts:
        yield from task_results.result_batches(partition_id(), merge(parts))
