"""This benchmark times boosting and deep forests on public data, beside every peer."""

from collections.abc import Iterator, Sequence
from functools import partial
from threading import Timer
from typing import Any

import lightgbm
from py4j.protocol import Py4JJavaError
from pyspark.ml import classification as mllib
from pyspark.sql import SparkSession
from scipy import sparse
from sklearn import ensemble
from xgboost.spark import SparkXGBClassifier

from benchmarks.public import TABLES, Table
from benchmarks.report import header, row, timed
from sparkml_course.classification import GBTClassifier, RandomForestClassifier

ROUNDS = {"flights": 100, "covertype": 100, "reuters": 100, "fashion": 5}
_TREES = 20
_MAX_SECONDS = 60


def _on_spark(spark: SparkSession, estimator: Any, table: Table) -> str:
    train = table.frame(spark, False).repartition(2).cache()
    train.count()
    limit = Timer(_MAX_SECONDS, spark.sparkContext.cancelAllJobs)
    if isinstance(estimator, mllib.GBTClassifier | mllib.RandomForestClassifier):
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


def _xgboost(rounds: int, table: Table) -> Any:
    form = {"enable_sparse_data_optim": True, "missing": 0.0} if sparse.issparse(table.x) else {}
    shape = {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0, "learning_rate": 0.1}
    return SparkXGBClassifier(num_workers=2, n_estimators=rounds, **shape, **form)


def _boosting(spark: SparkSession, table: Table, rounds: int) -> Iterator[str]:
    ours = GBTClassifier(maxIter=rounds, **table.feature_params)
    yield _on_spark(spark, ours, table)
    yield _on_spark(spark, _xgboost(rounds, table), table.codes())
    peer = mllib.GBTClassifier(maxIter=rounds, maxBins=255)
    yield _on_spark(spark, peer, table.codes()) if table.metric == "AUC" else "two classes only"
    yield _in_process(lightgbm.LGBMClassifier(n_estimators=rounds, n_jobs=2, verbose=-1), table)


def _forest(spark: SparkSession, table: Table) -> Iterator[str]:
    ours = RandomForestClassifier(
        numTrees=_TREES, maxDepth=-1, execution="jobs", **table.feature_params
    )
    yield _on_spark(spark, ours, table)
    yield ""
    peer = mllib.RandomForestClassifier(numTrees=_TREES, maxDepth=30, pruneTree=False)
    yield _on_spark(spark, peer, table.codes())
    yield _in_process(ensemble.RandomForestClassifier(_TREES, n_jobs=2), table.codes())


def compare_on_public_data(spark: SparkSession, names: Sequence[str]) -> None:
    small = TABLES["spam"]()
    list(_boosting(spark, small, 2)), list(_forest(spark, small))  # warms all of them
    header("Data", "Work", "Ours", "xgboost.spark", "MLlib", "LightGBM or scikit-learn")
    for name in names or ROUNDS:
        table, rounds = TABLES[name](), ROUNDS.get(name, 100)
        row(f"{name} ({table.metric})", f"{rounds} rounds", *_boosting(spark, table, rounds))
        row("", f"{_TREES} deep trees", *_forest(spark, table))
