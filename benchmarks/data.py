"""This module makes synthetic data on the executors. A seed changes the rows, not the model."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T
from scipy import sparse

from sparkml_course.engine.frames.vectors import vector_array
from sparkml_course.numerics.matrices import Array, Matrix

Draw = Callable[[np.random.Generator, int], tuple[Matrix, Array]]
_SCHEMA = T.StructType().add("features", VectorUDT()).add("label", "double").add("value", "double")


def dense(width: int, rng: np.random.Generator, rows: int) -> tuple[Matrix, Array]:
    """Return correlated features on different scales, and their linear score."""
    truth = np.random.default_rng(width)
    z = rng.normal(size=(rows, width))
    z += 0.5 * np.roll(z, 1, axis=1) + 0.3 * rng.normal(size=(rows, 1))
    score = z @ truth.normal(size=width) * (2 / np.sqrt(width))
    return z * truth.lognormal(size=width) + truth.normal(size=width), score


def curved(width: int, rng: np.random.Generator, rows: int) -> tuple[Matrix, Array]:
    """Return features of one scale, and a score with products and a sine."""
    x = rng.normal(size=(rows, width))
    a, b, c, d = (x @ np.random.default_rng(width).normal(size=(width, 4)) / np.sqrt(width)).T
    return x, 2 * a + 2 * b * c + np.sin(2 * d)


def words(width: int, rng: np.random.Generator, rows: int) -> tuple[Matrix, Array]:
    """Return counts of 40 hashed words a row, whose frequencies follow Zipf's law, and a score."""
    ranks = (width ** rng.random(rows * 40)).astype(np.int64)
    parts = np.ones(len(ranks)), ranks * 40503 % width, np.arange(rows + 1) * 40
    x = sparse.csr_array(parts, shape=(rows, width))
    x.sum_duplicates()
    return x, x @ np.random.default_rng(width).normal(size=width) * 0.3


def frame(spark: SparkSession, draw: Draw, rows: int, seed: int, partitions: int = 8) -> DataFrame:
    """Return rows with `features`, a class in `label` and a number in `value`."""
    ids = spark.range(rows, numPartitions=partitions)
    return ids.mapInArrow(partial(_generate, draw, seed), _SCHEMA)


def _generate(draw: Draw, seed: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for first, rows in [(batch["id"][0].as_py(), len(batch)) for batch in batches]:
        rng = np.random.default_rng([seed, first])
        x, score = draw(rng, rows)
        label, value = (score + rng.logistic(size=rows) > 0) * 1.0, score + rng.normal(size=rows)
        yield pa.record_batch([vector_array(x), pa.array(label), pa.array(value)], _SCHEMA.names)
