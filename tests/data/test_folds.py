"""Folds are balanced, keep groups together and never train on the future."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.data.folds import FoldPlan
from sparkml_course.errors import InputError
from tests.support import training


def folds_of(fold_plan, y, auxiliary=None, **options):
    """Return each row's fold, and the folds. All rows are equal, so no draw can follow content."""
    auxiliary = (fold_plan.column, auxiliary if auxiliary is None else np.asarray(auxiliary, float))
    rows = training(
        np.zeros((len(y), 1)), np.asarray(y, float), True, auxiliary=auxiliary, **options
    )
    folds = fold_plan.make_folds(rows)
    return np.concatenate([folds(block) for block in rows.sample.blocks]), folds


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(2, 7), st.integers(0, 99))
def test_classes_and_folds_are_even_to_a_row(sizes, count, seed):
    y = np.repeat(np.arange(len(sizes) + 1), [*sizes, count])
    row_folds, _ = folds_of(FoldPlan(count, seed, strata=tuple(np.unique(y) * 1.0)), y)
    table = np.bincount(y * count + row_folds, minlength=(y.max() + 1) * count).reshape(-1, count)
    assert np.ptp(table, axis=1).max() <= 1
    assert np.ptp(table.sum(axis=0)) <= 1


def test_a_rare_class_among_many_duplicates_follows_the_keys_not_the_partitioning():
    y, fold_plan = 1.0 * (np.arange(100_000) < 5), FoldPlan(5, strata=(0.0, 1.0))
    row_folds, _ = folds_of(fold_plan, y)
    assert sorted(row_folds[:5]) == [0, 1, 2, 3, 4]
    assert np.ptp(np.bincount(row_folds)) < 40
    reversed_folds, _ = folds_of(fold_plan, y[::-1], keys=np.arange(len(y))[::-1], shards=17)
    assert (reversed_folds[::-1] == row_folds).all()
    assert (folds_of(replace(fold_plan, seed=1), y)[0] != row_folds).mean() > 0.7


def test_groups_stay_together_and_even_out_the_folds():
    groups = np.repeat(np.arange(6), [50, 25, 25, 20, 20, 10])
    row_folds, _ = folds_of(FoldPlan(3, column=AuxiliaryColumn("g", "group")), 0 * groups, groups)
    assert len(set(zip(groups, row_folds, strict=True))) == 6
    assert sorted(np.bincount(row_folds)) == [45, 50, 55]
    with pytest.raises(InputError, match="too few groups"):
        folds_of(FoldPlan(7, column=AuxiliaryColumn("g", "group")), 0 * groups, groups)


@pytest.mark.parametrize(
    "times", [1.7e9 + np.arange(60_000), np.r_[0, 1, 2, [3] * 99], np.r_[[0] * 99, 1, 2, 3]]
)
def test_the_future_is_never_trained_on(times):
    times = np.random.default_rng(0).permutation(times)
    row_folds, folds = folds_of(FoldPlan(3, column=AuxiliaryColumn("t", "time")), 0 * times, times)
    assert len(folds.splits) == 3
    for split in folds.splits:
        assert (
            times[np.isin(row_folds, split.training_folds)].max()
            < times[row_folds == split.test_fold].min()
        )


def test_one_split_keeps_its_ratio_in_each_class():
    y = np.repeat([0, 1], [80, 20])
    row_folds, folds = folds_of(FoldPlan(2, strata=(0.0, 1.0), train_ratio=0.75), y)
    assert (np.bincount(y, row_folds).tolist(), len(folds.splits)) == ([20, 5], 1)


@pytest.mark.parametrize(
    ("numbers", "message"),
    [([0, 1, 3], "from 0 to 2"), ([0, 0.5, 1], "whole"), ([0, 2, 2], "Fold 1")],
)
def test_bad_fold_numbers_are_named(numbers, message):
    with pytest.raises(InputError, match=message):
        folds_of(FoldPlan(3, column=AuxiliaryColumn("f", "number")), [0, 0, 0], numbers)
