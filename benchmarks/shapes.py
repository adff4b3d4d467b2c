"""This module makes the sweep's inputs: skewed, correlated features with a nonlinear label."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from benchmarks import data
from sparkml_course.engine.frames.vectors import vector_array

LEVELS = (3, 8, 20, 50, 100, 300, 1000, 3000)
_WIDEST_DENSE = 1000


@dataclass(frozen=True)
class Shape:
    """A shape describes the size, the columns and the storage of one input."""

    rows: int
    width: int
    classes: int = 2
    partitions: int = 2
    is_raw: bool = False  # number columns, and a string column for each of LEVELS
    is_cached: bool = True  # or else read from Parquet in every call

    @property
    def numbers(self) -> list[str]:
        return [f"x{index}" for index in range(self.width)]

    @property
    def categories(self) -> list[str]:
        return [f"c{count}" for count in LEVELS]

    def frame(self, spark: SparkSession, rows: int, seed: int) -> DataFrame:
        """Return rows with the features, a class in `label` and a number in `value`."""
        features = [T.StructField("features", VectorUDT())]
        if self.is_raw:
            features = [T.StructField(name, T.DoubleType()) for name in self.numbers]
            features += [T.StructField(name, T.StringType()) for name in self.categories]
        schema = T.StructType(features).add("label", "double").add("value", "double")
        partitions = self.partitions if rows == self.rows else 2
        draw = partial(self._batches, seed, schema.names)
        return spark.range(rows, numPartitions=partitions).mapInArrow(draw, schema)

    def _batches(
        self, seed: int, names: list[str], ids: Iterator[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        for first, rows in [(batch["id"][0].as_py(), len(batch)) for batch in ids]:
            rng, truth = np.random.default_rng([seed, first]), np.random.default_rng(7)
            if self.width > _WIDEST_DENSE:
                x = data.words(self.width, rng, rows)[0]
                scores = x @ truth.normal(size=(self.width, self.classes)) / 4
            else:
                z = rng.standard_t(6, size=(rows, self.width)) + 0.6 * rng.normal(size=(rows, 1))
                x = np.abs(np.where(np.arange(self.width) % 3, z, np.exp(z / 3)) * 40 + 200)
                weights = truth.normal(size=(2, self.width, self.classes)) / self.width**0.5
                scores = z @ weights[0] + np.abs(z @ weights[1]) / 2
            columns = list(x.T.copy()) if self.is_raw else [vector_array(x)]
            for count in LEVELS * self.is_raw:
                codes = ((count + 1) ** rng.random(rows)).astype(int) - 1
                columns.append(np.char.add("level ", codes.astype(str)))
                scores += truth.normal(size=(count, self.classes))[codes] / 3
            label = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1) * 1.0
            yield pa.record_batch([*columns, label, scores[:, 0] + rng.normal(size=rows)], names)


SHAPES = {
    "small": Shape(1000, 5),
    "scattered": Shape(1000, 5, partitions=200),
    "tall": Shape(2_000_000, 5),
    "parts": Shape(500_000, 20, partitions=200),
    "parquet": Shape(500_000, 20, is_cached=False),
    "wide": Shape(30_000, 1000),
    "sparse": Shape(200_000, 1 << 15),
    "raw": Shape(300_000, 5, is_raw=True),
    "classes": Shape(100_000, 20, classes=100),
}
