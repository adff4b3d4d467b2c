"""These tests compare the in-memory booster with the distributed one, without Spark."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparkml_course.classification import GBTClassifier
from sparkml_course.models.trees.core import best_first_grower
from sparkml_course.models.trees.core.boosting import in_memory, losses
from sparkml_course.numerics import threads
from sparkml_course.optim import losses as optim_losses
from sparkml_course.regression import GBTRegressor
from tests.support import (
    MIXED_LEVELS,
    assert_same_trees,
    fit_result,
    mixed_problem,
    sparse_problem,
    training,
)

ESTIMATORS = {
    "classes": GBTClassifier(maxIter=4),
    "exponential": GBTClassifier(maxIter=3, lossType="exponential", maxDepth=4),
    "subsets": GBTClassifier(maxIter=3, subsamplingRate=0.6, featureSubsetStrategy="0.5"),
    "early-stopping": GBTRegressor(maxIter=60, stepSize=0.9, validationFraction=0.3, patience=3),
    "deep": GBTRegressor(maxIter=2, maxDepth=30, minInstancesPerNode=1, l2=0.0),
    "few-histograms": GBTRegressor(maxIter=2, maxLeaves=200, maxMemoryInMB=0),
    "limits": GBTRegressor(maxIter=3, minInfoGain=0.01, minWeightFractionPerNode=0.05),
    "no-splits": GBTRegressor(maxIter=2, maxDepth=0),
    "monotone": GBTRegressor(maxIter=3, monotoneConstraints={"x_0": 1}),
    "line-search": GBTRegressor(maxIter=3, lossType="huber", monotoneConstraints={"x_0": -1}),
    "poisson": GBTRegressor(maxIter=3, lossType="poisson"),
}


def use_threads(monkeypatch, count):
    monkeypatch.setattr(in_memory, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(in_memory, "usable_cores", lambda: count)
    ran, run_threads = set(), in_memory.run_threads
    monkeypatch.setattr(
        in_memory, "run_threads", lambda work, n: ran.add(n) or run_threads(work, n)
    )
    return ran


def assert_same_fit(one, other):
    assert_same_trees(one.state.trees, other.state.trees)
    assert_array_equal(one.state.weights, other.state.weights)
    assert one.history == other.history
    assert one.state.validation_history == other.state.validation_history
    assert one.sample_sizes == other.sample_sizes


def check_both_boosters(estimator, x, y, w=None, levels=None):
    classes = tuple(np.unique(y)) if isinstance(estimator, GBTClassifier) else ()
    results, passes = [], []
    for megabytes in (256, 0):
        rows = training(x, y, bool(classes), w, levels=levels)
        results.append(
            fit_result(estimator.copy().setMaxSampleMemoryInMB(megabytes), rows, classes)
        )
        passes.append(rows.rows.monitor.passes)
    assert passes[0] <= 6 < passes[1]
    assert_same_fit(*results)


@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_both_boosters_give_the_same_bits(name, thread_count, monkeypatch):
    ran, estimator = use_threads(monkeypatch, thread_count), ESTIMATORS[name]
    x, y, w = mixed_problem(2500, 3 * isinstance(estimator, GBTClassifier))
    check_both_boosters(estimator, x, np.abs(y), w, MIXED_LEVELS)
    assert ran == {thread_count}


@pytest.mark.parametrize("marked_share", [0, 1e9])
def test_sparse_rows_and_several_outputs_on_uneven_threads(marked_share, monkeypatch):
    ran = use_threads(monkeypatch, 3)
    monkeypatch.setattr(best_first_grower, "_MAX_MARKED_SHARE", marked_share)
    x, y = sparse_problem(4001, 300, 8, classes=0)
    check_both_boosters(GBTRegressor(maxIter=2, maxLeaves=6), x, np.column_stack([y, 1e6 * y**2]))
    assert ran == {3}


def test_a_tree_gets_more_room_for_its_levels_when_it_needs_it(monkeypatch):
    use_threads(monkeypatch, 2)
    monkeypatch.setattr(in_memory, "_FIRST_LEVELS", 1)
    check_both_boosters(GBTClassifier(maxIter=3), *mixed_problem(2500, 3), MIXED_LEVELS)


@pytest.mark.parametrize(
    ("name", "outputs", "other"),
    [
        ("logistic", 1, optim_losses.Logistic()),
        ("softmax", 3, optim_losses.Softmax()),
        ("squared", 2, optim_losses.Squared()),
        ("absolute", 2, optim_losses.EpsilonInsensitive(1e-150)),
        ("huber", 2, optim_losses.Huber(0.3, 0.3)),
        ("logCosh", 2, optim_losses.LogCosh()),
        ("quantile", 2, optim_losses.Quantile(1e-150, 0.3)),
    ],
)
def test_the_compiled_losses_are_those_of_the_other_learners(name, outputs, other):
    rng, loss = np.random.default_rng(0), losses.Loss.named(name, 0.3, outputs)
    scores = rng.normal(size=(200, outputs)) * 10 ** rng.uniform(-3, 2, (200, 1))
    y = rng.normal(size=scores.shape)
    y[0] = scores[0]  # at the kink
    if losses.is_classification(loss.kind):
        y = rng.integers(max(outputs, 2), size=200)
    expected, (gradients, hessians) = other.terms(y, scores), np.empty((2, outputs, 200))
    arrays = losses.label_matrix(y), losses.read_only(np.ones(200)), scores, gradients, hessians
    assert losses._weighted_loss(loss, *arrays) == pytest.approx(expected.value.sum(), rel=1e-12)
    assert_allclose(gradients.T, expected.gradient, atol=1e-14)
    assert_allclose(
        hessians.T, 1 if losses.needs_line_search(loss.kind) else expected.hessian, atol=1e-14
    )


@pytest.mark.parametrize(("setting", "cores"), [("", 8), ("3", 3), ("99", 8), ("0", 1), ("x", 8)])
def test_a_process_uses_no_more_cores_than_spark_gave_it(setting, cores, monkeypatch):
    monkeypatch.setattr(threads, "_machine_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.usable_cores() == cores
