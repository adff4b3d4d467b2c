"""These tests compare the linear algorithms with scikit-learn, on blocks in this process."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, svm

from sparkml_course.data.labels import find_classes
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core import solver_choice
from sparkml_course.models.linear.core.classifier import fit_classifier
from sparkml_course.models.linear.core.regressor import fit_regressor
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.optim.losses import (
    ClassificationLoss,
    Hinge,
    Logistic,
    SmoothedLoss,
    Softmax,
    Squared,
    SquaredHinge,
)
from tests.support import problem, sparse_problem, training

EXACT = LinearSettings(standardization=False, tol=1e-13, max_iter=1000)


def fit(x, y, loss, settings, w=None, shards=3):
    data = training(x, y, isinstance(loss, ClassificationLoss), w, shards)
    if not isinstance(loss, ClassificationLoss):
        return fit_regressor(data, loss, settings)
    return fit_classifier(data, find_classes(data.data_stats), loss, settings)


def objective(result, x, y, loss, settings):
    """Return the objective without smoothing, with the penalty on unstandardised coefficients."""
    weights = result.state.weights
    raw = x @ weights + result.state.intercepts
    y = np.unique(y, return_inverse=True)[1] if isinstance(loss, ClassificationLoss) else y[:, None]
    mean = (
        (loss.with_width(1e-14) if isinstance(loss, SmoothedLoss) else loss)
        .terms(y, raw)
        .value.mean()
    )
    return mean + settings.l1 * np.abs(weights).sum() + settings.l2 * (weights**2).sum() / 2


def assert_same_model(result, peer, atol):
    assert result.convergence_message is None
    assert_allclose(result.state.weights.T, np.atleast_2d(peer.coef_), atol=atol)
    intercepts = peer.intercept_ - (np.mean(peer.intercept_) if np.size(peer.intercept_) > 2 else 0)
    assert_allclose(result.state.intercepts, intercepts, atol=atol)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["newton", "l-bfgs"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("l1_ratio", "intercept"), [(0, True), (0.5, True), (1, True), (0, False)])
def test_logistic_matches_scikit_learn(form, solver, classes, l1_ratio, intercept):
    x, y = problem(300, 5, classes)
    w = np.random.default_rng(1).random(300)
    settings = replace(EXACT, l1=0.02 * l1_ratio, l2=0.02 * (1 - l1_ratio), solver=solver)
    loss = Logistic() if classes == 2 else Softmax()
    ours = fit(form(x), y, loss, replace(settings, fit_intercept=intercept), w)
    peer = linear_model.LogisticRegression(
        alpha=0.02 * w.sum(), l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10**5
    )
    peer.set_params(fit_intercept=intercept, random_state=0).fit(x, y, w)
    assert_same_model(ours, peer, atol=1e-5)
    assert ((ours.state.weights.T == 0) == (peer.coef_ == 0)).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["normal", "newton", "l-bfgs"])
@pytest.mark.parametrize(("l1_ratio", "intercept"), [(0.01, True), (1, True), (0.5, False)])
def test_squared_loss_matches_scikit_learn(form, solver, l1_ratio, intercept):
    x, y = problem(200, 8, classes=0)
    w = np.random.default_rng(1).random(200)
    settings = replace(EXACT, l1=0.3 * l1_ratio, l2=0.3 * (1 - l1_ratio), fit_intercept=intercept)
    peer = linear_model.ElasticNet(0.3, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-14)
    assert_same_model(
        fit(form(x), y, Squared(), replace(settings, solver=solver), w), peer.fit(x, y, w), 1e-5
    )


def test_hinge_matches_libsvm():
    x, y = problem(300, 4)
    ours = fit(x, y, Hinge(), replace(EXACT, l2=0.01, tol=1e-10))
    assert_same_model(ours, svm.SVC(kernel="linear", C=1 / 3, tol=1e-9).fit(x, y), atol=1e-4)


@pytest.mark.parametrize(("loss", "name"), [(Hinge(), "hinge"), (SquaredHinge(), "squared_hinge")])
def test_each_class_against_the_rest_matches_liblinear(loss, name):
    x, y = problem(300, 4, classes=3)
    ours = fit(x, y, loss, replace(EXACT, l2=0.01, tol=1e-10, fit_intercept=False))
    peer = svm.LinearSVC(loss=name, C=1 / 3, fit_intercept=False, tol=1e-9, max_iter=10**6)
    assert_same_model(ours, peer.fit(x, y), atol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_wide_sparse_fit_reaches_the_optimum(solver):
    x, y = sparse_problem(4000, 262_144, 12)
    settings = LinearSettings(l2=1e-3, standardization=False, solver=solver)
    ours = fit(x, y, Logistic(), settings)
    peer = linear_model.LogisticRegression(alpha=4, tol=1e-9, solver="newton-cg").fit(x, y)
    assert ours.solver == ("l-bfgs" if solver == "auto" else "sgd")
    assert_same_model(ours, peer, atol=0.02)


@pytest.mark.parametrize("by_label", [False, True])
@pytest.mark.parametrize(
    ("loss", "classes", "l1"),
    [
        (Logistic(), 2, 0),
        (Logistic(), 2, 0.01),
        (Softmax(), 3, 0),
        (Hinge(), 2, 0),
        (SquaredHinge(), 3, 0),
        (Squared(), 0, 0),
        (Squared(), 0, 0.1),
    ],
)
def test_sgd_is_within_a_thousandth_of_the_optimum(loss, classes, l1, by_label):
    x, y = problem(3000, 8, classes)
    order = np.argsort(y) if by_label else slice(None)
    settings = LinearSettings(l1=l1, l2=1e-3, standardization=False)
    best = objective(fit(x, y, loss, replace(settings, tol=1e-9)), x, y, loss, settings)
    ours = fit(x[order], y[order], loss, replace(settings, solver="sgd"))
    assert (ours.solver, ours.convergence_message) == ("sgd", None)
    assert objective(ours, x, y, loss, settings) < best * 1.001


@pytest.mark.parametrize(("file", "label"), [("spam.csv", "spam"), ("vowel_train.csv", "y")])
def test_sgd_copes_with_ill_conditioned_data_sorted_by_label(shared_data, file, label):
    table = pd.read_csv(shared_data / "small" / file).sort_values(label)
    x, y = np.array(table.drop(columns=label), float, order="C"), table[label].to_numpy(float)
    loss, settings = Logistic() if label == "spam" else Softmax(), LinearSettings()
    ours, best = (fit(x, y, loss, replace(settings, solver=s), shards=2) for s in ("sgd", "newton"))
    assert objective(ours, x, y, loss, settings) < 1.001 * objective(best, x, y, loss, settings)


@pytest.mark.parametrize(("loss", "classes", "l1"), [(Logistic(), 2, 0), (Softmax(), 3, 1e-3)])
def test_newton_with_reused_hessians_finds_the_same_optimum(monkeypatch, loss, classes, l1):
    x, y = problem(20_000, 30, classes)
    settings = LinearSettings(l1=l1, standardization=False)
    best = fit(x, y, loss, settings)
    monkeypatch.setattr(solver_choice, "_LARGE_ROWS", 0)
    monkeypatch.setattr(solver_choice, "_hessian_cost", lambda *_: 3.0)
    reusing = fit(x, y, loss, settings)
    assert reusing.history != best.history
    values = [objective(result, x, y, loss, settings) for result in (reusing, best)]
    assert values[0] == pytest.approx(values[1], rel=2e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["normal", "newton", "l-bfgs", "sgd"])
@pytest.mark.parametrize("intercept", [True, False])
def test_degenerate_columns_give_the_fitted_values_of_lstsq(form, solver, intercept):
    x, y = problem(100, 1, classes=0)
    x = np.column_stack([x, x, np.full(100, 7.0), np.zeros(100)])
    state = fit(form(x), y, Squared(), replace(EXACT, solver=solver, fit_intercept=intercept)).state
    expected = x @ np.linalg.lstsq(x, y)[0]
    assert_allclose((x @ state.weights + state.intercepts)[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["newton", "l-bfgs", "sgd"])
def test_a_huge_offset_changes_nothing(form, solver):
    x, y = problem()
    settings, offset = replace(EXACT, solver=solver, tol=1e-10), np.array([1e9, 0, 0, -1e7])
    near, far = (fit(form(z), y, Logistic(), settings).state for z in (x, x + offset))
    margins = (x + offset) @ far.weights + far.intercepts
    assert_allclose(margins, x @ near.weights + near.intercepts, atol=1e-3)


def test_several_outputs_are_fitted_like_each_alone():
    x, y = problem(classes=0)
    targets = np.column_stack([y, x[:, 0] - y])
    for solver in ("normal", "l-bfgs"):
        ours = fit(x, targets, Squared(), replace(EXACT, l2=0.1, solver=solver))
        assert_same_model(ours, linear_model.Ridge(0.1 * len(y)).fit(x, targets), atol=1e-5)


@pytest.mark.parametrize("solver", ["newton", "l-bfgs"])
def test_separable_classes_give_a_finite_model_and_say_so(solver):
    x, _ = problem()
    result = fit(x, (x[:, 0] > x[:, 0].mean()) * 1.0, Logistic(), LinearSettings(solver=solver))
    assert np.isfinite(result.state.weights).all()
    assert "separable" in result.convergence_message


def test_solvers_refuse_what_they_cannot_hold():
    x, y = sparse_problem(3000, 50_000, 30)
    with pytest.raises(InputError, match="l-bfgs"):
        fit(x, y, Logistic(), LinearSettings(solver="newton"))
    with pytest.raises(InputError, match="8,192"):
        fit(x, y, Squared(), LinearSettings(solver="normal"))
