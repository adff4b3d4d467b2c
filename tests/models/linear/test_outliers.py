"""These tests check that a linear fit reaches its optimum, or warns, on hard data.

That data has outliers, rows of huge weight, or levels that separate the classes.
"""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from sparkml_course.data.rows.base import Monitor
from sparkml_course.models.linear.core import iterative, outlier_newton, outliers, solver_choice
from sparkml_course.models.linear.core.classifier import classification_problem, fit_classifier
from sparkml_course.models.linear.core.inference import infer
from sparkml_course.models.linear.core.regressor import fit_scaled_huber
from sparkml_course.models.linear.core.settings import Bounds, LinearSettings
from sparkml_course.optim import losses
from sparkml_course.optim.minimize import minimize
from tests.models.linear.test_core import fit, objective
from tests.models.linear.test_losses_and_penalties import LOSSES
from tests.support import raw_of, sparse_problem, training

DEFAULT = LinearSettings()
SOLVERS = ["newton", "cd", "l-bfgs", "proximal", "gd", "sgd"]
CODES = [999_999, 999_999_999]
ONE_OUTPUT = [name for name, (loss, classes) in LOSSES.items() if classes < 3 and loss.convex]


def rows(classes, count=500):
    """Return features and labels. The first feature raises the label, or favours the last class."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 3))
    if not classes:
        return x, x @ [2, -1, 0.5] + rng.normal(size=count)
    weights = np.array([[-1, 0.2, 1], [0.5, -1, 0], [0, 0.3, -0.3]])[:, :: 4 - classes]
    return x, (x @ weights + rng.gumbel(size=(count, classes))).argmax(axis=1) * 1.0


def with_row(x, y, row, label):
    return np.vstack([x, row]), np.append(y, label)


def assert_as_good(result, reference, x, y, loss, settings=DEFAULT, reference_x=None):
    """Compare two fits' objectives. First-order solvers solve a smoothed loss to a thousandth."""
    assert result.convergence_message is None
    best = objective(reference, x if reference_x is None else reference_x, y, loss, settings)
    tolerance = 1e-3 if isinstance(loss, losses.SmoothedLoss) else 1e-4
    assert objective(result, x, y, loss, settings) == pytest.approx(best, rel=tolerance)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_logistic_regression_with_an_outlier_matches_statsmodels(solver, code):
    x, y = rows(2, 1000)
    expected = sm.Logit(y, sm.add_constant(x[:, :1])).fit(disp=0).params
    result = fit(
        *with_row(x[:, :1], y, [code], 1), losses.Logistic(), LinearSettings(solver=solver)
    )
    assert (result.solver, result.convergence_message) == (solver, None)
    assert_allclose([*result.state.intercepts, *result.state.weights[0]], expected, atol=2e-3)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("solver", ["auto", "l-bfgs", "sgd"])
@pytest.mark.parametrize("name", ["softmax", "hinge", "squaredHinge", "sigmoid", "westonWatkins"])
def test_an_outlier_on_its_own_side_changes_nothing(name, solver, code):
    loss = LOSSES[name][0]
    x, y = rows(3 if loss.coupled else 2)
    settings = LinearSettings(solver=solver, l2=1e-3, standardization=False)
    result = fit(*with_row(x, y, [code, 0, 0], y.max()), loss, settings)
    assert_as_good(result, fit(x, y, loss, settings), x, y, loss, settings)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(("solver", "form"), [("auto", np.asarray), ("l-bfgs", sparse.csr_array)])
@pytest.mark.parametrize("name", ONE_OUTPUT)
def test_a_row_of_codes_on_the_wrong_side_makes_the_coefficients_sum_to_zero(
    name, solver, form, code
):
    loss, classes = LOSSES[name]
    x, y = rows(classes)
    all_x, all_y = with_row(x, y, [code] * 3, 0)
    result = fit(form(all_x), all_y, loss, LinearSettings(solver=solver))
    constrained = x[:, :2] - x[:, 2:]
    assert_as_good(result, fit(constrained, y, loss, DEFAULT), x, y, loss, reference_x=constrained)
    assert objective(result, all_x[-1:], all_y[-1:], loss, DEFAULT) < 0.01


@pytest.mark.parametrize("solver", ["auto", "l-bfgs"])
@pytest.mark.parametrize("driver_bytes", [1 << 20, 0])
def test_outliers_of_several_classes_bind_only_their_own(monkeypatch, solver, driver_bytes):
    monkeypatch.setattr(outliers, "_MAX_COLLECTED_BYTES", driver_bytes)
    x, y = rows(3)
    extreme, labels = np.diag([1e9, 1e6, -1e7]), [1, 0, 2]
    result = fit(*with_row(x, y, extreme, labels), losses.Softmax(), LinearSettings(solver=solver))

    def mean_loss(flat):
        raw = x @ flat[:9].reshape(3, 3) + flat[9:]
        return losses.Softmax().terms(y.astype(int), raw).value.mean()

    def leads(flat):
        raw = np.sign(extreme) @ flat[:9].reshape(3, 3)
        return (raw[range(3), labels][:, None] - raw).ravel()

    best = optimize.minimize(
        mean_loss, np.zeros(12), constraints={"type": "ineq", "fun": leads}, tol=1e-10
    )
    assert result.convergence_message is None
    assert objective(result, x, y, losses.Softmax(), DEFAULT) == pytest.approx(best.fun, rel=1e-5)


@pytest.mark.parametrize(("max_iter", "solver"), [(100, "l-bfgs"), (1, "newton")])
def test_under_a_ridge_a_wide_model_sets_outliers_apart_only_if_it_falls_short(
    monkeypatch, max_iter, solver
):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 200))
    y = 1.0 * (x[:, :6].sum(axis=1) + rng.logistic(size=len(x)) > 0)
    x[range(6), range(6)], y[:6] = 3000, [0, 0, 0, 1, 1, 1]
    settings = LinearSettings(solver="l-bfgs", l2=1e-3, max_iter=max_iter)
    result = fit(x, y, losses.Logistic(), settings)
    assert result.solver == solver
    monkeypatch.setattr(iterative, "_WIDE_FEATURES", 1000)
    apart = fit(x, y, losses.Logistic(), settings)
    assert apart.solver == "newton"
    assert result.history[-1] == pytest.approx(apart.history[-1], rel=1e-4)


def test_a_wide_model_that_falls_back_to_the_usual_fit_does_not_repeat_it(monkeypatch):
    rng, solutions = np.random.default_rng(0), []
    x = rng.normal(size=(2000, 200))
    y = 1.0 * (x[:, :6].sum(axis=1) + rng.logistic(size=len(x)) > 0)
    x[range(6), range(6)], y[:6] = 3000, [0, 0, 0, 1, 1, 1]
    settings = LinearSettings(solver="l-bfgs", l2=1e-3, max_iter=1)
    problem = classification_problem(training(x, y, True), (0.0, 1.0), losses.Logistic(), settings)

    def recorded(*arguments):
        solutions.append(minimize(*arguments))
        return solutions[-1]

    monkeypatch.setattr(iterative, "_MAX_TAKEOVER_SIZE", 0)
    history = iterative.fit_iteratively(problem, recorded).history
    usual, inliers_only = solutions
    assert history == usual.history != inliers_only.history


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_few_outliers_of_a_wide_model_are_fitted_without_their_hessian(monkeypatch, form):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 40))
    y = 1.0 * (x.sum(axis=1) / 4 + rng.logistic(size=len(x)) > 0)
    x[range(6), range(6)], y[:6] = 3000, [0, 0, 0, 1, 1, 1]
    expected = sm.Logit(y, sm.add_constant(x)).fit(disp=0).params
    monkeypatch.delattr(outlier_newton, "_square_root")
    state = fit(form(x), y, losses.Logistic(), LinearSettings(solver="newton")).state
    assert_allclose([*state.intercepts, *state.weights[:, 0]], expected, atol=2e-4)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize(
    "penalty",
    [
        {"l1": 0.01},
        {"l1": 0.01, "l2": 0.01},
        {"bounds": Bounds(np.full((1, 3), -0.3), np.full((1, 3), 1.0))},
        {"fit_intercept": False},
    ],
)
def test_penalties_and_bounds_hold_beside_a_row_of_codes(penalty, code):
    x, y = rows(2)
    loss, settings = losses.Logistic(), LinearSettings(standardization=False, **penalty)
    result = fit(*with_row(x, y, [code] * 3, 0), loss, settings)

    def value(flat):  # the coefficients' positive parts, their negative parts and the intercept
        weights = flat[:3] - flat[3:6]
        raw = (x @ weights + flat[6] * settings.fit_intercept)[:, None]
        cost = settings.l1 * flat[:6].sum() + settings.l2 * weights @ weights / 2
        return loss.terms(y, raw).value.sum() / (len(y) + 1) + cost

    tops = [1.0] * 3 + [0.3] * 3 if settings.bounds else [None] * 6
    best = optimize.minimize(
        value,
        np.zeros(7),
        bounds=[*((0, top) for top in tops), (None, None)],
        constraints={"type": "ineq", "fun": lambda flat: flat[3:6].sum() - flat[:3].sum()},
        tol=1e-12,
    )
    assert result.convergence_message is None
    assert result.history[-1] == pytest.approx(best.fun, rel=1e-4)
    assert_allclose(result.state.weights[:, 0], best.x[:3] - best.x[3:6], atol=2e-3)


@pytest.mark.parametrize("solver", ["auto", "l-bfgs"])
@pytest.mark.parametrize("name", ["squared", "absolute", "huber", "logCosh"])
def test_a_row_of_huge_weight_is_fitted_exactly(name, solver):
    loss, (x, y) = LOSSES[name][0], rows(0)
    w = np.append(1e9, np.ones(len(y) - 1))
    result = fit(x, y, loss, LinearSettings(solver=solver), w)
    pinned = fit(x - x[0], y - y[0], loss, LinearSettings(fit_intercept=False))
    assert result.convergence_message is None
    best = objective(pinned, x - x[0], y - y[0], loss, DEFAULT)
    assert objective(result, x, y, loss, DEFAULT) == pytest.approx(best, rel=2e-4)


@pytest.mark.parametrize("solver", ["auto", "l-bfgs", "sgd"])
@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_hubers_scale_follows_the_label_despite_an_outlier(unit, solver):
    x, y = rows(0)
    settings, extreme = LinearSettings(solver=solver), np.arange(len(y)) == 0
    near = fit_scaled_huber(training(x, y + 100 * extreme, False), 1.35, DEFAULT).state
    result = fit_scaled_huber(training(x, unit * (y + 1e9 * extreme), False), 1.35, settings)
    assert result.convergence_message is None
    assert_allclose(result.state.weights / unit, near.weights, atol=5e-3)
    assert result.state.scale / unit == pytest.approx(near.scale, rel=5e-3)


def sampled(data, rate):
    return replace(data, sample=data.sample.thinned(rate))


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("code", [9999, 999_999_999])
def test_reused_hessians_keep_the_optimum_despite_an_outlier(monkeypatch, code, label):
    x, y = with_row(*rows(2), [[code, code, 0]], [label])

    def final_loss():
        data = sampled(training(x, y, True), 0.3)
        result = fit_classifier(data, (0.0, 1.0), losses.Logistic(), LinearSettings())
        margins = np.diff(raw_of(result.state, x))[:, 0] / 2
        return np.logaddexp(0, (1 - 2 * y) * margins).mean()

    exact = final_loss()
    monkeypatch.setattr(solver_choice, "_LARGE_ROWS", 0)
    monkeypatch.setattr(solver_choice, "_hessian_cost", lambda *_: 3.0)  # so Hessians are reused
    assert final_loss() == pytest.approx(exact, rel=1e-4)


def test_an_outlier_outside_the_sample_is_found_and_costs_one_pass():
    x, y = rows(2, 5000)
    passes, states = [], []
    for value in (3, 999_999_999):
        data = sampled(training(*with_row(x, y, [value, 0, 0], 1), True), 0.1)
        assert max(block.features.x.max() for block in data.sample.blocks) < 10
        states.append(fit_classifier(data, (0.0, 1.0), losses.Logistic(), DEFAULT).state)
        passes.append(data.rows.monitor.passes)
    assert passes[1] == passes[0] + 1
    assert_allclose(states[1].weights, states[0].weights, atol=1e-3)


@pytest.mark.parametrize("missing", [50, 300])
def test_values_imputed_in_a_column_with_an_outlier_are_not_outliers(missing):
    x, y = rows(2)
    x[:missing, 0] = np.nan
    result = fit(*with_row(x, y, [999_999_999, 0, 0], 1), losses.Logistic(), DEFAULT)
    clean = fit(x, y, losses.Logistic(), DEFAULT)
    assert result.convergence_message is None
    assert_allclose(raw_of(result.state, x), raw_of(clean.state, x), atol=2e-3)


@pytest.mark.parametrize("name", ["logistic", "hinge", "absolute"])
def test_a_code_in_too_many_rows_for_the_driver_takes_few_passes(monkeypatch, name):
    loss, classes = LOSSES[name]
    x, y = rows(classes)
    x[:50, 0] = 999_999_999
    exact, monitor = fit(x, y, loss, DEFAULT), Monitor()
    monkeypatch.setattr(outliers, "_MAX_COLLECTED_BYTES", 0)
    monkeypatch.setattr(
        Monitor, "on_pass", lambda _: vars(monitor).update(passes=monitor.passes + 1)
    )
    assert_as_good(fit(x, y, loss, DEFAULT), exact, x, y, loss)
    assert monitor.passes < 50


def test_long_tails_and_rare_levels_are_not_outliers():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=5000), rng.integers(2, size=5000) * 1.0
    columns = [np.exp(2 * z), 10 ** (-20 * rng.random(5000)), 1e4 * (z > 3), 1e9 + z]
    data = training(np.column_stack([*columns, rng.standard_t(2, 5000)]), y, True)
    assert not classification_problem(data, (0.0, 1.0), losses.Logistic(), DEFAULT).outlier_limits


def test_a_model_too_wide_for_newton_is_right_or_says_so(monkeypatch):
    monkeypatch.setattr(iterative, "_MAX_TAKEOVER_SIZE", 0)
    (x, y), loss, settings = rows(2), losses.Logistic(), LinearSettings(solver="l-bfgs")
    result = fit(*with_row(x, y, [1e9, 0, 0], 0), loss, settings)
    assert_as_good(result, fit(x[:, 1:].copy(), y, loss, DEFAULT), x, y, loss, reference_x=x[:, 1:])
    assert (
        "outliers in 'x_0', 'x_1'"
        in fit(*with_row(x, y, [1e9, 1e9, 0], 0), loss, settings).convergence_message
    )


def test_large_counts_in_a_wide_model_raise_no_false_alarm():
    x, y = sparse_problem(3000, 20_000, 12)
    x.data[np.random.default_rng(0).choice(x.nnz, 10)] = 2000
    settings = LinearSettings(l2=1e-3)
    assert classification_problem(
        training(x, y, True), (0.0, 1.0), losses.Logistic(), settings
    ).outlier_limits
    default, exact = (fit(x, y, losses.Logistic(), replace(settings, tol=t)) for t in (1e-6, 1e-12))
    assert (default.solver, default.convergence_message) == ("l-bfgs", None)
    assert default.history[-1] == pytest.approx(exact.history[-1], rel=1e-3)


def test_an_outlier_without_influence_leaves_the_standard_errors_alone():
    x, y = rows(2)
    data = training(*with_row(x, y, [999_999_999, 0, 0], 1), True)
    fitting = data, (0.0, 1.0), losses.Logistic(), DEFAULT
    errors = infer(classification_problem(*fitting), fit_classifier(*fitting).state).errors
    expected = sm.Logit(y, sm.add_constant(x, prepend=False)).fit(disp=0).bse
    assert_allclose(errors[0], expected, rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("flip", [False, True])
def test_partly_separated_classes_name_the_feature(solver, flip):
    x, y = np.array([[0.0], [0], [1], [1]]), np.array([0.0, 1, 1, 1])
    result = fit(1 - x if flip else x, y, losses.Logistic(), LinearSettings(solver=solver))
    assert "separable, wholly or in part, by 'x_0'" in result.convergence_message
    assert (
        fit(x, y, losses.Logistic(), LinearSettings(solver=solver, l2=0.01)).convergence_message
        is None
    )


@pytest.mark.parametrize("rate", [1.0, 0.2])
@pytest.mark.parametrize("solver", ["newton", "l-bfgs"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_level_that_lacks_a_class_is_named(classes, solver, rate):
    x, y = rows(classes, 2000)
    level = np.isin(np.arange(len(y)), np.flatnonzero(y > 0)[:12])
    loss, settings = losses.classification_loss("logistic", classes), LinearSettings(solver=solver)

    def convergence_message():
        data = sampled(training(sparse.csr_array(np.column_stack([x, level])), y, True), rate)
        return fit_classifier(data, tuple(np.unique(y)), loss, settings).convergence_message

    assert "by 'x_3'," in convergence_message()
    level[y.argmin()] = True
    assert convergence_message() is None


@pytest.mark.parametrize("solver", ["newton", "l-bfgs"])
def test_features_that_separate_only_together_are_named(solver):
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=(400, 3)) * 1.0
    lead = x[:, 0] - x[:, 2]
    y = np.where(lead == 0, rng.integers(2, size=400), lead > 0) * 1.0
    convergence_message = fit(
        x, y, losses.Logistic(), LinearSettings(solver=solver)
    ).convergence_message
    assert [f"'x_{column}'" in convergence_message for column in range(3)] == [True, False, True]
    y[lead.argmax()] = 0
    assert fit(x, y, losses.Logistic(), LinearSettings(solver=solver)).convergence_message is None


@pytest.mark.parametrize("present", [(0, 1), (0, 2), (1, 2), (1,)])
@pytest.mark.parametrize("name", losses.CLASSIFICATION_LOSSES)
def test_bounds_hold_for_classes_without_rows(name, present):
    x, y = rows(2, 100)
    y, loss = np.array(present * 2, float)[y.astype(int)], losses.classification_loss(name, 3)
    for bounds in (Bounds(np.zeros((3, 3))), Bounds(np.full((3, 3), 0.1), None, [-3.0] * 3)):
        settings = LinearSettings(l2=0.01, bounds=bounds)
        state = fit_classifier(training(x, y, True), (0.0, 1.0, 2.0), loss, settings).state
        assert (bounds.lower <= state.weights.T).all()
        assert (state.intercepts >= (bounds.lower_intercepts or -np.inf)).all()
        for label in present if len(present) == 2 and not loss.coupled and loss.convex else ():
            class_bounds = Bounds(bounds.lower[:1], None, bounds.lower_intercepts and [-3.0])
            alone = fit(x, 1.0 * (y == label), loss, replace(settings, bounds=class_bounds)).state
            assert_allclose(state.weights[:, label], alone.weights[:, 0], atol=0.02)
