"""Each use of Spark's private parts still has its effect, and is safe to lose.

test_sharing.py checks that broadcasts are freed, test_row_identity.py that folds stay apart, and
the `connect` program in deployed.py that a save can overwrite through Spark Connect.
"""

import os
import pickle
import socket
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from py4j.java_gateway import JavaClass, JavaObject
from py4j.protocol import Py4JJavaError
from pyspark.errors.exceptions.captured import UnknownException
from pyspark.sql import functions as F

from sparkml_course.data.rows.base import Loop
from sparkml_course.engine.execution import barrier
from sparkml_course.engine.execution.layout import plan_layout
from sparkml_course.engine.frames import row_keys
from sparkml_course.engine.frames.columns import KEY
from sparkml_course.engine.runtime import background, broadcasts, files, internals, workers
from sparkml_course.errors import ClusterError
from tests.engine.support import fit_on, reordered
from tests.support import frame, problem

LARGE = np.arange(200_000.0)  # enough to be broadcast


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *problem(60, classes=0), partitions=3)


@pytest.fixture
def remove_jvm_method(monkeypatch):
    """Give a function that makes the JVM lack a method, as a later Spark might."""
    monkeypatch.setattr(internals, "_logged", set())

    def remove(removed):
        for proxy in JavaObject, JavaClass:

            def get(self, name, original=proxy.__getattr__):
                return original(self, f"{name}Removed" if name == removed else name)

            monkeypatch.setattr(proxy, "__getattr__", get)

    return remove


def count_rows(blocks):
    return sum(map(len, blocks))


@dataclass(frozen=True)
class RowCount:
    """This is the state of a loop whose one step counts the rows."""

    total: int = 0
    progress = (0, 1, 0.0)

    @property
    def is_done(self):
        return self.total > 0


def count_step(rows, state):
    return RowCount(int(rows.communicator.allreduce(np.array([rows.reduce(count_rows)]))[0]))


def count_in_a_loop(training):
    state = training.rows.iterate(Loop(count_step, list, 1, 0.0, 1), RowCount())
    return state.total, training.rows.execution


def test_a_failure_inside_spark_is_not_taken_for_a_missing_method(spark):
    with pytest.raises(Py4JJavaError), internals.optional_internals("read a file"):
        spark._jvm.java.io.FileReader("this file does not exist")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has TCP_QUICKACK")
def test_a_worker_finds_its_socket_to_the_jvm_and_asks_for_quick_acks(spark):
    def inspect_socket(batches):
        sock = workers._find_jvm_socket()
        stack = [frame.f_locals for frame, _ in traceback.walk_stack(None)]
        stream = next(names["infile"] for names in reversed(stack) if "infile" in names)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        list(batches)
        checks = [
            os.path.sameopenfile(sock.fileno(), stream.fileno()),
            bool(sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)),
            bool(sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK)),
        ]
        yield pa.record_batch({"holds": checks})

    checked = workers.map_batches(spark.range(1, numPartitions=1), inspect_socket, "holds boolean")
    assert [row.holds for row in checked.collect()] == [True] * 3


def test_a_fit_is_right_without_the_socket(data, monkeypatch, tmp_path):
    def run_without_socket(function, batches):
        with patch.object(workers, "_find_jvm_socket", return_value=None) as find:
            yield from workers._run_task(function, batches)
        if find.called:
            (tmp_path / "not found").touch()

    assert workers._find_jvm_socket() is None  # since no daemon forked this process
    monkeypatch.setattr(workers, "_run_task", run_without_socket)
    assert fit_on(data, lambda training: training.rows.reduce(count_rows)) == 60
    assert (tmp_path / "not found").exists()


def test_a_broadcasts_file_is_moved_into_the_block_store(spark, scratch):
    variable = broadcasts.broadcast(spark, b"value")
    (block,) = scratch.glob(f"blockmgr-*/*/broadcast_{variable._jbroadcast.id()}_python")
    assert pickle.loads(block.read_bytes()) == b"value"
    assert block.samefile(variable._python_broadcast.path())
    assert not os.path.exists(variable._path)


@pytest.mark.parametrize("method", ["path_$eq", "clone", "path", "destroy"])
def test_a_shared_value_arrives_without_the_private_parts_of_a_broadcast(
    data, remove_jvm_method, caplog, method
):
    def learn(training):
        shared = training.rows.share(LARGE)
        return training.rows.reduce(lambda blocks: count_rows(blocks) * shared().sum())

    remove_jvm_method(method)
    assert fit_on(data, learn) == 60 * LARGE.sum()
    assert "lacks the private API used to free a broadcast" in caplog.text


def test_a_freed_broadcast_that_no_task_took_does_not_join_the_next_task(spark, data):
    fit_on(data, lambda training: pickle.dumps(training.rows.share(LARGE)))
    assert workers.map_batches(spark.range(3), iter, "id long").count() == 3


def test_the_layout_follows_the_slots_the_partitions_and_the_size(spark):
    def shards_of(rows, partitions):
        return plan_layout(spark.range(0, rows, 1, partitions).where("id >= 0")).max_shards

    assert plan_layout(spark.range(10)).slots == 2
    assert [shards_of(10, 1), shards_of(10, 9)] == [1, 2]
    assert shards_of(300 << 20, 9) == 6  # 2,400 MB, in shards of up to 512 MB on two slots


def test_a_running_job_is_seen_by_its_tag(spark, tmp_path):
    def wait(_):
        while not (tmp_path / "done").exists():
            time.sleep(0.1)

    def run():
        spark.sparkContext.addJobTag("watched")
        try:
            spark.sparkContext.parallelize([0], 1).foreach(wait)
        finally:
            spark.sparkContext.removeJobTag("watched")

    job, deadline = threading.Thread(target=run), time.monotonic() + 60
    job.start()
    try:
        while not barrier._is_running(spark, "watched"):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert not barrier._is_running(spark, "another")
    finally:
        (tmp_path / "done").touch()
        job.join()


@pytest.mark.parametrize(
    ("method", "execution"),
    [("queryExecution", "barrier"), ("maxNumConcurrentTasks", "jobs"), ("getJobIdsForTag", "jobs")],
)
def test_a_fit_is_right_without_what_spark_knows_of_plans_slots_and_jobs(
    data, remove_jvm_method, monkeypatch, caplog, method, execution
):
    if method == "getJobIdsForTag":  # the stage then seems idle, and is given up
        monkeypatch.setattr(background, "_POLL_SECONDS", 0.01)
        monkeypatch.setattr(barrier, "MAX_IDLE_SECONDS", 0)
    remove_jvm_method(method)
    assert fit_on(data, count_in_a_loop, "barrier") == (60, execution)
    assert "lacks the private API" in caplog.text


def test_the_lineage_shows_shuffles_and_python_code(spark):
    rows = spark.range(0, 10, 1, 2)
    assert row_keys._inspect_lineage(rows.where("id > 1")) == (True, False)
    assert row_keys._inspect_lineage(rows.repartition(3)) == (False, False)
    assert row_keys._inspect_lineage(reordered(rows)) == (True, True)


def test_the_plan_shows_whether_an_id_is_deterministic(spark):
    assert row_keys._has_deterministic_keys(spark.range(3).withColumn(KEY, F.col("id")))
    assert not row_keys._has_deterministic_keys(row_keys.with_positions(spark.range(3)))


def test_a_fixed_plan_reads_a_changing_source_once_and_caches_nothing(spark):
    cached = set(spark.sparkContext._jsc.getPersistentRDDs())
    fixed = row_keys._with_fixed_plan(reordered(spark.range(0, 200, 1, 2)).limit(50).repartition(2))
    halves = fixed.where("id % 2 = 0").collect() + fixed.where("id % 2 = 1").collect()
    assert sorted(halves) == sorted(fixed.collect())
    assert set(spark.sparkContext._jsc.getPersistentRDDs()) <= cached


@pytest.mark.parametrize("id_name", [None, "position"])
@pytest.mark.parametrize("method", ["queryExecution", "fromDataset"])
def test_rows_keep_their_keys_without_a_fixed_plan(
    spark, remove_jvm_method, caplog, method, id_name
):
    rows = reordered(spark.range(0, 200, 1, 2))
    if id_name:
        rows = rows.withColumn(id_name, F.monotonically_increasing_id())
    remove_jvm_method(method)
    keyed = row_keys.with_row_keys(rows, id_name, is_snapshot=False)
    first, second = (dict(keyed.select(KEY, "id").collect()) for _ in range(2))
    assert first == second
    assert sorted(first.values()) == list(range(200))
    assert "without a copy" in caplog.text


def test_a_hadoop_path_follows_the_sessions_settings(spark):
    spark.conf.set("fs.scratch.impl", "no.such.FileSystem")
    try:
        with pytest.raises(Exception, match=r"no\.such\.FileSystem not found"):
            files.HadoopPath(spark, "scratch:/folder")
    finally:
        spark.conf.unset("fs.scratch.impl")


def test_files_that_cannot_be_reached_give_a_clear_error(
    spark, remove_jvm_method, monkeypatch, tmp_path
):
    remove_jvm_method("sessionState")
    with pytest.raises(ClusterError, match=r"used to reach Hadoop's file systems.*Upgrade"):
        files.delete(spark, str(tmp_path))
    monkeypatch.setattr(files, "is_connect", lambda _: True)
    monkeypatch.setitem(sys.modules, "pyspark.ml.connect.readwrite", None)
    with pytest.raises(ClusterError, match="used to delete files through Spark Connect"):
        files.delete(spark, str(tmp_path))


def test_a_damaged_file_is_recognised_from_the_stack_trace_alone(spark):
    assert files.is_corrupt_file(UnknownException("Task failed.", "at ChecksumException"))
    assert not files.is_corrupt_file(UnknownException("Task failed.", "at OutOfMemoryError"))
    assert files.is_corrupt_file(OSError("ChecksumException"))
