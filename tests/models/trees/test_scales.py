"""No outlier captures a scale or a stopping rule of the trees, and none depends on units."""

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn import tree as sklearn_tree

from sparkml_course.classification import GBTClassifier
from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core.boosting.distributed import GradientBooster
from sparkml_course.models.trees.core.boosting.losses import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
)
from sparkml_course.numerics import exact
from sparkml_course.regression import (
    AdaBoostRegressor,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GBTRegressor,
    RandomForestRegressor,
)
from tests.models.trees.test_core import LEARNERS, every
from tests.support import assert_same_trees, learn, problem, raw_of

LEVELS = {0: 30}


def predictions(estimator, x, y, w=None, **options):
    return raw_of(learn(estimator, x, y, w, **options), x)[:, -1]


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def levels_that_matter(rows=5000):
    """Return a category of 30 levels with two numbers, the true means, and noisy labels."""
    rng = np.random.default_rng(0)
    codes = rng.integers(30, size=rows)
    x = np.column_stack([codes, rng.normal(size=(rows, 2))])
    truth = 100 + 7 * rng.normal(size=30)[codes] + x[:, 1]
    return x, truth, truth + rng.normal(size=rows)


def every_fifth(rows):
    return AuxiliaryColumn("v", "indicator"), 1.0 * (np.arange(rows) % 5 == 0)


def test_an_outlier_label_does_not_stop_boosting_from_splitting_categories():
    x, truth, y = levels_that_matter()
    y[0] += 10_000
    peer = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1).fit(x, y, categorical_feature=[0])
    error = np.median(np.abs(predictions(GBTRegressor(), x, y, levels=LEVELS) - truth))
    assert error <= np.median(np.abs(peer.predict(x) - truth)) < 0.3


def test_an_outlier_label_does_not_stop_a_forest_from_splitting_categories():
    x, truth, y = levels_that_matter()
    y[0] += 999_999
    predicted = predictions(RandomForestRegressor(numTrees=10), x[:, :1], y, levels=LEVELS)
    assert np.median(np.abs(predicted + x[:, 1] - truth)) < 0.15


@pytest.mark.parametrize("loss", CLASSIFICATION_LOSSES[::2])
def test_an_outlier_weight_does_not_stop_boosting_from_splitting_categories(loss):
    x, _, y = levels_that_matter()
    w = np.append(1e6, np.ones(len(y) - 1))
    margins = predictions(GBTClassifier(lossType=loss), x[:, :1], 1.0 * (y > 100), w, levels=LEVELS)
    assert np.mean((margins > 0) == (y > 100)) > 0.9


@pytest.mark.parametrize("loss", ["huber", "absolute", "logCosh", "quantile"])
@pytest.mark.parametrize("outlier", [999_999, 1e30])
def test_robust_losses_survive_an_outlier_where_most_labels_are_equal(loss, outlier):
    x = np.random.default_rng(0).uniform(-1, 1, (1000, 1))
    truth = np.maximum(0, 10 * x[:, 0] - 3)
    y = np.append(outlier, truth[1:])
    assert np.abs(predictions(GBTRegressor(lossType=loss), x, y) - truth)[1:].mean() < 0.02


@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
def test_no_loss_depends_on_the_units_of_labels_or_weights(loss):
    x, truth, y = levels_that_matter(1500)
    estimator = GBTRegressor(lossType=loss, maxIter=20)

    def error(unit, weight):
        predicted = predictions(estimator, x, y * unit, np.full(len(y), weight), levels=LEVELS)
        return rmse(predicted / unit - truth)

    baseline = error(1, 1.0)
    assert baseline < 1
    for weight in (2.0**-700, 2.0**500):
        assert error(1, weight) == pytest.approx(baseline)
    # By its definition log-cosh is the squared loss of tiny errors, and the absolute of huge ones.
    for unit, similar_loss in ((2.0**-20, "squared"), (2.0**30, "absolute")):
        if loss == "logCosh":
            baseline = rmse(
                predictions(estimator.copy().setLossType(similar_loss), x, y, levels=LEVELS) - truth
            )
        assert error(unit, 1.0) == pytest.approx(baseline, rel=0.1)


def test_poisson_rates_fit_and_stop_alike_in_any_units():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    y = 1.0 * rng.poisson(np.exp(1 + x[:, 0]))
    estimator = GBTRegressor(lossType="poisson", validationTol=0.001)
    counts, rates = (
        learn(estimator, x, y * unit, auxiliary=every_fifth(3000)) for unit in (1, 1e-5)
    )
    assert 10 < rates.trees.count == counts.trees.count < 100
    assert_allclose(raw_of(rates, x) / 1e-5, raw_of(counts, x), rtol=1e-4)


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
def test_each_output_has_its_own_units(loss):
    x, _, y = levels_that_matter(1500)
    both, estimator = np.outer(y, [1e6, 1e-3]), GBTRegressor(lossType=loss, maxIter=5)
    alone = np.column_stack([predictions(estimator, x, each, levels=LEVELS) for each in both.T])
    assert_allclose(raw_of(learn(estimator, x, both, levels=LEVELS), x), alone, rtol=1e-8)


@pytest.mark.parametrize("loss", CLASSIFICATION_LOSSES[::2])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rounds", [20, 100])
def test_a_class_found_only_in_held_out_rows_changes_nothing(loss, classes, rounds):
    x, y = problem(2000, 3, classes)
    (column, mark), y[0] = every_fifth(2000), classes
    estimator = GBTClassifier(lossType=loss, maxIter=rounds, validationTol=0.001)
    state = learn(estimator, x, y, auxiliary=(column, mark))
    without = learn(estimator, x[1:], y[1:], auxiliary=(column, mark[1:]))
    assert state.trees.count // len(state.base) == without.trees.count // len(without.base) > 0
    predicted, expected = (each.probability(raw_of(each, x)) for each in (state, without))
    assert_allclose(predicted[:, :classes], expected, atol=1e-6)


def test_held_out_rows_that_all_have_unknown_classes_are_refused():
    (x, y), auxiliary = problem(100), every_fifth(100)
    with pytest.raises(InputError, match="has a class found in training"):
        learn(GBTClassifier(), x, np.where(auxiliary[1], 2, y), auxiliary=auxiliary)


@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
def test_a_held_out_outlier_does_not_end_boosting(loss):
    x, truth, y = levels_that_matter(2000)
    estimator = GBTRegressor(lossType=loss, validationTol=0.001)
    options = {"levels": LEVELS, "auxiliary": every_fifth(2000)}
    y[0] += 999_999
    assert rmse(predictions(estimator, x, y, **options) - truth) < 1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_forest_follows_a_long_tail(sign):
    z = sign * np.random.default_rng(0).lognormal(sigma=1.5, size=(20_000, 1))
    x, later = z[:15_000], z[15_000:]
    state = learn(RandomForestRegressor(), x, x[:, 0])
    assert rmse(raw_of(state, later) - later) < 0.5


@pytest.mark.parametrize(
    "estimator_type", [DecisionTreeRegressor, ExtraTreesRegressor, GBTRegressor]
)
def test_an_outlier_costs_the_other_rows_almost_no_bins(estimator_type):
    x = np.linspace(1, 0, 3000)[:, None]
    y, with_outlier = x[:, 0].copy(), np.vstack([[1e30], x[1:]])
    errors = (rmse((predictions(estimator_type(), each, y) - y)[1:]) for each in (with_outlier, x))
    assert next(errors) < 1.2 * next(errors)


@every(LEARNERS)
@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_no_tree_splits_a_column_that_is_constant_but_for_rounding(learner, precision):
    rng = np.random.default_rng(0)
    units = rng.integers(1, 500, 600).astype(precision)
    price = units * precision(14.62) / units
    x = np.column_stack([price, 1e9 + rng.normal(size=600), 1e12 + rng.normal(size=600)])
    y = 1.0 * (price != np.median(price)) + (x[:, 1] > 1e9) + (x[:, 2] > 1e12)
    assert len(set(price)) > 1
    assert set(learn(learner, x, y).trees.column) == {-1, 1, 2}


def test_rounding_is_ignored_between_real_steps_too():
    units = np.random.default_rng(0).integers(1, 500, 600)
    price = units * np.tile([14.62, 29.24], 300) / units
    assert len(set(price)) > 2
    assert len(learn(DecisionTreeRegressor(), price[:, None], 1.0 * units).trees.values) == 2


def test_a_row_adds_one_value_to_an_exact_sum_however_many_outputs_it_has():
    largest = np.nextafter(2.0, 0)
    sums = exact.new_sums(1)
    exact.add_products(sums[0], np.ones((1, 1)), np.full((1, 100), largest))
    (total,) = exact.values_of(sums * exact.MAX_VALUES)
    assert total == pytest.approx(100 * largest * exact.MAX_VALUES)


@pytest.mark.parametrize("estimator_type", [GBTClassifier, GBTRegressor, RandomForestRegressor])
def test_no_learner_adds_more_than_one_value_for_each_row_to_an_exact_sum(
    estimator_type, monkeypatch
):
    """A value adds at most 2**31 to its counter, on which the limit on rows rests."""
    seen, values_of = [], exact.values_of
    monkeypatch.setattr(exact, "values_of", lambda sums: seen.append(sums) or values_of(sums))
    x, y = problem(200, 2)[0], np.arange(200.0) % 20
    y = y if estimator_type is GBTClassifier else np.tile(y[:, None], 20)
    params = (
        {"computeOutOfBag": True, "numTrees": 3}
        if hasattr(estimator_type, "numTrees")
        else {"maxIter": 1, "maxSampleMemoryInMB": 0}
    )
    totals_of = GradientBooster.totals_of
    monkeypatch.setattr(GradientBooster, "totals_of", lambda *a: seen.append(a[1]) or totals_of(*a))
    learn(estimator_type(**params), x, y)
    assert 0 < max(sums.sum(axis=1).max() for sums in seen) <= 200 * 2**31


def test_a_winsorized_sum_caps_outliers_and_nothing_else():
    values = np.random.default_rng(0).random(1000)
    sums = exact.new_sums(2)
    exact.add_products(sums[0], values, 1.0)
    exact.add_products(sums[1], np.append(values, [1.5 * 2.0**40, 1.5 * 2.0**90]), 1.0)
    assert exact.winsorized_sum(sums[0], 10.0) == pytest.approx(values.sum())
    assert exact.winsorized_sum(sums[1], 10.0) == pytest.approx(values.sum() * 10 / 8)


def test_adaboost_on_few_rows_is_as_good_as_scikit_learns_under_any_layout():
    x, y = problem(3000, classes=0)
    x[:, 3] *= np.arange(3000) % 10 == 0
    estimator, order = AdaBoostRegressor(maxIter=30), np.argsort(y[:500])
    state = learn(estimator, x[:500], y[:500])
    shuffled = learn(estimator, sparse.csr_array(x[order]), y[order], shards=7)
    assert_same_trees(state.trees, shuffled.trees)
    assert_array_equal(state.weights, shuffled.weights)
    tree = sklearn_tree.DecisionTreeRegressor(max_depth=8)
    peer = ensemble.AdaBoostRegressor(tree, n_estimators=30, learning_rate=0.2, random_state=0)
    expected = rmse(peer.fit(x[:500], y[:500]).predict(x[500:]) - y[500:])
    assert rmse(raw_of(state, x[500:])[:, 0] - y[500:]) < 1.03 * expected
