"""A forest whose size is left unset takes the depth that its out-of-bag rows favour."""

from dataclasses import replace

import numpy as np
import pytest

from sparkml_course.base.estimator import learners_of
from sparkml_course.classification import RandomForestClassifier
from sparkml_course.regression import RandomForestRegressor
from sparkml_course.tuning.grids import learner_groups
from tests.support import (
    MIXED_LEVELS,
    assert_same_trees,
    fit_result,
    learn,
    mixed_problem,
    training,
)


def depth_of(state):
    return state.trees.topology.depth.max()


def noisy(rows=3000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    return x, (x[:, 0] > 0) + 2 * rng.normal(size=rows)


@pytest.mark.parametrize("trees", [1, 10, 40])
@pytest.mark.parametrize("estimator_type", [RandomForestClassifier, RandomForestRegressor])
def test_noisy_labels_get_the_forest_of_mllibs_depth(estimator_type, trees):
    x, y = noisy()
    y = 1.0 * (y > 0) if estimator_type is RandomForestClassifier else y
    chosen, shallow = (
        learn(estimator_type(numTrees=trees, **p), x, y) for p in ({}, {"maxDepth": 5})
    )
    for name in ("column", "threshold", "weight", "values", "impurity"):
        actual, expected = (getattr(state.trees, name) for state in (chosen, shallow))
        np.testing.assert_allclose(actual, expected, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    "params", [{"maxDepth": -1}, {"minInstancesPerNode": 1}, {"bootstrap": False}]
)
def test_a_size_that_is_set_is_kept(params):
    assert depth_of(learn(RandomForestRegressor(numTrees=5, **params), *noisy())) > 12


def test_tuning_tells_whole_trees_from_a_depth_left_unset():
    candidates = [RandomForestRegressor(**p) for p in ({}, {"maxDepth": -1}, {}, {"maxDepth": -1})]
    assert [family.indices for family in learner_groups(learners_of(candidates))] == [
        [0, 2],
        [1, 3],
    ]


@pytest.mark.parametrize("outlier", [0, 30, 1e4])
def test_clean_labels_keep_whole_trees_beside_an_outlier(outlier):
    x, _ = noisy(1000)
    y = 2 * x[:, 0] - x[:, 1] + np.sin(2 * x[:, 2])
    y[0] += outlier
    chosen, whole = (
        learn(RandomForestRegressor(numTrees=20, **p), x, y) for p in ({}, {"maxDepth": -1})
    )
    assert_same_trees(chosen.trees, whole.trees)


def test_a_rare_class_that_needs_deep_trees_keeps_them_beside_noisy_classes():
    x, y = noisy(8000)
    is_rare = (np.abs(x[:, 1] - 0.5) < 0.1) & (np.abs(x[:, 2] + 0.3) < 0.1)
    forest = RandomForestClassifier(numTrees=16)
    assert depth_of(learn(forest, x, 1.0 * (y > 0))) == 5
    assert depth_of(learn(forest, x, np.where(is_rare, 2.0, y > 0))) >= 12


def test_many_outliers_do_not_cost_the_other_rows_their_depth():
    x, _ = noisy()
    y = 10 * np.sin(2 * x[:, 0]) * x[:, 1] + 5 * x[:, 2]
    y[:30] += 1000
    assert depth_of(learn(RandomForestRegressor(numTrees=20), x, y)) > 12


def test_the_depth_is_the_same_where_the_drivers_sample_is_too_small():
    x, y, w = mixed_problem(12_000, 3)
    y = np.where(np.random.default_rng(1).random(len(y)) < 0.3, y, np.arange(len(y)) % 3)
    forest, whole = RandomForestClassifier(numTrees=4), training(x, y, True, w, levels=MIXED_LEVELS)
    other = training(x, y, True, w, levels=MIXED_LEVELS, shards=5)
    other = replace(other, sample=other.sample.thinned(1e-4))
    first, second = (fit_result(forest, rows, (0.0, 1.0, 2.0)).state for rows in (whole, other))
    assert depth_of(first) <= 12
    assert_same_trees(first.trees, second.trees)
