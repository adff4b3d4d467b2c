"""This benchmark times one row's prediction without Spark, beside PySpark's own."""

import tempfile
from functools import partial
from timeit import repeat

import numpy as np
import pyarrow as pa
from pyspark.ml import classification as mllib
from pyspark.sql import SparkSession

from benchmarks import data
from benchmarks.report import header, row
from sparkml_course import classification, serving


def _microseconds(call: partial[object], number: int) -> str:
    call()
    return f"{np.median(repeat(call, number=number, repeat=7)) / number * 1e6:,.0f}"


def time_serving(spark: SparkSession) -> None:
    vectors = data.frame(spark, partial(data.dense, 50), 20_000, seed=1).cache()
    rng = np.random.default_rng(0)
    table = {f"x{i}": rng.normal(size=20_000) for i in range(6)}
    table |= {f"c{i}": rng.integers(40, size=20_000).astype(str) for i in range(3)}
    label = table["x0"] * table["x1"] + table["c0"].astype(int) % 2 + rng.normal(size=20_000) > 0.5
    raw = spark.createDataFrame(pa.table(table | {"label": label}))
    vector = vectors.first().features
    header("Model", "Row", "Ours, microseconds", "PySpark's predictProbability")
    for name in "LogisticRegression", "GBTClassifier":
        peer = getattr(mllib, name)(maxIter=100).fit(vectors.limit(1000).cache())
        for form, rows, params, one in [
            ("50 numbers", vectors, {}, vector.toArray()),
            (
                "a dict of 6 numbers and 3 strings",
                raw,
                {"featureCols": list(table)},
                {n: v[0].item() for n, v in table.items()},
            ),
        ]:
            with tempfile.TemporaryDirectory() as folder:
                getattr(classification, name)(**params).fit(rows).save(folder)
                ours = partial(serving.load(folder).predict_proba, one)
            theirs = "" if params else _microseconds(partial(peer.predictProbability, vector), 20)
            row(name, form, _microseconds(ours, 1000), theirs)
