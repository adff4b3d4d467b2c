"""Sums over a scored DataFrame, for summaries and for the jobs' metrics."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.engine import exchange
from sparkml_course.engine.columns import column
from sparkml_course.engine.versions import to_arrow
from sparkml_course.engine.workers import map_batches
from sparkml_course.numerics.metrics import Confusion, Ranking
from sparkml_course.numerics.rows import merge

_CURVE_POINTS = 1000  # about; as in MLlib's summaries


def weight_of(name: str | None) -> Column:
    return column(name).cast("double") if name else F.lit(1.0)


def class_place(labels: Column, classes: Sequence[Any]) -> Column:
    """Labels outside `classes` get the place after the last."""
    labels = labels.cast("double") if isinstance(classes[0], float) else labels
    place = F.array_position(F.lit(list(classes)), labels).cast("int")
    return F.when(place > 0, place - 1).otherwise(len(classes))


def confusion(
    frame: DataFrame, label: Column, guess: Column, weight: Column, classes: Sequence[Any]
) -> Confusion:
    """With a last row for labels outside `classes`."""
    weights = np.zeros((len(classes) + 1,) * 2)
    cells = frame.groupBy(class_place(label, classes), class_place(guess, classes))
    for true, guessed, total in cells.agg(F.sum(weight)).collect():
        weights[true, guessed] = total
    return Confusion(weights)


def ranking(frame: DataFrame, score: Column, is_positive: Column, weight: Column) -> Ranking:
    sides = (F.sum(F.when(side, weight).otherwise(0.0)) for side in (is_positive, ~is_positive))
    totals = frame.groupBy(score.alias("score")).agg(*sides).toDF("score", "yes", "no").persist()
    try:
        count = totals.count()
        runs = partial(_runs, max(1, count // _CURVE_POINTS))
        ranked = map_batches(totals.orderBy(F.desc("score")), runs, exchange.RESULT_SCHEMA)
        return exchange.merge_table(to_arrow(ranked))
    finally:
        totals.unpersist()


def _runs(length: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    arrays = ([part.to_numpy() for part in batch.columns] for batch in batches if len(batch))
    parts = [Ranking.of_runs(scores, yes, no, length) for scores, yes, no in arrays]
    if parts and (context := TaskContext.get()):
        yield from exchange.result_batches(context.partitionId(), merge(parts))


class Errors(NamedTuple):
    """Weighted means; several outputs are pooled, each about its own mean."""

    rows: int
    squared: float
    absolute: float
    label_variance: float
    label_square: float
    explained: float  # the predictions' spread about the labels' mean
    weighted_range: list[float]


def errors(frame: DataFrame, label: Column, guess: Column, weight: Column) -> Errors:
    if not isinstance(frame.select(guess).schema[0].dataType, T.ArrayType):
        label, guess = F.array(label), F.array(guess)
    pairs = F.arrays_zip(label.cast("array<double>").alias("y"), guess.alias("guess"))
    cells = frame.select(weight.alias("w"), F.posexplode(pairs).alias("output", "pair"))
    y, guess, w, mean = map(F.col, ("pair.y", "pair.guess", "w", "mean"))
    means = cells.groupBy("output").agg((F.sum(w * y) / F.sum(w)).alias("mean"))
    terms = (y - guess) ** 2, F.abs(y - guess), (y - mean) ** 2, y * y, (guess - mean) ** 2
    averages = (F.sum(w * term) / F.sum(w) for term in terms)
    rows, deviance = F.count_if(F.col("output") == 0), F.sqrt(w) * (y - guess)
    extremes = F.array(F.min(deviance), F.max(deviance))
    return Errors(
        *cells.join(F.broadcast(means), "output").agg(rows, *averages, extremes).collect()[0]
    )
