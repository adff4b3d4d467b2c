"""These tests boost on checked samples, without Spark, and with unusually small samples."""

import logging
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sparkml_course.classification import GBTClassifier
from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.data.rows.shards import MemoryScratch
from sparkml_course.models.trees.core.boosting import in_memory, sample_size, sampled_rows, sampling
from sparkml_course.regression import GBTRegressor
from tests.models.trees.test_in_memory import assert_same_fit
from tests.support import (
    MIXED_LEVELS,
    assert_same_trees,
    fit_result,
    mixed_problem,
    problem,
    raw_of,
    sample_from,
    training,
)

ROWS = 30_000
ESTIMATORS = {
    "softmax": GBTClassifier(),
    "exponential": GBTClassifier(lossType="exponential"),
    "squared": GBTRegressor(monotoneConstraints={"x_4": 1}),
    **{name: GBTRegressor(lossType=name) for name in ("poisson", "absolute", "huber", "logCosh")},
    "quantile": GBTRegressor(lossType="quantile", quantile=0.8),
}


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    sample_from(monkeypatch, 5000)


def fit(estimator, x, y, w=None, **options):
    classes = tuple(np.unique(y)) if isinstance(estimator, GBTClassifier) else ()
    return fit_result(estimator, training(x, y, bool(classes), w, **options), classes)


def mixed(estimator):
    x, y, w = mixed_problem(ROWS, 0)
    y += np.random.default_rng(1).normal(size=ROWS) / 3
    return x, np.digitize(y, [1, 2.5]) * 1.0 if isinstance(estimator, GBTClassifier) else abs(y), w


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_loss_is_sampled_alike_in_any_layout_and_by_either_booster(name, monkeypatch):
    monkeypatch.setattr(sample_size, "_MAX_RARE_VALUE_LOSS", np.inf)  # or it would take every row
    estimator = ESTIMATORS[name].copy().setParams(maxIter=20, maxLeaves=5, stepSize=0.11)
    x, y, w = mixed(estimator)
    sampled = fit(estimator, x, y, w, levels=MIXED_LEVELS)
    assert len(sampled.sample_sizes) == 20
    assert 0 < sampled.sample_sizes[0] < ROWS / 2
    order = np.random.default_rng(0).permutation(ROWS)
    moved = sparse.csr_array(x[order]), y[order], w[order]
    on_shards = estimator.setMaxSampleMemoryInMB(0)
    assert_same_fit(fit(on_shards, *moved, levels=MIXED_LEVELS, shards=2), sampled)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("has_rare_values", [False, True])
def test_every_loss_ends_near_that_of_exact_boosting(name, has_rare_values, monkeypatch):
    sample_from(monkeypatch, 9000)
    estimator = ESTIMATORS[name].copy().setParams(maxIter=40, maxLeaves=5, stepSize=0.11)
    x, y, w = mixed(estimator)
    if not has_rare_values:
        x[:, 3], x[:, 4] = x[:, 3] % 3, np.where(x[:, 4] == 0, x[:, 0] / 100, x[:, 4])
    levels = MIXED_LEVELS if has_rare_values else {2: 5, 3: 3}
    # Any change of the rows sends greedy trees down another path, so the mean of a few is compared.
    sampled = [fit(estimator.setSeed(seed), x, y, w, levels=levels) for seed in range(3)]
    exact = fit(estimator.setRowSampling("none"), x, y, w, levels=levels)
    assert exact.sample_sizes == (ROWS,) * 40
    assert has_rare_values or sampled[0].sample_sizes[0] < ROWS / 2
    loss = np.mean([result.history[-1] for result in sampled])
    assert loss < (1.005 if has_rare_values else 1.02) * exact.history[-1]


def test_passes_follow_the_samples_and_not_the_trees():
    x, y = problem(ROWS, 6, classes=0)
    rows = training(x, y, False)
    result = fit_result(GBTRegressor(maxIter=200, stepSize=0.02, maxLeaves=4), rows, ())
    assert max(result.sample_sizes) < ROWS / 2
    assert rows.rows.monitor.passes <= 12


def test_trees_that_fit_a_samples_noise_are_discarded(caplog):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(1000, size=ROWS), rng.normal(size=ROWS)])
    y = rng.normal(size=1000)[x[:, 0].astype(int)] / 2 + rng.normal(size=ROWS)
    estimator = GBTRegressor(maxIter=15)
    with caplog.at_level(logging.INFO, "sparkml_course"):
        sampled = fit(estimator, x, y, levels={0: 1000})
    assert "discarded" in caplog.text
    assert_same_fit(sampled, fit(estimator.setRowSampling("none"), x, y, levels={0: 1000}))


@pytest.mark.parametrize("megabytes", [256, 0])
def test_samples_grow_as_the_signal_fades_and_early_stopping_sees_every_round(megabytes):
    x, y = problem(ROWS, 3, classes=0)
    y += np.random.default_rng(1).normal(size=ROWS)
    is_held_out = np.arange(ROWS) % 5 == 0
    auxiliary = AuxiliaryColumn("v", "indicator"), is_held_out * 1.0
    estimator = GBTRegressor(maxIter=500, patience=3, maxLeaves=8, maxSampleMemoryInMB=megabytes)
    result = fit(estimator, x, y, auxiliary=auxiliary)
    state, sizes = result.state, result.sample_sizes
    assert sizes[0] < 6000 < sizes[-1] == (~is_held_out).sum()
    assert state.trees.count == np.argmin(state.validation_history) == len(sizes) - 3
    rounds = range(state.trees.count + 1)
    staged = np.hstack(
        state.submodel_scores(
            training(x, y, False, shards=1, block_rows=ROWS).sample.blocks[0].features, rounds
        )
    )
    losses = (staged - y[:, None]) ** 2 / 2
    assert_allclose(state.validation_history[:-3], losses[is_held_out].mean(axis=0), rtol=1e-8)
    on_training = losses[~is_held_out].mean(axis=0)
    assert_allclose(result.history[:-3:10], on_training[::10], rtol=1e-8)
    assert_allclose(result.history[:-3], on_training, rtol=0.02)
    alone = fit(estimator.setMaxIter(state.trees.count + 50), x[~is_held_out], y[~is_held_out])
    assert_array_equal(
        alone.state.trees.threshold[: len(state.trees.threshold)], state.trees.threshold
    )


def test_a_short_fit_is_the_start_of_a_longer_one_and_reports_its_exact_loss():
    x, y = problem(ROWS, 4, classes=0)
    short, long = (fit(GBTRegressor(maxIter=n, maxLeaves=4), x, y) for n in (3, 18))
    assert short.sample_sizes == long.sample_sizes[:3] < (ROWS,)
    for tree in range(3):
        assert_same_trees(short.state.trees.tree(tree), long.state.trees.tree(tree))
    errors = raw_of(short.state, x)[:, 0] - y
    assert short.history[-1] == pytest.approx((errors**2).mean() / 2, rel=1e-8)


def test_the_minimum_leaf_size_counts_the_rows_that_a_sample_stands_for():
    x, y = problem(ROWS, 2, classes=0)
    result = fit(GBTRegressor(maxIter=5, minInstancesPerNode=6000), x, y)
    trees = result.state.trees
    assert max(result.sample_sizes) < 6000 <= trees.weight.min()
    assert len(trees.values) >= 3 * trees.count


def test_rare_positives_and_outliers_are_always_drawn(monkeypatch):
    samples, boost = [], in_memory.boost_in_memory
    monkeypatch.setattr(in_memory, "boost_in_memory", lambda *a: samples.append(a[0]) or boost(*a))
    x, y = problem(ROWS, 3, classes=0)
    is_rare = y > np.sort(y)[-51]
    for estimator, labels in ((GBTClassifier, 1.0 * is_rare), (GBTRegressor, y + 1e3 * is_rare)):
        samples.clear()
        fit(estimator(maxIter=1), x, labels)
        first = samples[0]
        assert_array_equal(first.copies[first.y.ravel() >= labels[is_rare].min()], np.ones(50))
        assert 2000 < len(first) < 6000
        assert first.copies.sum() == pytest.approx(ROWS, rel=0.1)


def test_a_regression_with_little_noise_takes_every_row():
    x = np.random.default_rng(0).random((ROWS, 2))
    estimator = GBTRegressor(maxIter=12)
    assert_same_fit(
        *(fit(estimator.setRowSampling(how), x, x.sum(axis=1)) for how in ("auto", "none"))
    )


def test_a_drawn_sample_keeps_nothing_of_its_block_in_memory(monkeypatch):
    parts, draw = [], sampling.Sampler.draw
    monkeypatch.setattr(sampling.Sampler, "draw", lambda *a: parts.append(draw(*a)) or parts[-1])
    fit(GBTClassifier(maxIter=5), *problem(ROWS, 3))
    assert len({id(part.cells) for part in parts}) == len(parts) > 3
    assert all(array.base is None for part in parts for array in vars(part).values())


def test_outliers_in_the_label_do_not_hide_a_samples_noise():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(100, size=ROWS), rng.normal(size=ROWS)])
    y = rng.normal(size=100)[x[:, 0].astype(int)] / 2 + x[:, 1] + rng.normal(size=ROWS)
    y[::1000] = 999_999
    sizes = fit(GBTRegressor(maxIter=20, lossType="huber"), x, y, levels={0: 100}).sample_sizes
    assert sizes == (ROWS,) * 20


def test_a_regression_of_several_outputs_takes_every_row():
    x, y = problem(ROWS, 4, classes=0)
    assert fit(GBTRegressor(maxIter=1), x, np.column_stack([y, 1e3 * y])).sample_sizes == (ROWS,)


def test_rows_that_are_all_alike_take_every_row():
    x = np.random.default_rng(0).integers(3, size=(ROWS, 2)) * 1.0
    assert fit(GBTRegressor(maxIter=2), x, x.sum(axis=1)).sample_sizes == (ROWS, ROWS)


def test_shards_that_lose_their_scores_rebuild_them(monkeypatch):
    x, y = problem(ROWS, 4, classes=3)
    estimator = GBTClassifier(maxIter=100, stepSize=0.03, maxLeaves=3)
    expected, find, calls = fit(estimator, x, y), MemoryScratch.find, count()
    assert expected.sample_sizes[-1] < ROWS
    monkeypatch.setattr(sampled_rows, "_SHARED_TREE_BYTES", 100_000)
    monkeypatch.setattr(MemoryScratch, "find", lambda *a: find(*a) if next(calls) % 2 else None)
    assert_same_fit(fit(estimator, x, y), expected)


def test_no_pass_sends_much_more_than_the_driver_may_hold(monkeypatch):
    x, y = problem(ROWS, 3, classes=0)
    order = np.argsort(np.abs(y - y.mean()))  # so that most of the sample is in the last shards
    x, y, estimator = x[order], y[order], GBTRegressor(maxIter=10, maxLeaves=4)
    expected, sent, call = fit(estimator, x, y), [], sampling.Check.__call__

    def recording(check, shard):
        result = call(check, shard)
        sent.append((sum(map(len, result.sample)), result.sample_rows))
        return result

    monkeypatch.setattr(sampling.Check, "__call__", recording)
    monkeypatch.setattr(in_memory, "row_bytes", lambda _: 2**20 / 5500)
    assert_same_fit(fit(estimator.setMaxSampleMemoryInMB(1), x, y, shards=30), expected)
    assert any(rows < drawn for rows, drawn in sent)
    assert max(rows for rows, _ in sent) <= 2 * 5500 / 30
