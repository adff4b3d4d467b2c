"""These programs need a Spark of their own; test_deployments.py runs each in a new process."""

import gc
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import SparkSession

from sparkml_course.classification import (
    AdaBoostClassifier,
    GBTClassifier,
    KNNClassifier,
    LogisticRegression,
    LogisticRegressionModel,
    RandomForestClassifier,
)
from sparkml_course.engine import fitting
from sparkml_course.engine.execution import checkpoints, loops
from sparkml_course.engine.execution.stores import FileRows
from sparkml_course.engine.runtime import broadcasts
from sparkml_course.errors import InputError
from sparkml_course.evaluation import ClassificationEvaluator
from sparkml_course.models.trees.core.boosting.sampled_rows import SampledRows
from sparkml_course.regression import RandomForestRegressor, RidgeRegression
from sparkml_course.tuning import TrainValidationSplit
from tests.support import (
    assert_same_trees,
    column_of,
    frame,
    problem,
    sample_from,
    scores_of,
    staged_files,
)


def _cluster(settings=None):
    builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings or {})
    builder = builder.config("spark.scheduler.minRegisteredResourcesRatio", "1.0")
    return builder.config("spark.ui.enabled", "false").getOrCreate()


def executor_pids(blocks):
    import psutil

    return [next(p.pid for p in psutil.Process().parents() if p.name() == "java")]


def _check_trees(data, boosting):
    for estimator, execution in [
        (GBTClassifier(maxIter=2, maxDepth=2), boosting),
        (GBTClassifier(maxIter=2, maxDepth=2, rowSampling="none"), boosting),
        (RandomForestClassifier(numTrees=3, idCol="row"), "jobs"),
    ]:
        model, local = (estimator.setExecution(e).fit(data) for e in (execution, "local"))
        assert model.fitReport.execution == execution
        assert_array_equal(scores_of(model, data), scores_of(local, data))


def executors(folder):
    """One of two executor JVMs is killed in the middle of a fit."""
    spark = _cluster()
    data = frame(spark, *problem(20_000, classes=3), partitions=4)
    expected = LogisticRegression(execution="local").fit(data)

    reduce, seen = FileRows.reduce, []

    def reduce_and_kill(rows, task, result_bytes=0):
        result = reduce(rows, task, result_bytes)
        if not seen:
            seen.extend(reduce(rows, executor_pids))
            os.kill(seen[0], signal.SIGKILL)
        return result

    FileRows.reduce = reduce_and_kill
    model = LogisticRegression(execution="jobs").fit(data)
    assert len(set(seen)) == 2, seen
    assert model.fitReport.passes > 3
    assert_allclose(scores_of(model, data), scores_of(expected, data), atol=1e-4)
    spark.stop()


def shuffled(folder):
    """An executor is killed between fitting and scoring, and its rows come back in a new order."""
    spark, rng = _cluster(), np.random.default_rng(0)
    rows = frame(spark, rng.normal(size=(4000, 2)), rng.integers(2, size=4000), partitions=8)
    reduce, passes = FileRows.reduce, []

    def kill_and_reduce(job_rows, task, result_bytes=0):
        passes.append(job_rows)
        if len(passes) == 4:  # after the folds, the data statistics and the fit
            os.kill(reduce(job_rows, executor_pids)[0], signal.SIGKILL)
        return reduce(job_rows, task, result_bytes)

    FileRows.reduce = kill_and_reduce
    nearest = KNNClassifier(k=1, execution="jobs")
    validator = TrainValidationSplit(estimator=nearest, evaluator=ClassificationEvaluator())

    def reorder(batches):  # as a shuffle may, but need not
        return (batch.take(np.random.default_rng().permutation(len(batch))) for batch in batches)

    rows = rows.repartition(2, "row").mapInArrow(reorder, rows.schema)
    (accuracy,) = validator.fit(rows).validationMetrics
    assert len(set(passes)) == 2  # the fit started again
    assert 0.44 < accuracy < 0.56, accuracy
    spark.stop()


def barrier(folder):
    """Boosting runs on two executor JVMs, one of which dies after a checkpoint."""
    spark = _cluster()
    data = frame(spark, *problem(20_000, classes=3), partitions=4)
    estimator = GBTClassifier(maxIter=4, idCol="row", subsamplingRate=0.5)
    expected, run_segment = estimator.setExecution("local").fit(data), loops.run_segment

    def dying(loop, state, seconds, communicator, blocks, driver):
        import psutil

        def step(rows, now):
            if not (folder / "killed").exists():
                time.sleep(1.5)  # the driver looks for a checkpoint every second
                if now.progress[0] == 2 and communicator.rank:
                    (folder / "killed").touch()
                    next(p for p in psutil.Process().parents() if p.name() == "java").kill()
                    time.sleep(60)
            return loop.step(rows, now)

        (folder / f"from-{state.progress[0]}").touch()
        return run_segment(replace(loop, step=step), state, seconds, communicator, blocks, driver)

    loops.run_segment, checkpoints.INTERVAL_SECONDS = dying, 0
    model = estimator.setExecution("barrier").fit(data)
    assert (folder / "killed").exists()
    assert list(folder.glob("from-[12]"))
    assert_same_trees(model._state.trees, expected._state.trees)
    spark.stop()


def sampled(folder):
    """One of two executor JVMs is killed while the driver grows trees on its second sample."""
    spark, patches = _cluster(), pytest.MonkeyPatch()
    sample_from(patches, 5000)
    data = frame(spark, *problem(20_000), partitions=4)
    estimator = GBTClassifier(maxIter=12, maxDepth=2)
    expected, grow, calls = estimator.fit(data), SampledRows.grow, []

    def killing(rows, *arguments):
        calls.append(rows._rows.reduce(executor_pids))
        if len(calls) == 2:
            os.kill(calls[0][0], signal.SIGKILL)
        return grow(rows, *arguments)

    patches.setattr(SampledRows, "grow", killing)
    model = estimator.setExecution("jobs").fit(data)
    assert calls[0][0] not in calls[-1]
    assert max(model.fitReport.sampleSizes) < 10_000
    assert_same_trees(model._state.trees, expected._state.trees)
    spark.stop()


def dynamic(folder):
    """No barrier stage can run, and there are more partitions than slots."""
    spark = _cluster({"spark.dynamicAllocation.enabled": "true"})
    data, estimator = frame(spark, *problem(3000), partitions=5), AdaBoostClassifier(maxIter=20)
    expected = estimator.fit(data)
    fitting.SAMPLE_BYTES = 1000
    model = estimator.fit(data)
    assert model.fitReport.execution == "jobs"
    assert_same_trees(model._state.trees, expected._state.trees)
    with pytest.raises(InputError, match="dynamic allocation"):
        estimator.setExecution("barrier").fit(data)
    spark.stop()


def _live_heap_bytes(spark):
    time.sleep(2)  # Py4J releases objects in a thread of its own
    spark._jvm.System.gc()
    runtime = spark._jvm.java.lang.Runtime.getRuntime()
    return runtime.totalMemory() - runtime.freeMemory()


def small_results(folder):
    """A forest far larger than spark.driver.maxResultSize is fitted, saved and scored."""
    builder = SparkSession.builder.master("local[2]").config("spark.driver.maxResultSize", "64m")
    spark = builder.config("spark.ui.enabled", "false").getOrCreate()
    x, y = problem(40_000)[0], np.random.default_rng(0).normal(size=40_000)
    data = frame(spark, x, y)
    model = RandomForestRegressor(execution="jobs").fit(data)
    assert model._state.trees.nbytes > 150 << 20
    before = _live_heap_bytes(spark)
    gc.disable()  # the save must not count on Python's collector to free the JVM's copies
    model.save(f"{folder}/model")
    assert _live_heap_bytes(spark) - before < 150 << 20
    gc.enable()
    loaded = type(model).load(f"{folder}/model")
    assert_same_trees(loaded._state.trees, model._state.trees)
    assert np.corrcoef(column_of(loaded.transform(data)), y)[0, 1] > 0.8
    spark.stop()


def connect(folder):
    """Fits, folds, saves and loads work through a Spark Connect server."""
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
    broadcasts.SMALL_BYTES = 100
    _check_trees(data, "jobs")
    assert not staged_files(folder)

    splitter = TrainValidationSplit(estimator=LogisticRegression())
    assigned = splitter.assignFolds(data.repartition(3))
    sides = [column_of(assigned.where(f"fold = {fold}"), "row") for fold in (-1, 0)]
    assert (len(sides[1]), sorted(np.concatenate(sides))) == (750, list(range(3000)))
    with pytest.raises(InputError, match="other rows each time"):
        splitter.assignFolds(data.selectExpr("*", "current_timestamp()"))
    assert len({broadcasts.share(spark, x.copy()).args for _ in range(2)}) == 1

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
    broadcasts.SMALL_BYTES = 100
    _check_trees(data, "barrier")
    assert list(folder.glob("blockmgr-*"))
    assert not list(folder.glob("**/sparkml-course"))
    spark.stop()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
