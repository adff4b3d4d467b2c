"""These tests stress trees and boosting on the distributed executions, in local mode."""

import logging
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import zmq
from pyspark import TaskContext

from sparkml_course.classification import AdaBoostClassifier, GBTClassifier, RandomForestClassifier
from sparkml_course.data.rows import execution_policy
from sparkml_course.engine import fitting
from sparkml_course.engine.execution import barrier, jobs, layout, loops, recovery
from sparkml_course.engine.execution.zmq_communicator import ZmqCommunicator
from sparkml_course.engine.runtime import task_results
from sparkml_course.models.trees.core import boosting_loop, forest
from sparkml_course.regression import AdaBoostRegressor, DecisionTreeRegressor, GBTRegressor
from tests.support import assert_same_trees, counting_jobs, frame, mixed_problem, staged_files

pytestmark = pytest.mark.usefixtures("leaves_nothing_behind")


@pytest.fixture(scope="module")
def data(spark):
    x, y, w = mixed_problem(3000, 3)
    return frame(spark, x, y, partitions=5, w=w)


def boosting(**params):
    defaults = {
        "maxIter": 2,
        "maxDepth": 2,
        "subsamplingRate": 0.6,
        "idCol": "row",
        "weightCol": "w",
        "rowSampling": "none",
    }
    return GBTClassifier(**defaults | params)


def adaboost(**params):
    return AdaBoostClassifier(**{"maxIter": 2, "maxDepth": 2, "idCol": "row"} | params)


def check_against_local(estimator, data, requested, expected=None):
    """Check that the `requested` execution gives the same trees as a local fit."""
    model = estimator.copy().setExecution(requested).fit(data)
    assert model.fitReport.execution == (expected or requested)
    local = estimator.copy().setExecution("local").fit(data.repartition(3))
    assert_same_trees(model._state.trees, local._state.trees)
    assert model.fitReport.objectiveHistory == local.fitReport.objectiveHistory
    return model


@pytest.fixture
def is_large(monkeypatch):
    """Make `auto` treat the test's few rows as a large data set."""
    monkeypatch.setattr(fitting, "SAMPLE_BYTES", 1000)
    for cost in "_SECONDS_TO_START_BARRIER", "_SECONDS_TO_CONNECT", "_SECONDS_TO_EXCHANGE":
        monkeypatch.setattr(execution_policy, cost, 0)


@pytest.mark.parametrize("execution", ["jobs", "barrier"])
@pytest.mark.parametrize(
    "estimator",
    [
        boosting(validationFraction=0.2, timeCol="row"),
        GBTRegressor(maxIter=2, maxLeaves=3, lossType="huber", rowSampling="none"),
        AdaBoostRegressor(maxIter=2, maxDepth=1),
    ],
    ids=lambda each: type(each).__name__,
)
def test_every_execution_gives_the_same_bits(data, estimator, execution):
    check_against_local(estimator, data, execution)


@pytest.mark.parametrize(
    "estimator",
    [RandomForestClassifier(numTrees=2, idCol="row"), DecisionTreeRegressor(maxDepth=8)],
)
def test_subtrees_are_shuffled_in_waves_and_collected_in_batches(data, estimator, monkeypatch):
    monkeypatch.setattr(forest, "TASK_BYTES", 120_000)
    monkeypatch.setattr(task_results, "DRIVER_BYTES", 30_000)
    assert check_against_local(estimator, data, "barrier", "jobs").fitReport.passes > 6


def test_many_shards_persist_their_pieces_before_a_shuffle(data, monkeypatch):
    monkeypatch.setattr(layout, "count_slots", lambda _: None)
    monkeypatch.setattr(recovery, "_MAX_OPTIMISTIC_SHARDS", 2)
    check_against_local(boosting(), data, "barrier")


def test_a_thousand_rounds_are_a_handful_of_jobs(spark, data, is_large):
    with counting_jobs(spark) as ran:
        model = adaboost(maxIter=1000, maxDepth=1, stepSize=0.01).fit(data)
    assert (model.fitReport.execution, model.getNumTrees) == ("barrier", 1000)
    assert len(ran) < 12


def test_a_pass_on_jobs_carries_no_history(data, monkeypatch):
    sent, reduce = [], jobs.JobRows.reduce

    def recording(rows, task, result_bytes=0):
        sent.append(len(task_results.pickle_cell(task)[0].as_py()))
        return reduce(rows, task, result_bytes)

    monkeypatch.setattr(jobs.JobRows, "reduce", recording)
    adaboost(maxIter=6, maxDepth=1, execution="jobs").fit(data)
    assert sent[-2:] == sent[-10:-8]


@pytest.mark.parametrize("pattern", ["*.*", "*"], ids=["scores", "everything"])
def test_jobs_go_on_after_files_are_lost(data, scratch, monkeypatch, pattern):
    step, lost = boosting_loop._step, []

    def losing(booster, name, rows, course):
        if course.progress[0] == 1:
            lost.extend(path for path in staged_files(scratch) if path.match(pattern))
            for path in lost:
                path.unlink(missing_ok=True)
        return step(booster, name, rows, course)

    monkeypatch.setattr(boosting_loop, "_step", losing)
    check_against_local(adaboost(), data, "jobs")
    assert lost


def test_a_task_that_fails_after_keeping_its_scores_does_not_add_them_twice(
    data, monkeypatch, tmp_path
):
    settle = boosting_loop._update_caches

    def failing(stage, visit, shard):
        sums, context = settle(stage, visit, shard), TaskContext.get()
        if context and not context.attemptNumber():
            (tmp_path / "failed").touch()
            raise OSError("first attempt")
        return sums

    monkeypatch.setattr(boosting_loop, "_update_caches", failing)
    check_against_local(adaboost(), data, "jobs")
    assert (tmp_path / "failed").exists()


@pytest.mark.parametrize(("failures", "ran"), [(1, "barrier"), (99, "jobs")])
def test_a_failed_barrier_stage_is_run_again_from_the_last_segment(
    data, monkeypatch, tmp_path, failures, ran
):
    run_segment = loops.run_segment

    def failing(loop, state, seconds, communicator, blocks, driver):
        if communicator.rank and state.progress[0] == 1 and len(os.listdir(tmp_path)) < failures:
            (tmp_path / str(os.getpid())).touch()
            os._exit(1)
        return run_segment(loop, state, 0, communicator, blocks)

    monkeypatch.setattr(loops, "run_segment", failing)
    check_against_local(boosting(), data, "barrier", ran)
    assert len(os.listdir(tmp_path)) == min(failures, 3)


def test_too_few_slots_never_mean_a_long_wait(data, monkeypatch, is_large):
    counts = iter([3])
    monkeypatch.setattr(barrier, "registered_slots", lambda _: next(counts, 2))
    check_against_local(adaboost(), data, "auto", "jobs")


def test_busy_slots_never_mean_a_long_wait(spark, data, monkeypatch, tmp_path, is_large):
    def hold(_):
        (tmp_path / "held").touch()
        while not (tmp_path / "done").exists():
            time.sleep(0.1)

    monkeypatch.setattr(barrier, "MAX_IDLE_SECONDS", 2)
    blocker = threading.Thread(target=spark.sparkContext.parallelize([0], 1).foreach, args=[hold])
    blocker.start()
    try:
        while not (tmp_path / "held").exists():
            time.sleep(0.1)
        check_against_local(adaboost(), data, "auto", "jobs")
    finally:
        (tmp_path / "done").touch()
        blocker.join()


def test_rows_too_many_for_the_slots_memory_go_to_jobs(data, monkeypatch, is_large, caplog):
    monkeypatch.setattr(loops, "worker_bytes", lambda *_: 0)
    monkeypatch.setattr(execution_policy, "_MIN_ROW_BYTES", 1000)
    with caplog.at_level(logging.INFO, execution_policy.__name__):
        check_against_local(adaboost(maxIter=1), data, "auto", "jobs")
    assert caplog.text.count("The training loop runs as one Spark job for each pass") == 1
    assert "a barrier stage can have only 2" in caplog.text


def test_parallel_fits_do_not_deadlock(data, is_large):
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: adaboost().fit(data), range(4)))
    for model in models:
        assert_same_trees(model._state.trees, models[0]._state.trees)


def test_a_cancelled_fit_is_not_run_again(spark, data, monkeypatch, tmp_path):
    def waiting(*_, driver):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(200)

    def cancel():
        while len(os.listdir(tmp_path)) < 2:
            time.sleep(0.1)
        spark.sparkContext.cancelAllJobs()

    monkeypatch.setattr(loops, "run_segment", waiting)
    threading.Thread(target=cancel, daemon=True).start()
    with pytest.raises(Exception, match="cancel"):
        boosting(execution="barrier").fit(data)
    assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("shape", [(3, 5), (3, 10_001)], ids=["gathered", "split"])
def test_allreduce_adds_in_rank_order_on_every_rank(shape):
    arrays = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    endpoints, all_arrived = [], threading.Barrier(3)

    def all_gather(endpoint):
        endpoints.append(endpoint)
        all_arrived.wait()
        return endpoints

    def run(rank):
        with closing(ZmqCommunicator(rank, "127.0.0.1", False)) as communicator:
            communicator.connect(all_gather)
            return communicator.allreduce(arrays[rank])

    with ThreadPoolExecutor(3) as pool:
        for total in pool.map(run, range(3)):
            np.testing.assert_array_equal(total, arrays[0] + arrays[1] + arrays[2], strict=True)


@pytest.mark.parametrize("encrypts", [False, True])
@pytest.mark.parametrize("is_stranger", [False, True])
def test_a_communicator_admits_a_peer_and_no_stranger(encrypts, is_stranger):
    with (
        closing(ZmqCommunicator(0, "127.0.0.1", encrypts)) as communicator,
        zmq.Context() as context,
    ):
        communicator.connect(lambda endpoint: [endpoint])
        with context.socket(zmq.PUSH) as client:
            client.linger = 0
            if encrypts:
                client.curve_serverkey = communicator._public_key
                client.curve_publickey, client.curve_secretkey = public, _ = zmq.curve_keypair()
                communicator._peer_keys |= set() if is_stranger else {public}
            else:
                password = b"guess" if is_stranger else communicator._password.encode()
                client.plain_username, client.plain_password = b"peer", password
            client.connect(communicator.address)
            client.send_multipart([bytes(16), np.ones(1).tobytes()])
            assert bool(communicator._inbox.poll(1000 if is_stranger else 30_000)) != is_stranger
