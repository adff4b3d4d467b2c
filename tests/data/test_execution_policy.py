"""These tests check where the policy runs a fit or a loop, and what it says about it."""

import logging

import pytest

from sparkml_course.data.rows.base import Loop, Monitor
from sparkml_course.data.rows.execution_policy import (
    Choice,
    Cluster,
    choose_for_fit,
    choose_for_loop,
    choose_for_trees,
    log_choice,
)

MB = 1 << 20
JOBS, ONE_TASK = "as one Spark job for each pass", "in one ordinary task"
NO_BARRIER = Cluster(8, 1536 * MB, 0, "there is dynamic allocation")


def cluster(slots, worker_mb=1536):
    return Cluster(slots, worker_mb * MB, slots)


def loop(mb, seconds, rounds=700, max_ranks=1 << 30):
    return Loop(None, None, mb * MB, seconds, rounds, max_ranks)


def barrier(tasks):
    return f"in a barrier stage of {tasks} tasks"


@pytest.mark.parametrize(
    ("requested", "sampled", "execution", "reason"),
    [
        ("auto", 1000, "local", "all 1,000 rows"),
        ("auto", 999, "jobs", "only 999 of 1,000 rows"),
        ("local", 1000, "local", "execution='local'"),
        ("jobs", 1000, "jobs", "execution='jobs'"),
        ("barrier", 1000, "jobs", "execution='barrier'"),
    ],
)
def test_where_a_fit_runs(requested, sampled, execution, reason):
    choice = choose_for_fit(requested, 1000, sampled)
    assert choice.execution == execution
    assert reason in choice.reason


@pytest.mark.parametrize(
    ("requested", "work", "where", "place", "reason"),
    [
        ("auto", loop(10, 3), cluster(8), ONE_TASK, "quickest"),
        ("auto", loop(100, 600), cluster(8), barrier(8), "quickest"),
        # The best count is the root of 600 s over the 0.15 s that each further task costs.
        ("auto", loop(100, 600), cluster(400), barrier(63), "quickest"),
        ("auto", loop(140_000, 30_000), cluster(400), barrier(400), "quickest"),
        ("auto", loop(100, 1e7), cluster(5000), barrier(1000), "quickest"),
        ("auto", loop(100, 600, max_ranks=3), cluster(8), barrier(3), "quickest"),
        ("auto", loop(3000, 1), cluster(8), barrier(5), "618 MB a task, need that many"),
        ("auto", loop(8000, 600), cluster(8), JOBS, "need 13 tasks, and a barrier stage can"),
        ("auto", loop(8000, 600), cluster(8, worker_mb=4096), barrier(8), "quickest"),
        ("auto", loop(250, 3), cluster(2, worker_mb=384), ONE_TASK, "quickest"),  # stock YARN
        ("auto", loop(10, 600, max_ranks=1), cluster(8), ONE_TASK, "too few rows"),
        ("auto", loop(100, 60), NO_BARRIER, ONE_TASK, "dynamic allocation, and one task"),
        ("auto", loop(100, 600), NO_BARRIER, JOBS, "700 jobs are quicker"),
        ("auto", loop(1000, 60), NO_BARRIER, JOBS, "need 2 tasks, and there is dynamic"),
        ("jobs", loop(100, 600), cluster(8), JOBS, "execution='jobs'"),
        ("jobs", loop(10, 600, max_ranks=1), cluster(8), ONE_TASK, "too few rows"),
        ("barrier", loop(1, 0), cluster(400), barrier(2), "execution='barrier'"),
        ("barrier", loop(100, 600), cluster(8), barrier(8), "quickest"),
        ("barrier", loop(1, 0), cluster(1), "in a barrier stage of 1 task", "execution='barrier'"),
        ("barrier", loop(8000, 600), cluster(8), JOBS, "can have only 8"),
    ],
)
def test_where_a_loop_runs(requested, work, where, place, reason):
    choice = choose_for_loop(requested, work, where)
    assert choice.place == place
    assert reason in choice.reason


def test_a_fit_logs_a_choice_again_only_if_it_has_changed(caplog):
    fit, next_fit = Monitor(), Monitor()
    with caplog.at_level(logging.INFO, "sparkml_course"):
        for monitor, tasks in (fit, 4), (fit, 4), (fit, 2), (next_fit, 2):
            log_choice(monitor, "It", Choice("barrier", "it is quickest", tasks))
    assert caplog.messages == [f"It runs {barrier(n)}, because it is quickest" for n in (4, 2, 2)]


@pytest.mark.parametrize(
    ("requested", "may_sample", "megabytes", "execution"),
    [
        ("auto", True, 256, "local"),
        ("auto", False, 256, "local"),
        ("auto", True, 257, "shards"),
        ("jobs", True, 1, "local"),
        ("jobs", False, 1, "shards"),
        ("barrier", True, 1, "shards"),
    ],
)
def test_where_boosting_grows_its_trees(requested, may_sample, megabytes, execution):
    assert (
        choose_for_trees(requested, may_sample, megabytes << 20, 256 << 20).execution == execution
    )
