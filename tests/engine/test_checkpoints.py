"""These tests check that a loop's tasks send checkpoints to the driver while they run."""

import os
import socket
import threading
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
import zmq
from pyspark import TaskContext

from sparkml_course.data.rows.base import Loop
from sparkml_course.engine.execution import checkpoints, loops, shuffle
from sparkml_course.engine.runtime import background
from sparkml_course.regression import AdaBoostRegressor
from tests.engine.support import fit_on
from tests.support import assert_same_trees, frame, problem

both_stages = pytest.mark.parametrize("execution", ["barrier", "jobs"])


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def open_ports():
    return {c.laddr.port for c in psutil.Process().net_connections() if c.status == "LISTEN"}


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *problem(300, classes=0), partitions=2)


@pytest.fixture
def stages(data, monkeypatch, leaves_nothing_behind):
    """Shorten every interval, and give a list with the task count of each shuffle and its stage."""
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(background, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(loops, "FIRST_SEGMENT_SECONDS", 1.5)
    started, run = [], shuffle.Shuffle.run

    def counting(plan, *args, **options):
        started.append(plan.groups)
        return run(plan, *args, **options)

    monkeypatch.setattr(shuffle.Shuffle, "run", counting)
    ports, threads = open_ports(), set(threading.enumerate())
    yield started
    assert open_ports() <= ports
    wait_for(lambda: set(threading.enumerate()) <= threads)


@dataclass(frozen=True)
class Count:
    """This is the state of a loop that only counts its steps."""

    last: int
    step: int = 0

    @property
    def is_done(self):
        return self.step == self.last

    @property
    def progress(self):
        return self.step, self.last, 0.0


def slow_step(rows, state):
    rows.reduce(list)
    time.sleep(0.05)
    return replace(state, step=state.step + 1)


def count_to(last, data, execution, step=slow_step, on_step=None):
    """Run a loop in a barrier stage or one ordinary task. Return the steps that were reported."""

    def learn(training):
        monitor, steps = training.rows.monitor, []
        monitor.on_step = on_step or (lambda step, *_: steps.append(step))
        loop = Loop(step, list, 1, 0.0, 1, max_ranks=2 if execution == "barrier" else 1)
        assert training.rows.iterate(loop, Count(last)) == Count(last, last)
        assert training.rows.execution == execution
        return steps, monitor.passes

    return fit_on(data, learn, execution)


@both_stages
def test_a_long_loop_is_one_shuffle_and_one_stage_with_live_progress(data, stages, execution):
    steps, passes = count_to(40, data, execution)
    assert stages == [2 if execution == "barrier" else 1]
    assert len(steps) > 3
    assert steps == sorted(set(steps))
    assert passes == 42  # with the first pass and the shuffle


def test_a_failed_stage_resumes_from_a_checkpoint(data, stages, monkeypatch, tmp_path):
    run_segment, receive = loops.run_segment, checkpoints.Receiver.receive

    def noting(receiver):
        if (checkpoint := receive(receiver)) and checkpoint[0].progress[0]:
            (tmp_path / "received").touch()
        return checkpoint

    def failing(loop, state, seconds, communicator, blocks, driver):
        def step(rows, now):
            time.sleep(0.1)
            if communicator.rank and now.progress[0] == 4 and not state.progress[0]:
                wait_for((tmp_path / "received").exists)
                os._exit(1)
            return loop.step(rows, now)

        (tmp_path / f"from-{state.progress[0]}").touch()
        return run_segment(replace(loop, step=step), state, 1e9, communicator, blocks, driver)

    monkeypatch.setattr(checkpoints.Receiver, "receive", noting)
    monkeypatch.setattr(loops, "run_segment", failing)
    estimator = AdaBoostRegressor(maxIter=6, maxDepth=2, idCol="row")
    model, local = (estimator.setExecution(each).fit(data) for each in ("barrier", "local"))
    assert (model.fitReport.execution, stages) == ("barrier", [2, 2])
    assert len(list(tmp_path.glob("from-[1-4]"))) == 1
    assert_same_trees(model._state.trees, local._state.trees)
    assert model.fitReport.objectiveHistory == local.fitReport.objectiveHistory


def fail_once(folder, rows, state):
    if state.step == 20 and not (folder / "failed").exists():
        (folder / "failed").touch()
        raise OSError("first attempt")
    with (folder / "steps").open("a") as file:
        file.write(f"{state.step} ")
    return slow_step(rows, state)


def test_a_retried_ordinary_task_gives_way_to_a_later_checkpoint(
    data, stages, monkeypatch, tmp_path
):
    def short_retry(loop, state, seconds, *rest, driver, run_segment=loops.run_segment):
        seconds = 0.3 if TaskContext.get().attemptNumber() else 1e9
        return run_segment(loop, state, seconds, *rest, driver)

    monkeypatch.setattr(loops, "run_segment", short_retry)
    steps, _ = count_to(22, data, "jobs", partial(fail_once, tmp_path))
    assert steps == sorted(steps)
    taken = (tmp_path / "steps").read_text().split()
    assert (taken.count("0"), taken.count("10")) == (2, 1)


@pytest.mark.parametrize(("execution", "fault"), [("barrier", "no answer"), ("jobs", "no port")])
def test_without_the_driver_a_stage_returns_its_state_ever_less_often(
    data, stages, monkeypatch, tmp_path, caplog, execution, fault
):
    run_segment = loops.run_segment

    def noting(loop, state, seconds, communicator, blocks, driver):
        (tmp_path / str(seconds)).touch()
        return run_segment(loop, state, seconds, communicator, blocks, driver)

    def refuse(*_):
        raise socket.gaierror("unknown host")

    def misdirected(receiver, *hosts, init=checkpoints.Receiver.__init__):
        init(receiver, *hosts)
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        receiver.endpoint = replace(receiver.endpoint, address=address)

    monkeypatch.setattr(loops, "run_segment", noting)
    monkeypatch.setattr(loops, "FIRST_SEGMENT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        if fault == "no port":
            monkeypatch.setattr(checkpoints, "socket", SimpleNamespace(gethostbyname=refuse))
        else:
            monkeypatch.setattr(checkpoints.Receiver, "__init__", misdirected)
        steps, _ = count_to(9, data, execution)
    assert len(steps) == len(stages) > 1
    assert sorted(map(float, os.listdir(tmp_path))) == [0.2 * 2**n for n in range(len(stages))]
    assert ("cannot listen" in caplog.text) == (fault == "no port")


@both_stages
def test_ctrl_c_ends_the_stage_and_closes_the_port(spark, data, stages, execution):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        count_to(10**6, data, execution, on_step=interrupt)
    wait_for(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds())


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    with closing(checkpoints.Receiver("127.0.0.1", "127.0.0.1")) as opened:
        yield opened


def test_the_driver_admits_the_task_and_no_stranger(receiver):
    other_keys = replace(receiver.endpoint, client_keys=zmq.curve_keypair())
    with (
        closing(checkpoints.Sender(other_keys)) as stranger,
        closing(checkpoints.Sender(receiver.endpoint)) as task,
        zmq.Context() as context,
        context.socket(zmq.REQ) as keyless,
    ):
        keyless.linger = 0
        keyless.connect(receiver.endpoint.address)
        keyless.send_pyobj("no key")
        stranger.offer("another key")
        assert not receiver._socket.poll(500)
        task.offer("the task")
        assert wait_for(receiver.receive) == "the task"


class SlowToPickle:
    def __reduce__(self):
        time.sleep(0.2)
        return str, ("slow",)


def test_a_costly_checkpoint_is_sent_less_often(receiver):
    with closing(checkpoints.Sender(receiver.endpoint)) as sender:
        sender.offer(SlowToPickle())
        assert sender.has_waited(0)
        assert wait_for(receiver.receive) == "slow"
        wait_for(lambda: sender.offer("too soon") or not sender.has_waited(0))
        assert not receiver._socket.poll(100)
