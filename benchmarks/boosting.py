"""These benchmarks time boosting on checked samples, beside its peers and exact boosting."""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from pyspark.find_spark_home import _find_spark_home
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy.sparse import issparse
from sklearn.metrics import log_loss
from xgboost.spark import SparkXGBClassifier

from benchmarks import data
from benchmarks.public import TABLES
from benchmarks.report import arrays, header, row, timed
from sparkml_course.base.estimator import learners_of
from sparkml_course.classification import GBTClassifier
from sparkml_course.numerics.matrices import Array
from sparkml_course.regression import GBTRegressor
from tests.support import training

ROWS = 2_000_000
_TALL = partial(data.dense, 50)
_PUBLIC_ROUNDS = {"flights": 100, "covertype": 100, "reuters": 100, "fashion": 10}
_LEVELS = 5000, 2000, 500


def _frames(
    spark: SparkSession, make: Callable[[int, int], DataFrame], rows: int
) -> list[DataFrame]:
    """Return cached training rows, and test rows."""
    spark.catalog.clearCache()
    train = make(rows, 1).cache()
    train.count()
    return [train, make(ROWS // 2, 2)]


def _loss(scored: DataFrame) -> float:
    """Return the log loss of a classifier, or the mean squared error of a regressor."""
    if "probability" not in scored.columns:
        return scored.agg(F.avg((F.col("prediction") - F.col("label")) ** 2)).first()[0]
    probability = F.get(vector_to_array("probability"), F.col("label").cast("int"))
    return scored.agg(F.avg(-F.log(probability))).first()[0]


def _cells(estimator: Any, train: DataFrame, test: DataFrame) -> list[str]:
    """Fit once, and return the seconds, the held-out loss and, if it is ours, how the fit ran."""
    seconds, model = timed(partial(estimator.fit, train))
    cells = [f"{seconds:.1f}", f"{_loss(model.transform(test)):.5f}", "", ""]
    if report := getattr(model, "fitReport", None):
        sizes = report.sampleSizes
        cells[2:] = f"{report.execution}, {report.passes}", f"{sizes[0]:,} to {sizes[-1]:,}"
    return cells


def _tall(spark: SparkSession) -> None:
    """Time every way to run the same fit. Each other kind of session gets its own process."""
    header("By", "Seconds", "Log loss", "Execution, passes", "Sample rows")
    train, test = _frames(spark, partial(data.frame, spark, _TALL), ROWS)
    ours = partial(GBTClassifier, maxDepth=6)
    xgboost = partial(
        SparkXGBClassifier, num_workers=2, max_depth=6, learning_rate=0.1, max_bin=255
    )
    for warm_up in (ours(maxIter=10), ours(maxIter=1, rowSampling="none"), xgboost(n_estimators=1)):
        warm_up.fit(train)
    row("Ours", *_cells(ours(), train, test))
    row("xgboost.spark", *_cells(xgboost(n_estimators=100), train, test))
    row('Ours, `execution="jobs"`', *_cells(ours(execution="jobs"), train, test))
    row('Ours, `rowSampling="none"`', *_cells(ours(rowSampling="none"), train, test))
    peer = lightgbm.LGBMClassifier(max_depth=6, num_leaves=64, n_jobs=2, verbose=-1)
    seconds, model = timed(partial(peer.fit, *arrays(train)))
    x, y = arrays(test)
    row(
        "LightGBM, in memory",
        f"{seconds:.1f}",
        f"{log_loss(y, model.predict_proba(x)):.5f}",
        "",
        "",
    )
    spark.catalog.clearCache()
    for name in _SESSIONS:
        with tempfile.TemporaryDirectory() as home:
            # A local cluster's workers write under SPARK_HOME, so they get a scratch one.
            for part in ("bin", "jars", "python"):
                Path(home, part).symlink_to(Path(_find_spark_home(), part))
            Path(home, "RELEASE").touch()
            variables = {
                "SPARK_HOME": home,
                "SPARK_SCALA_VERSION": "2.13",
                "PYTHONPATH": os.getcwd(),
            }
            subprocess.run(
                [sys.executable, "-m", __name__, name], env=os.environ | variables, check=True
            )


_SESSIONS = {
    "dynamic allocation": {
        "spark.master": "local-cluster[2,1,3072]",
        "spark.executor.memory": "3g",
        "spark.dynamicAllocation.enabled": "true",
    },
    "Spark Connect": {
        "spark.remote": "local[2]",
        "spark.driver.memory": "6g",
        "spark.connect.grpc.binding.address": "127.0.0.1",
    },
}


def _in_other_session(name: str) -> None:
    settings = {**_SESSIONS[name], "spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    train, test = _frames(spark, partial(data.frame, spark, _TALL), ROWS)
    GBTClassifier(maxDepth=6, maxIter=10).fit(train)
    row(f"Ours, under {name}", *_cells(GBTClassifier(maxDepth=6), train, test))
    spark.stop()


def _public(spark: SparkSession) -> None:
    """Time trees of 31 leaves on public data. Each cell holds the seconds and the log loss."""
    header("Data", "Rounds", "Ours", "xgboost.spark", "LightGBM, in memory")
    shape = {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0, "learning_rate": 0.1}
    for name, rounds in _PUBLIC_ROUNDS.items():
        table, cells = TABLES[name](), []
        form = {"enable_sparse_data_optim": True, "missing": 0.0} if issparse(table.x) else {}
        for source, estimator, param in (
            (table, GBTClassifier(**table.feature_params), "maxIter"),
            (table.codes(), SparkXGBClassifier(num_workers=2, **shape, **form), "n_estimators"),
        ):
            train = source.frame(spark, False).repartition(2).cache()
            estimator.fit(train, {estimator.getParam(param): 1})
            timed_fit = estimator.copy({estimator.getParam(param): rounds})
            cells.append("{} s, {}".format(*_cells(timed_fit, train, source.frame(spark, True))))
            spark.catalog.clearCache()
        peer = lightgbm.LGBMClassifier(n_estimators=rounds, n_jobs=2, verbose=-1)
        seconds, model = timed(partial(peer.fit, *table.part(False)))
        x, y = table.part(True)
        row(name, rounds, *cells, f"{seconds:.1f} s, {log_loss(y, model.predict_proba(x)):.5f}")


def _rare(rng: np.random.Generator, rows: int) -> tuple[Array, Array]:
    x, score = data.curved(30, rng, rows)
    return x, score / 2 - 6.5


def _heavy_tailed(spark: SparkSession, rows: int, seed: int) -> DataFrame:
    """Return labels whose noise follows Student's t on three degrees of freedom."""
    chi_squared = sum(F.randn(10 * seed + i) ** 2 for i in range(3))
    noise = F.randn(10 * seed + 3) / F.sqrt(chi_squared / 3)
    frame = data.frame(spark, partial(data.curved, 30), rows, seed)
    return frame.withColumn("label", F.col("value") + 3 * noise)


def _level_effects(spark: SparkSession, rows: int, seed: int) -> DataFrame:
    """Return 20 numbers and three categories, each level of which moves the log-odds a little."""
    frame = data.frame(spark, partial(data.curved, 20), rows, seed)
    score = F.col("value") / 4
    for index, count in enumerate(_LEVELS):
        frame = frame.withColumn(
            f"c{index}", F.floor(F.rand(10 * seed + index) * count).cast("string")
        )
        score += F.xxhash64(f"c{index}", F.lit(index)) / 2.0**63 * 0.7
    return frame.withColumn(
        "label", (F.rand(10 * seed + 9) < 1 / (1 + F.exp(-score))).cast("double")
    )


def _beside_exact(name: str, spark: SparkSession) -> None:
    """Time a problem that is hard for sampling, with and without it."""
    columns = ["features", *(f"c{index}" for index in range(len(_LEVELS)))]
    make, rows, estimator = {
        "rare": (partial(data.frame, spark, _rare), ROWS, GBTClassifier()),
        "levels": (partial(_level_effects, spark), ROWS, GBTClassifier(featureCols=columns)),
        "heavy-tails": (partial(_heavy_tailed, spark), ROWS, GBTRegressor()),
        "large-trees": (
            partial(data.frame, spark, partial(data.curved, 8)),
            2_100_000,
            GBTClassifier(maxIter=1000, maxLeaves=255),
        ),
    }[name]
    train, test = _frames(spark, make, rows)
    header(name, "Seconds", "Loss", "Execution, passes", "Sample rows")
    estimator.copy().setMaxIter(1).fit(train)
    for sampling in ("auto", "none"):
        row(sampling, *_cells(estimator.setRowSampling(sampling), train, test))


def _tiny(spark: SparkSession) -> None:
    """Time 50 trees on 300 rows in this process, as for one of many groups."""
    header("Features", "Ours, ms", "LightGBM, ms")
    for width in (3, 10):
        x, score = data.curved(width, np.random.default_rng(0), 300)
        (learner,) = learners_of([GBTRegressor(maxIter=50, minInstancesPerNode=20)])
        ours = partial(learner.fit, training(x, score, False, shards=1), ())
        peer = lightgbm.LGBMRegressor(n_estimators=50, n_jobs=1, verbose=-1)
        times = (
            min(timeit.repeat(fit, number=20)) / 20 for fit in (ours, partial(peer.fit, x, score))
        )
        row(width, *(f"{1000 * seconds:.1f}" for seconds in times))


COMPARISONS: dict[str, Callable[[SparkSession], None]] = {
    "tall": _tall,
    "public": _public,
    "tiny": _tiny,
    **{
        name: partial(_beside_exact, name)
        for name in ("rare", "levels", "heavy-tails", "large-trees")
    },
}


def compare_boosting(spark: SparkSession, names: Sequence[str]) -> None:
    for name in names or COMPARISONS:
        COMPARISONS[name](spark)


if __name__ == "__main__":
    _in_other_session(sys.argv[1])
