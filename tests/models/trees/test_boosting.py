"""These tests fit gradient boosting and AdaBoost without Spark."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sparkml_course.classification import AdaBoostClassifier, GBTClassifier
from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.data.rows.base import LocalRows
from sparkml_course.data.rows.shards import MemoryScratch
from sparkml_course.data.validation_split import ValidationSplit
from sparkml_course.engine.execution.loops import run_segment
from sparkml_course.engine.execution.zmq_communicator import ZmqCommunicator
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.binned import BinnedBlock
from sparkml_course.models.trees.core.boosting.schedule import Schedule
from sparkml_course.numerics import exact
from sparkml_course.regression import AdaBoostRegressor, GBTRegressor
from tests.models.trees.test_core import LEARNERS, coarse, every, mixed_for
from tests.support import (
    MIXED_LEVELS,
    assert_same_trees,
    fit_result,
    learn,
    problem,
    raw_of,
    training,
)


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic", "softmax"])
@pytest.mark.parametrize(("depth", "leaves"), [(3, None), (-1, 9)])
def test_newton_boosting_is_scikit_learns(loss, depth, leaves, monkeypatch):
    monkeypatch.setattr(Schedule, "of", lambda *_: Schedule(0.1, False, np.inf))
    classes = {"logistic": 2, "softmax": 3}.get(loss, 0)
    x, y, _ = coarse(3000, classes)
    y = np.abs(y).round() if loss == "poisson" else np.abs(y)
    estimator_type = GBTClassifier if classes else GBTRegressor
    ours = estimator_type(lossType=loss, maxIter=8, maxDepth=depth, maxLeaves=leaves, l2=3.0)
    shared = {"max_iter": 8, "max_leaf_nodes": leaves, "l2_regularization": 3.0}
    shared["max_depth"] = None if depth < 0 else depth
    result = fit_result(ours, training(x, y, bool(classes)), (0.0, 1.0, 2.0)[:classes])
    raw = raw_of(result.state, x)
    if classes:
        peer = ensemble.HistGradientBoostingClassifier(**shared).fit(x, y)
        assert_allclose(result.state.probability(raw), peer.predict_proba(x), atol=1e-6)
        assert result.history[-1] == pytest.approx(log_loss(y, peer.predict_proba(x)))
    else:
        name = {"squared": "squared_error"}.get(loss, loss)
        peer = ensemble.HistGradientBoostingRegressor(loss=name, **shared).fit(x, y)
        assert_allclose(raw[:, 0], peer.predict(x), atol=1e-5)
    assert len(result.history) == 9
    assert (np.diff(result.history) < 0).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_exponential_loss_gives_the_classes_frequencies(classes):
    counts = np.array([[10, 60, 30], [50, 20, 30]])[:, :classes]
    x = np.repeat([[0.0], [1.0]], counts.sum(axis=1), axis=0)
    y = np.repeat(np.tile(np.arange(classes * 1.0), 2), counts.ravel())
    state = learn(GBTClassifier(lossType="exponential", maxIter=200), x, y)
    predicted = state.probability(raw_of(state, [[0], [1]]))
    assert_allclose(predicted, counts / counts.sum(axis=1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("loss", ["absolute", "huber", "logCosh"])
@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_robust_losses_ignore_huge_outliers(loss, unit):
    rng = np.random.default_rng(0)
    x = rng.random((3000, 2))
    truth = np.sin(6 * x[:, 0]) + x[:, 1]
    y = np.where(rng.random(3000) < 0.03, 1e12, truth + rng.normal(size=3000) / 10)
    state = learn(GBTRegressor(lossType=loss), x, 1e9 + unit * y)
    assert np.median(np.abs((raw_of(state, x)[:, 0] - 1e9) / unit - truth)) < 0.07


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_quantiles_cover_their_share(level):
    rng = np.random.default_rng(0)
    x = rng.random((20_000, 1))
    y = x[:, 0] * rng.exponential(size=20_000)
    state = learn(GBTRegressor(lossType="quantile", quantile=level, maxLeaves=8), x, y)
    assert_allclose(
        raw_of(state, [[0.3], [0.8]])[:, 0], -np.log(1 - level) * np.array([0.3, 0.8]), rtol=0.25
    )
    assert (y <= raw_of(state, x)[:, 0]).mean() == pytest.approx(level, abs=0.01)


def test_several_outputs_are_boosted_as_if_alone():
    x, y, _ = coarse(500, 0)
    both, estimator = np.column_stack([y, x[:, 0] * x[:, 1]]), GBTRegressor(maxIter=5)
    alone = np.hstack([raw_of(learn(estimator, x, each), x) for each in both.T])
    assert_allclose(raw_of(learn(estimator, x, both), x), alone, rtol=1e-8)


def test_a_rare_class_and_the_scale_of_the_weights_do_no_harm():
    x = np.random.default_rng(0).normal(size=(100_000, 1))
    x[:25], y = 0.0, np.arange(100_000) < 25
    states = [learn(GBTClassifier(), x, y * 1.0, np.full(len(y), w)) for w in (1, 1e-30)]
    for state in states:
        assert_allclose(state.probability(raw_of(state, [[0], [1]]))[:, 1], [1, 0], atol=0.05)
    assert_allclose(*(raw_of(state, x[:100]) for state in states), atol=1e-4)


def test_poisson_refuses_negative_counts():
    with pytest.raises(InputError, match="zero or more; 2 are not"):
        learn(GBTRegressor(lossType="poisson"), np.eye(3), np.array([-1.0, 2, -3]))


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_monotone_constraints_hold_everywhere(loss):
    rng = np.random.default_rng(0)
    x = rng.random((2000, 3))
    y = x[:, 0] - x[:, 1] + np.sin(20 * x[:, :2]).sum(axis=1) * x[:, 2] + rng.normal(size=2000) / 4
    state = learn(
        GBTRegressor(lossType=loss, maxIter=30, monotoneConstraints={"x_0": 1, "x_1": -1}), x, y
    )
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 30)] * 3, indexing="ij"), axis=-1)
    surface = raw_of(state, grid.reshape(-1, 3)).reshape(30, 30, 30)
    assert np.diff(surface, axis=0).min() >= 0 >= np.diff(surface, axis=1).max()
    assert surface[-1, 0].mean() - surface[0, -1].mean() > 1
    assert np.diff(surface, axis=2).min() < 0 < np.diff(surface, axis=2).max()


@pytest.mark.parametrize(
    ("signs", "message"),
    [({"y": 1}, "names 'y'"), ([1], "1 signs for 2"), ([0, 1], "'x_1' has unordered levels")],
)
def test_wrong_constraints_are_named(signs, message):
    with pytest.raises(InputError, match=message):
        learn(
            GBTRegressor(monotoneConstraints=signs), np.eye(2), np.ones(2), levels={1: 2}, shards=1
        )


def test_early_stopping_keeps_the_best_round_and_never_learns_from_held_out_rows():
    x, y = problem(900, 4, classes=0)
    is_held_out = np.arange(900) % 3 == 0
    estimator = GBTRegressor(maxIter=500, stepSize=0.5, patience=4)
    auxiliary = AuxiliaryColumn("v", "indicator"), is_held_out * 1.0
    state = learn(estimator, x, y, auxiliary=auxiliary)
    best = int(np.argmin(state.validation_history))
    assert 1 < best == state.trees.count == len(state.validation_history) - 5
    errors = raw_of(state, x[is_held_out])[:, 0] - y[is_held_out]
    assert state.validation_history[best] == pytest.approx((errors**2).mean() / 2)
    alone = learn(estimator.copy().setMaxIter(best), x[~is_held_out], y[~is_held_out])
    assert_same_trees(state.trees, alone.trees)
    assert learn(estimator.setValidationTol(0.3), x, y, auxiliary=auxiliary).trees.count < best
    for mark, message in ((0.0, "No row is held out"), (1.0, "Every row is held out")):
        with pytest.raises(InputError, match=message):
            learn(estimator, x, y, auxiliary=(auxiliary[0], np.full(900, mark)))


@pytest.mark.parametrize("kind", ["group", "time"])
def test_whole_groups_or_the_latest_rows_are_held_out(kind):
    rng = np.random.default_rng(0)
    auxiliary = rng.integers(300, size=3000) * 1.0 if kind == "group" else rng.normal(size=3000) - 1
    rows = training(*problem(3000), True, auxiliary=(AuxiliaryColumn("m", kind), auxiliary))
    is_held_out = np.concatenate(list(map(ValidationSplit.of(rows, 0.25, 0), rows.sample.blocks)))
    if kind == "time":
        assert_array_equal(is_held_out, auxiliary >= np.sort(auxiliary)[-750])
    else:
        assert not set(auxiliary[is_held_out]) & set(auxiliary[~is_held_out])
        assert is_held_out.mean() == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize("classes", [2, 4])
def test_samme_is_scikit_learns(classes):
    x, y, w = coarse(1000, classes)
    state = learn(AdaBoostClassifier(maxIter=15, maxDepth=2, stepSize=0.7), x, y, w)
    peer = ensemble.AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=2), n_estimators=15, learning_rate=0.7
    )
    peer.fit(x, y, w)
    assert_allclose(state.weights, peer.estimator_weights_)
    assert_array_equal(raw_of(state, x).argmax(axis=1), peer.predict(x))


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_follows_druckers_recipe(loss):
    x, y, w = coarse(1000, 0)
    state = learn(AdaBoostRegressor(maxIter=6, maxDepth=3, stepSize=1.0, lossType=loss), x, y, w)
    weights, predictions = [], []
    for _ in range(6):
        predictions.append(DecisionTreeRegressor(max_depth=3).fit(x, y, w).predict(x))
        errors = np.abs(predictions[-1] - y) / np.abs(predictions[-1] - y).max()
        errors = {"linear": errors, "square": errors**2, "exponential": 1 - np.exp(-errors)}[loss]
        beta = 1 / (1 / np.average(errors, weights=w) - 1)
        w, weights = w * beta ** (1 - errors), [*weights, -np.log(beta)]
    assert_allclose(state.weights, weights)
    medians = np.quantile(predictions, 0.5, axis=0, weights=weights, method="inverted_cdf")
    assert_allclose(raw_of(state, x)[:, 0], medians)


def distributed(learner):
    """Return a booster that grows no tree in the driver's memory."""
    is_gradient = learner.hasParam("maxSampleMemoryInMB")
    return learner.copy().setMaxSampleMemoryInMB(0) if is_gradient else learner


@every(LEARNERS[6:])
def test_shards_that_lose_their_score_caches_rebuild_them(learner, monkeypatch):
    x, y, w = mixed_for(learner)
    expected, find, calls = learn(learner, x, y, w), MemoryScratch.find, iter(range(10**6))
    learner = distributed(learner)
    monkeypatch.setattr(MemoryScratch, "is_in_memory", False)
    monkeypatch.setattr(
        MemoryScratch, "find", lambda *args: find(*args) if next(calls) % 7 else None
    )
    assert_same_trees(learn(learner, x, y, w).trees, expected.trees)
    assert next(calls) > 50


@every(LEARNERS[6:])
@pytest.mark.parametrize("encrypts", [False, True])
def test_barrier_workers_with_one_idle_grow_the_same_trees(learner, encrypts, monkeypatch):
    x, y, w = mixed_for(learner)
    expected = learn(learner, x, y, w, levels=MIXED_LEVELS)

    def iterate(rows, loop, state):
        blocks, messages, barrier = rows.reduce(list), {}, Barrier(3)
        shards = [blocks[:1], blocks[1:], [blocks[0].take(np.empty(0, int))]]

        def worker(rank):
            def all_gather(message):
                messages.setdefault(rank, message)
                barrier.wait()
                return list(messages.values())

            with closing(ZmqCommunicator(rank, "127.0.0.1", encrypts)) as mesh:
                mesh.connect(all_gather)
                return run_segment(loop, state, 1e9, mesh, shards[rank])[0]

        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(worker, range(3)))[-1]

    monkeypatch.setattr(LocalRows, "iterate", iterate)
    learner = distributed(learner)
    assert_same_trees(learn(learner, x, y, w, levels=MIXED_LEVELS).trees, expected.trees)


def test_packed_histograms_equal_the_unpacked_ones(monkeypatch):
    x, y = problem(20_000, 61)
    x[:, 0] = x[:, 0] > np.quantile(x[:, 0], 0.2)  # a cell that the count could overflow
    estimator = GBTClassifier(maxIter=2, subsamplingRate=0.9)
    expected = learn(estimator, x, y, shards=1)
    monkeypatch.setattr(BinnedBlock, "has_equal_weights", False)
    assert_same_trees(learn(estimator, x, y).trees, expected.trees)


def test_exact_sums_ignore_order_and_keep_nine_digits():
    rng = np.random.default_rng(0)
    values = rng.lognormal(sigma=20, size=1000) * rng.choice([-1, 1], 1000)
    sums = exact.new_sums(3)
    for counters, each in zip(sums, (values, values[::-1], np.array([np.inf])), strict=True):
        exact.add_products(counters, each, 1.0)
    one, other, infinite = exact.values_of(sums)
    assert one == other == pytest.approx(values.sum(), rel=1e-9)
    assert np.isnan(infinite)
