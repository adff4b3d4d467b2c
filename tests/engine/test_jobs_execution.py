"""These tests stress the `jobs` execution, in local mode."""

import io
import logging
import os
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark import TaskContext
from pyspark.sql import functions as F
from scipy import sparse

from sparkml_course.classification import LogisticRegression
from sparkml_course.engine import fitting
from sparkml_course.engine.execution import layout, staging, stores
from sparkml_course.engine.runtime import progress, task_results
from sparkml_course.errors import InputError
from sparkml_course.regression import LinearRegression
from tests.engine.support import fit_on
from tests.support import counting_jobs, frame, problem, sparse_problem, staged_files

pytestmark = pytest.mark.usefixtures("leaves_nothing_behind")


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *problem(2000), partitions=5)


def totals(blocks):
    return sum(np.array([len(block), block.features.x.sum()]) for block in blocks)


def counting_reads(data, log):
    def record(batches):
        with open(log, "a") as file:
            file.write("x")
        yield from batches

    return data.mapInArrow(record, data.schema)


def test_the_input_is_read_once_and_least_squares_takes_one_pass(data, tmp_path):
    model = LogisticRegression(execution="jobs").fit(counting_reads(data, tmp_path / "log"))
    assert model.fitReport.passes > 2
    assert (tmp_path / "log").read_text() == "x" * 5
    assert LinearRegression(execution="jobs").fit(data).fitReport.passes == 1


def test_auto_is_distributed_once_the_sample_is_not_everything(data, monkeypatch):
    local = LogisticRegression().fit(data)
    monkeypatch.setattr(fitting, "SAMPLE_BYTES", 30_000)
    model = LogisticRegression().fit(data)
    assert (local.fitReport.execution, model.fitReport.execution) == ("local", "jobs")
    assert model.fitReport.passes < local.fitReport.passes  # thanks to a first fit on the sample
    assert_allclose(model.coefficients, local.coefficients, atol=1e-5)


def test_local_execution_has_a_cap(data, monkeypatch):
    assert LogisticRegression(execution="local").fit(data).fitReport.execution == "local"
    monkeypatch.setattr(fitting, "MAX_LOCAL_BYTES", 50_000)
    with pytest.raises(InputError, match="execution='local' takes up to"):
        LogisticRegression(execution="local").fit(data)


def test_a_small_fit_in_200_partitions_is_a_handful_of_jobs(spark):
    data = spark.range(0, 1000, 1, 200).select(
        F.array("id").alias("features"), (F.col("id") % 3 > 0).alias("label")
    )
    with counting_jobs(spark) as ran:
        LogisticRegression().fit(data)
    assert 1 <= len(ran) <= 3


def test_the_users_cache_is_left_alone(data):
    cached = data.where("row > 5").cache()
    LogisticRegression(execution="jobs").fit(cached)
    assert cached.storageLevel.useMemory
    cached.unpersist()


def test_large_results_are_merged_on_executors_in_order(spark, monkeypatch):
    monkeypatch.setattr(layout, "count_slots", lambda _: None)
    data = frame(spark, *problem(200), partitions=11)
    expected = LogisticRegression().fit(data)
    fetched, merge_table = [], task_results.merge_table
    monkeypatch.setattr(
        task_results, "merge_table", lambda t: fetched.append(len(t)) or merge_table(t)
    )
    monkeypatch.setattr(task_results, "DRIVER_BYTES", 10)

    def first_keys(blocks):
        return [int(block.key[0]) >> layout.PARTITION_SHIFT for block in blocks]

    assert fit_on(data, lambda training: training.rows.reduce(first_keys, 1000)) == list(range(11))
    monkeypatch.setattr(task_results, "DRIVER_BYTES", 1000)
    model = LogisticRegression(execution="jobs").fit(data)
    assert_allclose(model.coefficients, expected.coefficients, atol=1e-5)
    assert max(fetched) <= 2


def test_very_wide_rows_get_their_statistics_later_and_their_results_travel_in_chunks(
    spark, monkeypatch
):
    x, y = sparse_problem(300, 50, 5)
    wide = sparse.csr_array((x.data, x.indices * 30_000, x.indptr), (300, 1_500_000))
    estimator = LogisticRegression(regParam=0.1, execution="jobs")
    monkeypatch.setattr(task_results, "DRIVER_BYTES", 16 << 20)
    model, narrow = (estimator.fit(frame(spark, features, y)) for features in (wide, x))
    assert_allclose(model.coefficients[::30_000], narrow.coefficients, atol=1e-3)


def test_retried_tasks_count_no_row_twice(data):
    def fail_first(items):
        yield from items
        if TaskContext.get().attemptNumber() == 0:
            raise RuntimeError("the first attempt fails")

    flaky = data.mapInArrow(fail_first, data.schema)
    result = fit_on(flaky, lambda training: training.rows.reduce(lambda b: totals(fail_first(b))))
    assert_allclose(result, fit_on(data, lambda training: training.rows.reduce(totals)))


def test_staged_files_are_private_and_are_rebuilt_when_lost(data, scratch, tmp_path):
    def learn(training):
        before, paths = training.rows.reduce(totals), staged_files(scratch)
        assert len(paths) == 2
        assert {path.stat().st_mode & 0o077 for path in (*paths, paths[0].parent)} == {0}
        paths[0].unlink()
        assert_allclose(training.rows.reduce(totals), before)
        for path in staged_files(scratch):
            os.truncate(path, 100)
        assert_allclose(training.rows.reduce(totals), before)
        return training.rows

    assert isinstance(fit_on(data, learn), stores.FileRows)


def test_lost_descriptors_are_staged_again_by_lineage(scratch, data):
    def learn(training):
        before = training.rows.reduce(totals)
        cache = training.rows._persisted[0]._jdf.queryExecution().withCachedData().cacheBuilder()
        cache.cachedColumnBuffers().unpersist(True)
        after = training.rows.reduce(totals)
        assert len(staged_files(scratch)) == 4
        return before, after

    assert_allclose(*fit_on(data, learn))


def changing(data):
    def redraw(batches):
        for batch in batches:
            yield batch.filter(np.random.default_rng().random(len(batch)) < 0.5)

    return data.mapInArrow(redraw, data.schema)


def test_an_input_that_changes_restarts_on_one_snapshot(data, scratch):
    def learn(training):
        for path in staged_files(scratch):
            path.unlink()
        return training.rows, training.data_stats.rows, [training.rows.reduce(totals) for _ in "ab"]

    rows, count, (first, second) = fit_on(changing(data), learn)
    assert isinstance(rows, stores.CachedRows)
    assert first[0] == count
    assert_allclose(first, second)


def test_losing_that_snapshot_too_names_the_cause(spark, data, scratch):
    def learn(training):
        for path in staged_files(scratch):
            path.unlink()
        if isinstance(training.rows, stores.CachedRows):
            training.rows._persisted[0].unpersist(blocking=True)
        return training.rows.reduce(totals)

    with pytest.raises(InputError, match="not deterministic"):
        fit_on(changing(data), learn)


def test_a_missing_value_late_in_an_unstaged_shard_is_handled(spark):
    x = F.when(F.col("id") != 29_999, F.col("id") % 10).alias("x")
    data = spark.range(0, 30_000, 1, 2).select(x, F.coalesce(2 * x, F.lit(-7)).alias("label"))
    model = LinearRegression(featureCols=["x"]).fit(data)
    assert [model.predict([3]), model.predict([None])] == pytest.approx([6, -7])


def test_a_failing_learner_or_input_leaves_nothing(data):
    with pytest.raises(ZeroDivisionError):
        fit_on(data, lambda training: 1 / 0)
    broken = data.withColumn(
        "label", F.when(F.col("row") < 1999, 1.0).otherwise(F.raise_error("boom"))
    )
    with pytest.raises(Exception, match="boom"):
        fit_on(broken, lambda training: None)


def test_only_expired_files_of_other_fits_are_swept(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    old, recent = (
        staging.StagingWriter(staging.new_path(fit, 0)).finish().path for fit in ("old", "recent")
    )
    os.utime(old, (0, time.time() - staging.LEASE_SECONDS - 5))
    staging.new_path("new", 0)
    assert list(map(str, staged_files(tmp_path))) == [recent]


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_a_bar_on_a_terminal_and_log_lines_elsewhere(
    data, monkeypatch, caplog, terminal
):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with caplog.at_level(logging.INFO, "sparkml_course"):
        LogisticRegression(execution="jobs").fit(data)
    assert ("LogisticRegression: " in stream.getvalue()) == terminal
    assert ("LogisticRegression: pass 1" in caplog.text) != terminal
