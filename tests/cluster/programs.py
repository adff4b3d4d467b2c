"""test_cluster.py submits these programs, which stand alone since executors lack the tests."""

import importlib.util
import os
import signal
import stat
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark import TaskContext
from pyspark.ml import Pipeline
from pyspark.ml.feature import StandardScaler
from pyspark.ml.functions import array_to_vector, vector_to_array
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_course import classification as C
from sparkml_course import regression as R
from sparkml_course.deep import DeepClassifier
from sparkml_course.engine import fitting
from sparkml_course.engine.execution import first_pass, loops, staging, tasks
from sparkml_course.engine.execution.stores import FileRows
from sparkml_course.errors import ClusterError
from sparkml_course.inspection import permutation_importance
from sparkml_course.tuning import CrossValidator

CLUSTER, FOLDER = map(Path, sys.argv[2:])
spark = SparkSession.builder.getOrCreate()


def rows(count):
    draws = [F.xxhash64("id", F.lit(n)) / 2.0**63 for n in range(4)]
    label = (draws[0] * draws[1] + draws[2] + draws[3] / 2 > 0).cast("double").alias("label")
    return spark.range(0, count, 1, 4).select("id", F.array(*draws[:3]).alias("features"), label)


def scores(model, data):
    name = "rawPrediction" if "rawPrediction" in model.transform(data).columns else "prediction"
    value = vector_to_array(F.col(name)) if name != "prediction" else F.col(name)
    return np.array(
        [
            row[1]
            for row in sorted(model.transform(data.where("id < 500")).select("id", value).collect())
        ]
    )


def staged():
    return list(CLUSTER.glob("worker*/**/sparkml-course/*"))


def executor_of_this_task():
    return next(parent for parent in psutil.Process().parents() if parent.name() == "java")


def assert_nothing_left():
    """Wait until no staged file, no cached data and no port that a task opened is left."""
    deadline = time.monotonic() + 20
    while True:
        shipped = [
            p for p in psutil.process_iter(["cwd", "name"]) if str(CLUSTER) in str(p.info["cwd"])
        ]
        ports = []
        for process in shipped:
            with suppress(psutil.NoSuchProcess):  # a cancelled task's worker may end at any moment
                if process.info["name"].startswith("python") and process.parent().name() != "java":
                    ports += [c for c in process.net_connections() if c.status == "LISTEN"]
        left = staged(), spark.sparkContext._jsc.getPersistentRDDs().size(), ports
        if left == ([], 0, []):
            return
        assert time.monotonic() < deadline, left
        time.sleep(0.5)


@contextmanager
def after_the_first_pass(action):
    """Call `action` once during a fit, with a function that runs a task on every shard."""
    reduce, done = FileRows.reduce, []

    def reduce_and_act(job_rows, task, result_bytes=0):
        result = reduce(job_rows, task, result_bytes)
        if not done:
            done.append(action(lambda other: reduce(job_rows, other)))
        return result

    with patch.object(FileRows, "reduce", reduce_and_act):
        yield
    assert done


def once(name):
    """Return True to the first task that asks under this name, and False to the others."""
    try:
        (FOLDER / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@contextmanager
def in_the_second_segment(name, action):
    """Run segments of one step, and call `action` on the last rank once two are done."""
    run_segment, log = loops.run_segment, FOLDER / f"{name}-starts"

    def segment(loop, state, seconds, communicator, blocks, driver):
        if not communicator.rank:
            with log.open("a") as file:
                file.write(f"{state.progress[0]} ")
        if state.progress[0] == 2 and communicator.rank == communicator.size - 1 and once(name):
            action()
            time.sleep(60)
        return run_segment(loop, state, 0, communicator, blocks)

    with patch.object(loops, "run_segment", segment):
        yield
    starts = list(map(int, log.read_text().split()))
    assert (FOLDER / name).exists()
    assert starts == sorted(starts)  # it never began again from nothing
    assert 2 in starts


def faults():
    data = rows(40_000)
    logistic = C.LogisticRegression(execution="jobs")
    boosting = C.GBTClassifier(maxIter=4, idCol="id", subsamplingRate=0.5)
    network = C.MultilayerPerceptronClassifier(
        maxIter=3, hiddenLayers=[8], idCol="id", execution="barrier"
    )
    expected = {
        estimator: scores(estimator.fit(data), data) for estimator in (logistic, boosting, network)
    }
    boosting.setExecution("barrier")

    def check(estimator):
        assert_allclose(scores(estimator.fit(data), data), expected[estimator], atol=1e-9)

    def check_executors(on_shards):
        locations = on_shards(
            lambda _: [(executor_of_this_task().pid, sys.modules["sparkml_course"].__file__)]
        )
        assert len({pid for pid, _ in locations}) == 2
        # Only what was shipped: not the driver's other packages, nor the checkout beside them.
        assert not any(on_shards(lambda _: [importlib.util.find_spec("clevercsv")]))
        assert all(file.startswith(str(CLUSTER)) for _, file in locations), locations
        assert {stat.S_IMODE(path.stat().st_mode) for path in staged()} == {0o600}
        assert {stat.S_IMODE(path.parent.stat().st_mode) for path in staged()} == {0o700}
        return locations[0][0]

    for action in (
        lambda _: [path.unlink() for path in staged()],
        lambda on_shards: on_shards(
            lambda _: [once("worker") and os.kill(os.getpid(), signal.SIGKILL)]
        ),
    ):
        with after_the_first_pass(action):
            check(logistic)
    assert (FOLDER / "worker").exists()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, expected))
    with in_the_second_segment("network", lambda: os.kill(os.getpid(), signal.SIGKILL)):
        check(network)
    assert_nothing_left()
    check_interruptions(data)
    with after_the_first_pass(
        lambda on_shards: os.kill(check_executors(on_shards), signal.SIGKILL)
    ):
        check(logistic)
    while (
        spark.sparkContext.defaultParallelism < 2
        or spark.sparkContext._jsc.sc().getExecutorIds().size() < 2
    ):
        time.sleep(0.5)
    with in_the_second_segment("boosting", lambda: executor_of_this_task().kill()):
        check(boosting)


def during_a_job(action):
    """Call `action` while a stage is active, since Spark cancels only what is running."""
    time.sleep(6)
    while not spark.sparkContext.statusTracker().getActiveStageIds():
        pass
    action()


def check_interruptions(data):
    """Check that a full disk, a cancelled job and Ctrl-C each end a fit cleanly."""

    class OnAFullDisk(first_pass.FirstPass):
        def __call__(self, batches):
            add = staging.StagingWriter.add

            def write(writer, block):
                add(writer, block)
                Path("/dev/full").write_text("x")

            with patch.object(staging.StagingWriter, "add", write):
                yield from first_pass.FirstPass.__call__(self, batches)

    with (
        patch.object(fitting, "FirstPass", OnAFullDisk),
        pytest.raises(ClusterError, match="disk is full"),
    ):
        C.LogisticRegression(execution="jobs").fit(data)
    assert_nothing_left()
    interrupt = (lambda: os.kill(os.getpid(), signal.SIGINT)), KeyboardInterrupt, None
    for execution in "jobs", "barrier":
        for end, error_type, message in (
            interrupt,
            (spark.sparkContext.cancelAllJobs, ClusterError, "cancelled"),
        ):
            started = time.monotonic()
            threading.Thread(target=during_a_job, args=[end]).start()
            with pytest.raises(error_type, match=message):
                C.GBTClassifier(maxIter=1_000_000, rowSampling="none", execution=execution).fit(
                    data
                )
            assert time.monotonic() - started < 60
            assert_nothing_left()


def speculation():
    data, boosting = (
        rows(20_000),
        C.GBTClassifier(maxIter=2, maxDepth=2, idCol="id", rowSampling="none"),
    )
    expected, run_pass = scores(boosting.fit(data), data), tasks.run_pass

    def straggling(open_shards, task, batches):
        context = TaskContext.get()
        if context.attemptNumber():
            (FOLDER / "speculated").touch()
        results = list(run_pass(open_shards, task, batches))
        if context.partitionId() and any(once(f"slow{n}") for n in range(4)):
            time.sleep(4)
        yield from results

    with patch.object(tasks, "run_pass", straggling):
        assert_array_equal(scores(boosting.setExecution("jobs").fit(data), data), expected)
    assert (FOLDER / "speculated").exists()


def connect():
    assert type(spark).__module__.startswith("pyspark.sql.connect")
    data = rows(2000)
    data.write.parquet(f"{FOLDER}/in")
    stream = spark.readStream.schema(data.schema).parquet(f"{FOLDER}/in")
    for estimator, name, values in [
        (R.RidgeRegression(), "regParam", [0.01, 9.0]),
        (C.LogisticRegression(), "regParam", [0.01, 9.0]),
        (C.QuadraticDiscriminantAnalysis(), "shrinkage", [0.5]),
        (C.KNNClassifier(), "k", [1, 25]),
        (C.KernelSVC(numComponents=20, loss="squaredHinge"), "regParam", [0.01]),
        (C.RandomForestClassifier(numTrees=2), "maxDepth", [3]),
        (C.GBTClassifier(maxDepth=1), "maxIter", [1, 2]),
        (C.MultilayerPerceptronClassifier(hiddenLayers=[4]), "maxIter", [2]),
        (DeepClassifier(numChannels=4), "maxIter", [2]),
        (C.BaggingClassifier(estimator=C.NaiveBayes()), "numEstimators", [2]),
    ]:
        grid = [{estimator.getParam(name): value} for value in values]
        path = f"{FOLDER}/{estimator.uid}"
        validator = CrossValidator(
            estimator=estimator.setIdCol("id"), estimatorParamMaps=grid, numFolds=2
        )
        local, tuned = validator.fit(data), validator.fit(data, {estimator.execution: "jobs"})
        assert tuned.bestModel.fitReport.execution == "jobs"
        assert_allclose(tuned.avgMetrics, local.avgMetrics, rtol=1e-4)
        tuned.save(path)
        assert_allclose(scores(type(tuned).load(path), data), scores(local, data), atol=1e-3)
    writer = tuned.transform(stream).writeStream.format("memory").queryName("scored")
    writer.trigger(availableNow=True).start().awaitTermination()
    assert sorted(spark.table("scored").select("id", "prediction").collect()) == sorted(
        tuned.transform(data).select("id", "prediction").collect()
    )
    assert permutation_importance(tuned, data).index[0] == "features_2"
    stages = [
        StandardScaler(inputCol="vector", outputCol="scaled"),
        C.NaiveBayes(featuresCol="scaled"),
    ]
    piped = CrossValidator(estimator=Pipeline(stages=stages), numFolds=2).fit(
        data := data.withColumn("vector", array_to_vector("features"))
    )
    piped.save(f"{FOLDER}/piped")
    assert_array_equal(scores(type(piped).load(f"{FOLDER}/piped"), data), scores(piped, data))
    assert not staged()


globals()[sys.argv[1]]()
spark.stop()
