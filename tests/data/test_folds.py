import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkml_course.data.columns.schema import Holdout
from sparkml_course.data.folds import FoldPlan
from sparkml_course.data.rows.base import LocalRows
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.errors import InputError
from tests.support import training


def parts_of(folding, y, marks=None, **how):
    """Duplicates all: no draw can follow a row's content."""
    marks = (folding.column, marks if marks is None else np.asarray(marks, float))
    rows = training(np.zeros((len(y), 1)), np.asarray(y, float), True, marks=marks, **how)
    folds = folding.cut(rows)
    return np.concatenate([folds(block) for block in rows.sample.blocks]), folds


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(2, 7), st.integers(0, 99))
def test_classes_and_folds_are_even_to_a_row(sizes, count, seed):
    y = np.repeat(np.arange(len(sizes) + 1), [*sizes, count])
    parts, _ = parts_of(FoldPlan(count, seed, strata=tuple(np.unique(y) * 1.0)), y)
    table = np.bincount(y * count + parts, minlength=(y.max() + 1) * count).reshape(-1, count)
    assert np.ptp(table, axis=1).max() <= 1
    assert np.ptp(table.sum(axis=0)) <= 1


def test_a_rare_class_among_many_duplicates_follows_the_keys_not_the_layout():
    y, folding = 1.0 * (np.arange(100_000) < 5), FoldPlan(5, strata=(0.0, 1.0))
    parts, _ = parts_of(folding, y)
    assert sorted(parts[:5]) == [0, 1, 2, 3, 4]
    assert np.ptp(np.bincount(parts)) < 40
    back, _ = parts_of(folding, y[::-1], keys=np.arange(len(y))[::-1], shards=17)
    assert (back[::-1] == parts).all()
    assert (parts_of(replace(folding, seed=1), y)[0] != parts).mean() > 0.7


def test_groups_stay_together_and_even_out_the_folds():
    groups = np.repeat(np.arange(6), [50, 25, 25, 20, 20, 10])
    parts, _ = parts_of(FoldPlan(3, column=Holdout("g", "group")), 0 * groups, groups)
    assert len(set(zip(groups, parts, strict=True))) == 6
    assert sorted(np.bincount(parts)) == [45, 50, 55]
    with pytest.raises(InputError, match="too few groups"):
        parts_of(FoldPlan(7, column=Holdout("g", "group")), 0 * groups, groups)


@pytest.mark.parametrize(
    "times", [1.7e9 + np.arange(60_000), np.r_[0, 1, 2, [3] * 99], np.r_[[0] * 99, 1, 2, 3]]
)
def test_the_future_is_never_trained_on(times):
    times = np.random.default_rng(0).permutation(times)
    parts, folds = parts_of(FoldPlan(3, column=Holdout("t", "time")), 0 * times, times)
    assert len(folds.splits) == 3
    for split in folds.splits:
        assert times[np.isin(parts, split.trained)].max() < times[parts == split.judged].min()


def test_one_split_keeps_its_ratio_in_each_class():
    y = np.repeat([0, 1], [80, 20])
    parts, folds = parts_of(FoldPlan(2, strata=(0.0, 1.0), train_share=0.75), y)
    assert (np.bincount(y, parts).tolist(), len(folds.splits)) == ([20, 5], 1)


@pytest.mark.parametrize(
    ("numbers", "message"),
    [([0, 1, 3], "from 0 to 2"), ([0, 0.5, 1], "whole"), ([0, 2, 2], "Fold 1")],
)
def test_bad_fold_numbers_are_named(numbers, message):
    with pytest.raises(InputError, match=message):
        parts_of(FoldPlan(3, column=Holdout("f", "number")), [0, 0, 0], numbers)


class Remote(LocalRows):
    execution = "jobs"


def scaled(factor, blocks):
    return np.array([factor * sum(blocks)])


def test_lanes_share_passes_and_do_not_share_what_they_change():
    def work(rounds, rows):
        found = [rows.reduce(partial(scaled, factor)) for factor in range(1, rounds + 1)]
        found[0] += rounds
        return [int(each[0]) for each in found]

    rows = Remote([[1, 2], [3]])
    assert run_concurrently(rows, [partial(work, n) for n in (1, 3, 2)], 8) == [
        [7],
        [9, 12, 18],
        [8, 12],
    ]
    assert rows.monitor.passes == 3


def test_a_lane_clears_what_the_last_in_its_slot_kept():
    rows = Remote([[1, 2]])
    works = [lambda own: own.keep(list).reduce(sum)] * 9
    assert run_concurrently(rows, works, 2) == [3] * 9
    assert len(rows._shards[0].scratch._kept) == 2


def test_a_failing_lane_ends_the_others():
    ended = threading.Event()

    def endless(rows):
        try:
            while True:
                rows.reduce(sum)
        finally:
            ended.set()

    with pytest.raises(ZeroDivisionError):
        run_concurrently(Remote([[1]]), [endless, lambda rows: rows.reduce(sum) // 0], 2)
    assert ended.wait(10)
