"""Labels and weights as SQL, and the exact ranking that MLlib's summaries report."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.rows.base import merge
from sparkml_course.engine.frames.columns import column
from sparkml_course.engine.runtime import exchange
from sparkml_course.engine.runtime.workers import map_batches
from sparkml_course.metrics.confusion import Ranking

_CURVE_POINTS = 1000  # about; as in MLlib's summaries


def weight_of(name: str | None) -> Column:
    return column(name).cast("double") if name else F.lit(1.0)


def class_place(labels: Column, classes: Sequence[Any]) -> Column:
    """Labels outside `classes` get the place after the last."""
    labels = labels.cast("double") if isinstance(classes[0], float) else labels
    place = F.array_position(F.lit(list(classes)), labels).cast("int")
    return F.when(place > 0, place - 1).otherwise(len(classes))


def ranking(frame: DataFrame, score: Column, is_positive: Column, weight: Column) -> Ranking:
    sides = (F.sum(F.when(side, weight).otherwise(0.0)) for side in (is_positive, ~is_positive))
    totals = frame.groupBy(score.alias("score")).agg(*sides).toDF("score", "yes", "no").persist()
    try:
        count = totals.count()
        runs = partial(_runs, max(1, count // _CURVE_POINTS))
        ranked = map_batches(totals.orderBy(F.desc("score")), runs, exchange.RESULT_SCHEMA)
        return exchange.merge_table(ranked.toArrow())
    finally:
        totals.unpersist()


def _runs(length: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    arrays = ([part.to_numpy() for part in batch.columns] for batch in batches if len(batch))
    parts = [Ranking.of_runs(scores, yes, no, length) for scores, yes, no in arrays]
    if parts and (context := TaskContext.get()):
        yield from exchange.result_batches(context.partitionId(), merge(parts))
