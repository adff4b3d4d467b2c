"""Least squares and the Bayes classifiers withstand rounding error and outliers in a column."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax
from sklearn.naive_bayes import GaussianNB

from sparkml_course.models.bayes.core.discriminant import DiscriminantSettings, fit_discriminant
from sparkml_course.models.bayes.core.naive import NaiveBayesSettings, fit_naive_bayes
from sparkml_course.models.linear.core.inference import infer
from sparkml_course.models.linear.core.leave_one_out import ridge_leave_one_out
from sparkml_course.models.linear.core.regressor import fit_path, fit_regressor, regression_problem
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.optim.losses import Squared
from tests.support import problem, raw_of, training

precisions = pytest.mark.parametrize("precision", [np.float64, np.float32])
BAYES = [
    NaiveBayesSettings("gaussian"),
    NaiveBayesSettings("kde"),
    DiscriminantSettings(False),
    DiscriminantSettings(True),
    DiscriminantSettings(False, -1.0),
    DiscriminantSettings(True, -1.0),
]


def with_price(x, precision):
    units = np.random.default_rng(0).integers(1, 500, len(x)).astype(precision)
    price = units * precision(14.62) / units
    assert len(set(price)) > 1
    return np.column_stack([x, price])


def repriced(x):
    return np.column_stack([x, np.full(len(x), 14.63)])


def fit_bayes(x, y, settings, old=None):
    learn = fit_naive_bayes if isinstance(settings, NaiveBayesSettings) else fit_discriminant
    return learn(training(x, y, True), (0.0, 1.0, 2.0), settings, old).state


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_difference_that_is_zero_but_for_rounding_is_constant_and_small_units_are_not(form):
    rng = np.random.default_rng(0)
    a, b = np.round(10 ** rng.uniform(0, 7, (2, 500)), 2)
    small = [1e-12 * rng.normal(size=500), 1e-9 * rng.integers(3, size=500)]
    x = np.column_stack([np.round(a + b, 2) - a - b, *small, small[0].astype(np.float32)])
    assert x[:, 0].std() > 0
    variance = training(form(x), a, False).data_stats.columns.variance
    assert_allclose(variance, x.var(axis=0) * [0, 1, 1, 1])


@precisions
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["normal", "newton", "l-bfgs"])
def test_least_squares_and_its_errors_ignore_rounding(solver, form, precision):
    x, y = problem(classes=0)
    actual, settings = [], LinearSettings(solver=solver)
    for features in (x, with_price(x, precision)):
        data = training(form(features), y, False)
        state = fit_regressor(data, Squared(), settings).state
        actual.append((state, infer(regression_problem(data, Squared(), settings), state)))
    (original, original_errors), (priced, priced_errors) = actual
    assert_allclose(raw_of(priced, repriced(x)), raw_of(original, x), atol=1e-9)
    assert priced_errors.rank == original_errors.rank
    assert_allclose(priced_errors.errors[0, :4], original_errors.errors[0, :4])


@precisions
def test_qr_paths_and_leave_one_out_ignore_rounding(precision):
    x, y = problem(classes=0)
    x[:, 1] = x[:, 0] + 1e-6 * x[:, 1]
    original, priced = (training(z, y, False) for z in (x, with_price(x, precision)))
    result = fit_regressor(priced, Squared(), LinearSettings())
    assert (result.solver, result.state.weights[-1, 0]) == ("qr", 0)
    path = fit_path(priced, LinearSettings(l1=1), 10)
    assert not any(step.state.weights[-1, 0] for _, step in path)
    left_out = []
    for data in (original, priced):
        state, leverage = ridge_leave_one_out(data, LinearSettings(l2=1e-3))
        left_out.append(leverage(state, data.sample.blocks[0]))
    assert_allclose(*left_out)


@precisions
@pytest.mark.parametrize("settings", BAYES)
def test_bayes_classifiers_ignore_rounding_in_a_fit_and_in_an_update(settings, precision):
    x, y = problem(classes=3)
    priced, expected = with_price(x, precision), softmax(raw_of(fit_bayes(x, y, settings), x), 1)
    updated = fit_bayes(priced[200:], y[200:], settings, fit_bayes(priced[:200], y[:200], settings))
    for state in (fit_bayes(priced, y, settings), updated):
        assert_allclose(softmax(raw_of(state, repriced(x)), 1), expected, atol=1e-8)


@pytest.mark.parametrize("settings", BAYES)
def test_a_constant_that_changes_in_an_update_becomes_a_feature(settings):
    x, y = problem(classes=3)
    x = np.vstack([with_price(x[:200], np.float64), repriced(x[200:])])
    updated = fit_bayes(x[200:], y[200:], settings, fit_bayes(x[:200], y[:200], settings))
    actual, expected = (softmax(raw_of(s, x), 1) for s in (updated, fit_bayes(x, y, settings)))
    assert_allclose(actual, expected, atol=1e-8 if settings != NaiveBayesSettings("kde") else 0.02)


@pytest.mark.parametrize("code", [999_999, 999_999_999])
@pytest.mark.parametrize("settings", [*BAYES[:2], DiscriminantSettings(True)])
def test_an_outlier_in_one_class_leaves_the_odds_between_the_others(settings, code):
    x, y = problem(classes=3)
    with_outlier = x.copy()
    with_outlier[y.argmax(), 0] = code
    actual, expected = (
        raw_of(fit_bayes(z, y, settings), x) @ [1, -1, 0] for z in (with_outlier, x)
    )
    # Naive Bayes may raise every variance by a hundredth.
    assert np.median(np.abs(actual / expected - 1)) < 0.02


def test_gaussian_variances_are_smoothed_as_in_scikit_learn_but_never_drowned():
    x, y = problem(3000, 3, classes=3)
    flag = np.arange(len(y)) == y.argmax()
    x = np.column_stack([x[:, :2] / x[:, :2].std(axis=0), 1e3 * x[:, 2] / x[:, 2].std(), flag])
    expected = GaussianNB().fit(x, y).predict_proba(x)
    for unit, tolerance in [(1, 0.005), (1e6, 0.15)]:
        scaled = x * [1, 1, unit, 1]
        actual = softmax(raw_of(fit_bayes(scaled, y, BAYES[0]), scaled), 1)
        assert_allclose(actual[~flag], expected[~flag], atol=tolerance)
