"""Boosting lengthens its steps where a run would otherwise end short of a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparkml_course.base.estimator import learners_of
from sparkml_course.classification import GBTClassifier
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.models.trees.core.boosting.losses import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
)
from sparkml_course.regression import GBTRegressor
from sparkml_course.tuning.grids import learner_groups
from tests.support import learn, problem, raw_of, training


@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
def test_a_short_run_of_small_steps_reaches_the_labels(loss):
    x = np.random.default_rng(0).integers(2, size=(3000, 1)) * 1.0
    y = 10 + 90 * x[:, 0] + np.random.default_rng(1).normal(size=3000)
    state = learn(GBTRegressor(lossType=loss, maxIter=3, stepSize=0.01), x, y)
    assert_allclose(raw_of(state, [[0], [1]])[:, 0], [10, 100], atol=3)


@pytest.mark.parametrize("loss", CLASSIFICATION_LOSSES[::2])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_short_run_finds_a_rare_class(loss, classes):
    counts = np.array([[50, 4750, 200], [140, 40, 20]])[:, :classes]
    x = np.repeat([[0.0], [1.0]], counts.sum(axis=1), axis=0)
    y = np.repeat(np.tile(np.arange(classes * 1.0), 2), counts.ravel())
    state = learn(GBTClassifier(lossType=loss, maxIter=10), x, y)
    predicted = state.probability(raw_of(state, [[0], [1]]))
    assert_array_equal(predicted.argmax(axis=1), [1, 0])
    assert_allclose(predicted, counts / counts.sum(axis=1, keepdims=True), atol=0.2)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_first_leaves_of_a_short_run_do_not_overshoot(classes):
    x = np.repeat([[0.0], [1.0]], [9000, 1000], axis=0)
    y = 1.0 * (np.arange(10_000) % np.where(x[:, 0], 5, 100) == 0)
    y[1::10] = 2 * (classes == 3)
    estimator_type = GBTClassifier if classes else GBTRegressor
    state = learn(
        estimator_type(lossType="logistic" if classes else "poisson", maxIter=1, l2=0.0), x, y
    )
    raw = raw_of(state, [[0], [1]])
    assert_allclose(state.probability(raw)[:, 1] if classes else raw[:, 0], [0.01, 0.2], rtol=0.03)


def test_noise_keeps_its_small_steps():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 2)), rng.normal(size=300)
    assert set(learn(GBTRegressor(maxIter=20), x, y).weights) == {0.1}


@pytest.mark.parametrize(
    "estimator", [GBTClassifier(maxDepth=2), GBTRegressor(maxDepth=2, lossType="huber")]
)
def test_long_runs_keep_their_step_size(estimator):
    assert set(learn(estimator, *problem(3000)).weights) == {0.1}


def test_a_long_run_of_the_squared_loss_doubles_its_steps_while_the_signal_is_clear():
    weights = learn(GBTRegressor(maxDepth=2), *problem(3000, classes=0)).weights
    assert weights[[0, -1]].tolist() == [0.2, 0.1]


def test_tuning_shares_a_fit_only_among_runs_that_take_the_same_steps():
    x, y = problem(500)
    candidates = [GBTClassifier(maxIter=n, maxDepth=2) for n in (5, 20, 21, 49, 50, 60)]
    grouped = learner_groups(learners_of(candidates))
    assert [family.indices for family in grouped] == [[0, 1], [2, 3], [4, 5]]
    for family in grouped:
        state = family.largest.fit(training(x, y, True), (0.0, 1.0)).state
        submodel_scores = state.submodel_scores(RawFeatures(x), family.options)
        for index, raw in zip(family.indices, submodel_scores, strict=True):
            assert_array_equal(raw, raw_of(learn(candidates[index], x, y), x))
