"""Measure time and memory on a cluster as the rows grow.

Usage: scripts/submit conf/standalone.conf benchmarks/cluster.py [WORK ...]

This file makes its own rows, since executors cannot import the benchmarks package.
"""

import sys
import threading
from pathlib import Path

import psutil
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course import classification as C

spark = SparkSession.builder.getOrCreate()


def dense(rows: int, partitions: int = 16) -> DataFrame:
    x = [F.rand(seed) - 0.5 for seed in range(50)]
    frame = spark.range(rows, numPartitions=partitions).select(F.array(*x).alias("features"))
    score = F.expr("4 * features[0] + 12 * features[1] * features[2] + 2 * features[3]")
    return frame.withColumn("label", score + F.randn(99) > 0)


def words(rows: int) -> DataFrame:
    """Return rows with 20 of 2^24 features each, whose frequencies follow Zipf's law."""

    def generate(batches):  # type: ignore[no-untyped-def]
        import numpy as np
        import pyarrow as pa
        from scipy import sparse

        from sparkml_course.engine.frames.vectors import vector_array

        for first, count in [(batch["id"][0].as_py(), len(batch)) for batch in batches]:
            rng = np.random.default_rng(first)
            columns = (2 ** (24 * rng.random(count * 20))).astype(np.int64) * 40503 % 2**24
            score = np.sin(columns).reshape(count, 20).sum(axis=1) / 2 + rng.logistic(size=count)
            x = sparse.csr_array(
                (np.ones(len(columns)), columns, np.arange(count + 1) * 20), (count, 2**24)
            )
            x.sum_duplicates()
            yield pa.record_batch([vector_array(x), pa.array(score > 0)], ["features", "label"])

    schema = T.StructType().add("features", VectorUDT()).add("label", "boolean")
    return spark.range(rows, numPartitions=16).mapInArrow(generate, schema)


def watch(peaks: list[int], ended: threading.Event) -> None:
    """Record the peak memory of the driver's Python and of any worker, and the peak disk use."""
    while not ended.wait(0.5):
        processes = list(psutil.process_iter(["cmdline", "memory_info"]))
        workers = [
            p.info["memory_info"].rss
            for p in processes
            if "pyspark.daemon" in (p.info["cmdline"] or ())
        ]
        disk = psutil.disk_usage(str(Path.cwd())).used
        peaks[:] = map(
            max,
            peaks,
            (psutil.Process().memory_info().rss, max(workers, default=0), disk),
            strict=True,
        )


WORKS = {
    "logistic": (C.LogisticRegression(regParam=1e-4), dense),
    "lda": (C.LinearDiscriminantAnalysis(), dense),
    "forest": (C.RandomForestClassifier(numTrees=10, maxDepth=8), dense),
    "boosting": (C.GBTClassifier(maxDepth=6), dense),
    "partitions": (C.LogisticRegression(regParam=1e-4), lambda rows: dense(rows, 2000)),
    "sparse": (C.LogisticRegression(regParam=0.1), words),
}
print(
    "| Work | Rows | Seconds | Execution, passes | Driver, MB | Worker, MB | Disk, GB |\n"
    + "| --- " * 7
    + "|"
)
for name in sys.argv[1:] or WORKS:
    estimator, make = WORKS[name]
    estimator.fit(dense(300_000))  # starts the workers, and compiles
    for rows in (2_000_000, 20_000_000)[name in ("partitions", "sparse") :]:
        peaks, ended, before = [0, 0, 0], threading.Event(), psutil.disk_usage(str(Path.cwd())).used
        threading.Thread(target=watch, args=[peaks, ended], daemon=True).start()
        report = estimator.fit(make(rows)).fitReport
        ended.set()
        timing = f"{report.seconds:.1f} | {report.execution}, {report.passes}"
        used = f"{peaks[0] >> 20} | {peaks[1] >> 20} | {max(peaks[2] - before, 0) / 2**30:.1f}"
        print(f"| {name} | {rows:,} | {timing} | {used} |", flush=True)
