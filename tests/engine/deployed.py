"""Programs that need a Spark of their own; test_deployments.py runs each in a new process."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import SparkSession

from sparkml_course.classification import LogisticRegression, LogisticRegressionModel
from sparkml_course.engine.jobs import FileRows
from sparkml_course.regression import RidgeRegression
from tests.support import column_of, frame, problem, scores_of, staged_files


def executors(folder):
    """Two executor JVMs, one of which is killed in the middle of a fit."""
    builder = SparkSession.builder.master("local-cluster[2,1,1024]")
    builder = builder.config("spark.scheduler.minRegisteredResourcesRatio", "1.0")
    spark = builder.config("spark.ui.enabled", "false").getOrCreate()
    data = frame(spark, *problem(20_000, classes=3), partitions=4)
    expected = LogisticRegression(execution="local").fit(data)

    def executor_ids(blocks):
        import psutil

        return [next(p.pid for p in psutil.Process().parents() if p.name() == "java")]

    reduce, seen = FileRows.reduce, []

    def reduce_and_kill(rows, task, result_bytes=0):
        result = reduce(rows, task, result_bytes)
        if not seen:
            seen.extend(reduce(rows, executor_ids))
            os.kill(seen[0], signal.SIGKILL)
        return result

    FileRows.reduce = reduce_and_kill
    model = LogisticRegression(execution="jobs").fit(data)
    assert len(set(seen)) == 2, seen
    assert model.fitReport.passes > 3
    assert_allclose(scores_of(model, data), scores_of(expected, data), atol=1e-4)
    spark.stop()


def connect(folder):
    """Through a Connect server."""
    builder = SparkSession.builder.remote("local[2]").config("spark.local.dir", str(folder))
    builder = builder.config("spark.connect.grpc.binding.address", "127.0.0.1")
    spark = builder.config("spark.ui.enabled", "false").getOrCreate()
    assert type(spark).__module__.startswith("pyspark.sql.connect")
    x, y = problem(3000)
    data = frame(spark, x, np.array(["no", "yes"])[y.astype(int)], partitions=3, u=x[:, 0], v=y)
    model = LogisticRegression(execution="jobs").fit(data)
    local = LogisticRegression(execution="local").fit(data)
    assert model.fitReport.execution == "jobs"
    assert_allclose(model.coefficients, local.coefficients, atol=1e-5)
    assert not staged_files(folder)

    for saved in (local, model):
        saved.write().overwrite().save(f"{folder}/model")
    assert len(list(folder.glob("model/state-*"))) == 1
    loaded = LogisticRegressionModel.load(f"{folder}/model")
    assert_array_equal(scores_of(loaded, data), scores_of(model, data))

    piped = Pipeline(stages=[RidgeRegression(featureCols=["u", "label"], labelCol="v")]).fit(data)
    piped.save(f"{folder}/pipeline")
    assert_allclose(
        column_of(PipelineModel.load(f"{folder}/pipeline").transform(data)), y, atol=0.01
    )
    spark.stop()


def encrypted(folder):
    """With I/O encryption on, no rows are staged in clear."""
    builder = SparkSession.builder.master("local[2]").config("spark.local.dir", str(folder))
    builder = builder.config("spark.io.encryption.enabled", "true")
    spark = builder.config("spark.ui.enabled", "false").getOrCreate()
    data = frame(spark, *problem(3000))
    model, local = (LogisticRegression(execution=e).fit(data) for e in ("jobs", "local"))
    assert_allclose(model.coefficients, local.coefficients, atol=1e-5)
    assert list(folder.glob("blockmgr-*"))
    assert not list(folder.glob("**/sparkml-course"))
    spark.stop()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
