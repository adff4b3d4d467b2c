"""Concurrent fits share their passes, and nothing else."""

import threading
from functools import partial

import numpy as np
import pytest

from sparkml_course.data.rows.base import LocalRows
from sparkml_course.data.rows.concurrent_fits import run_concurrently


class RemoteRows(LocalRows):
    """These local rows claim to be on a cluster, so that fits run in threads."""

    execution = "jobs"


def scaled(factor, blocks):
    return np.array([factor * sum(blocks)])


def test_fits_share_passes_but_not_results_that_they_change():
    def fit(rounds, rows):
        results = [rows.reduce(partial(scaled, factor)) for factor in range(1, rounds + 1)]
        results[0] += rounds
        return [int(each[0]) for each in results]

    rows = RemoteRows([[1, 2], [3]])
    fits = [partial(fit, rounds) for rounds in (1, 3, 2)]
    assert run_concurrently(rows, fits, 8) == [[7], [9, 12, 18], [8, 12]]
    assert rows.monitor.passes == 3


def test_a_fit_clears_the_scratch_of_the_previous_fit_in_its_slot():
    rows = RemoteRows([[1, 2]])
    fits = [lambda view: view.cache(list).reduce(sum)] * 9
    assert run_concurrently(rows, fits, 2) == [3] * 9
    assert len(rows._shards[0].scratch._entries) == 2


def test_a_failing_fit_ends_the_others():
    ended = threading.Event()

    def endless(rows):
        try:
            while True:
                rows.reduce(sum)
        finally:
            ended.set()

    with pytest.raises(ZeroDivisionError):
        run_concurrently(RemoteRows([[1]]), [endless, lambda rows: rows.reduce(sum) // 0], 2)
    assert ended.wait(10)
