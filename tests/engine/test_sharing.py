"""Large values are freed once nothing can use them, and not before."""

import gc
import os
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sparkml_course.engine.runtime import broadcasts
from sparkml_course.regression import KNNRegressor
from tests.engine.support import fit_on
from tests.support import column_of, frame, problem


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *problem(1500, width=100, classes=0))


@pytest.fixture
def blocks(scratch):
    """Give a function that lists the files in which Spark holds Python broadcasts."""
    return lambda: set(scratch.glob("blockmgr-*/*/broadcast_*_python"))


def files(spark):
    return set(os.listdir(spark.sparkContext._temp_dir))


def collect_garbage(spark):
    gc.collect()
    time.sleep(1.1)  # Py4J lets go of the JVM's objects once a second
    spark._jvm.System.gc()


def test_a_model_is_freed_after_the_last_dataframe_that_uses_it(spark, data, blocks):
    blocks_before, files_before = blocks(), files(spark)
    model = KNNRegressor(k=1).fit(data)
    scored = model.transform(data.where("row < 5")).select("row", "label", "prediction")
    added = blocks() - blocks_before
    del model
    collect_garbage(spark)
    assert added & blocks()
    assert_array_equal(column_of(scored), column_of(scored, "label"))
    del scored
    deadline = time.monotonic() + 60
    while added & blocks():
        assert time.monotonic() < deadline
        collect_garbage(spark)
    assert files(spark) == files_before


def test_a_stream_outlives_its_model(spark, data, tmp_path):
    data.where("row < 5").write.parquet(str(tmp_path / "in"))
    source = spark.readStream.schema(data.schema).parquet(str(tmp_path / "in"))
    writer = KNNRegressor(k=1).fit(data).transform(source).writeStream.format("parquet")
    collect_garbage(spark)
    writer = writer.option("checkpointLocation", str(tmp_path / "state"))
    assert writer.trigger(availableNow=True).start(str(tmp_path / "out")).awaitTermination(120)
    scored = spark.read.parquet(str(tmp_path / "out"))
    assert_array_equal(column_of(scored), column_of(data.where("row < 5"), "label"))


def test_a_fit_frees_what_it_shared_and_leaves_no_file_of_a_large_task(spark, blocks):
    data, files_before = frame(spark, *problem(50, classes=0)), files(spark)
    large = np.arange(200_000.0)

    def learn(training):
        before = blocks()
        shared = training.rows.share(large)
        added = blocks() - before
        total = training.rows.reduce(lambda _: shared().sum() + large.sum())
        return shared, added, total

    _still_referenced, added, total = fit_on(data, learn)
    assert total == pytest.approx(4 * large.sum())
    assert added
    deadline = time.monotonic() + 60
    while added & blocks():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert files(spark) == files_before


def test_a_large_task_leaves_the_jvm_as_soon_as_its_pass_ends(spark, monkeypatch):
    data, large = frame(spark, *problem(50, classes=0)), np.arange(200_000.0)
    broadcast, variables = (
        broadcasts.broadcast,
        [],
    )  # referenced, so Spark's cleaner cannot free them

    def recording(*arguments):
        variables.append(broadcast(*arguments))
        return variables[-1]

    def learn(training):
        total = training.rows.reduce(lambda _: large[1])
        sums = training.rows.shuffle(
            lambda _: [([0], large[2])], lambda _, pieces: sum(pieces) + large[3], 1, 0
        )
        return total, sums, [variable._jbroadcast.isValid() for variable in variables]

    monkeypatch.setattr(broadcasts, "broadcast", recording)
    assert fit_on(data, learn) == (2, [7], [False] * 3)
