"""This benchmark times deep forests on public data, beside every peer."""

from collections.abc import Iterator, Sequence
from functools import partial
from threading import Timer
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.ml import classification as mllib
from pyspark.sql import SparkSession
from sklearn import ensemble

from benchmarks.public import TABLES, Table
from benchmarks.report import header, row, timed
from sparkml_course.classification import RandomForestClassifier

_NAMES = "flights", "covertype", "reuters", "fashion"
_TREES = 20
_MAX_SECONDS = 60


def _on_spark(spark: SparkSession, estimator: Any, table: Table) -> str:
    train = table.frame(spark, False).repartition(2).cache()
    train.count()
    limit = Timer(_MAX_SECONDS, spark.sparkContext.cancelAllJobs)
    if isinstance(estimator, mllib.RandomForestClassifier):
        limit.start()
    try:
        seconds, model = timed(partial(estimator.fit, train))
    except Py4JJavaError:
        if limit.finished.is_set():
            return f"over {_MAX_SECONDS} s"
        raise
    finally:
        limit.cancel()
        spark.catalog.clearCache()
    return f"{seconds:.1f} s, {table.score_spark(model, table.frame(spark, True)):.4f}"


def _in_process(estimator: Any, table: Table) -> str:
    seconds, model = timed(partial(estimator.fit, *table.part(False)))
    return f"{seconds:.1f} s, {table.score_local(model):.4f}"


def _forest(spark: SparkSession, table: Table) -> Iterator[str]:
    ours = RandomForestClassifier(
        numTrees=_TREES, maxDepth=-1, execution="jobs", **table.feature_params
    )
    yield _on_spark(spark, ours, table)
    peer = mllib.RandomForestClassifier(numTrees=_TREES, maxDepth=30, pruneTree=False)
    yield _on_spark(spark, peer, table.codes())
    yield _in_process(ensemble.RandomForestClassifier(_TREES, n_jobs=2), table.codes())


def compare_on_public_data(spark: SparkSession, names: Sequence[str]) -> None:
    list(_forest(spark, TABLES["spam"]()))  # warms all of them
    header("Data", "Ours", "MLlib", "scikit-learn")
    for name in names or _NAMES:
        table = TABLES[name]()
        row(f"{name} ({table.metric})", *_forest(spark, table))
