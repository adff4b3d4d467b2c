"""These tests check that each loss, penalty and solver reaches the optimum or is refused."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn import linear_model, svm

from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.regressor import fit_path, fit_scaled_huber
from sparkml_course.models.linear.core.settings import Bounds, LinearSettings
from sparkml_course.models.linear.core.sgd import OPTIMIZERS
from sparkml_course.models.linear.core.solver_choice import SOLVERS
from sparkml_course.optim import losses, nonsmooth
from tests.models.linear.test_core import EXACT, assert_same_model, fit, objective
from tests.support import ROOT, problem, training

LOSSES = {
    "squared": (losses.Squared(), 0),
    "absolute": (losses.EpsilonInsensitive(), 0),
    "epsilonInsensitive": (losses.EpsilonInsensitive(epsilon=0.5), 0),
    "huber": (losses.Huber(threshold=0.5), 0),
    "logCosh": (losses.LogCosh(), 0),
    "logistic": (losses.Logistic(), 2),
    "softmax": (losses.Softmax(), 3),
    "hinge": (losses.Hinge(), 2),
    "squaredHinge": (losses.SquaredHinge(), 3),
    "sigmoid": (losses.Sigmoid(), 2),
    "westonWatkins": (losses.WestonWatkins(), 3),
}
STRENGTH, GROUPS, MATRIX = 0.02, np.array([0, 0, 1, 1]), np.eye(4) + 0.5
NONSMOOTH = {
    "groupLasso": nonsmooth.GroupLasso(STRENGTH, np.ones(4), GROUPS, np.array([2, 2])),
    "mcp": nonsmooth.MCP(STRENGTH, np.ones(4)),
    "scad": nonsmooth.SCAD(STRENGTH, np.ones(4)),
    "l0": nonsmooth.L0(STRENGTH, np.ones(4)),
}


def documented_table():
    """Return the manual's table of solvers and penalties, which is the specification."""
    section = (ROOT / "docs/linear-models.md").read_text().partition("## Solvers")[2]
    lines = [line for line in section.partition("\n## ")[0].splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def settings_for(penalty, outputs):
    base = LinearSettings(standardization=False, max_iter=3000)
    box = Bounds(np.full((outputs, 4), -0.2), np.full((outputs, 4), 0.3))
    elastic = {
        "ridge": {"l2": STRENGTH},
        "lasso": {"l1": STRENGTH},
        "elasticNet": {"l1": STRENGTH, "l2": STRENGTH},
        "bounds": {"l2": STRENGTH, "bounds": box},
    }
    other = {"penalty": penalty, "strength": STRENGTH, "groups": GROUPS, "matrix": MATRIX}
    return replace(base, **elastic.get(penalty, other))


def true_objective(weights, intercepts, x, y, loss, settings):
    loss = loss.with_width(1e-14) if isinstance(loss, losses.SmoothedLoss) else loss
    y = y.astype(int) if isinstance(loss, losses.ClassificationLoss) else y[:, None]
    value = loss.terms(y, x @ weights + intercepts).value.mean()
    value += settings.l1 * np.abs(weights).sum() + settings.l2 * (weights**2).sum() / 2
    if settings.penalty == "mahalanobis":
        return value + STRENGTH * np.vdot(weights, MATRIX @ weights) / 2
    return value + (NONSMOOTH[settings.penalty].value(weights.T) if settings.strength else 0)


def best_nearby(state, x, y, loss, settings):
    """Return the lowest objective that a random search finds, starting from the fitted model."""
    start, outputs = np.r_[state.weights.ravel(), state.intercepts], len(state.intercepts)

    def value(flat):
        weights = flat[:-outputs].reshape(4, outputs)
        weights = weights.clip(-0.2, 0.3) if settings.bounds else weights
        return true_objective(weights, flat[-outputs:], x, y, loss, settings)

    rng, best = np.random.default_rng(0), value(start)
    for _ in range(400):
        tried = start + rng.normal(size=len(start)) * rng.choice([0, 0, 2e-3, 2e-2], len(start))
        start, best = (
            (tried, tried_value) if (tried_value := value(tried)) < best else (start, best)
        )
    return best


@pytest.mark.parametrize(
    "penalty", ["ridge", "lasso", "elasticNet", "mahalanobis", "bounds", *NONSMOOTH]
)
@pytest.mark.parametrize("name", LOSSES)
def test_every_combination_is_optimal_or_refused(name, penalty):
    (loss, classes), table, values = LOSSES[name], documented_table(), {}
    x, y = problem(200, 4, classes)
    settings = settings_for(penalty, 3 if classes == 3 else 1)
    assert set(table) == set(SOLVERS)
    if name == "sigmoid" and penalty in ("mcp", "scad", "l0"):
        with pytest.raises(InputError, match="no finite optimum"):
            fit(x, y, loss, settings)
        return
    for solver in ("auto", *SOLVERS):
        row, asked = table.get(solver), replace(settings, solver=solver)
        supports = {"any": True, "convex": loss.convex, "squared": name == "squared"}
        if row and not (supports[row["Losses"]] and row[penalty] == "yes"):
            with pytest.raises(InputError, match=f"solver='{solver}' cannot fit.*Use 'auto'"):
                fit(x, y, loss, asked)
            continue
        result = fit(x, y, loss, asked, shards=1)
        state = result.state
        assert result.convergence_message is None, solver
        assert not settings.bounds or -0.2 <= state.weights.min() <= state.weights.max() <= 0.3
        values[solver] = true_objective(state.weights, state.intercepts, x, y, loss, settings)
        assert values[solver] <= 1.001 * best_nearby(state, x, y, loss, settings), solver
    if loss.convex and penalty not in ("mcp", "scad", "l0"):
        assert max(values.values()) <= 1.001 * min(values.values()), values


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("name", "l1"), [("logistic", 0), ("softmax", 0), ("squared", 0.05)])
def test_every_optimizer_reaches_the_optimum_on_rows_sorted_by_label(optimizer, name, l1):
    loss, classes = LOSSES[name]
    x, y = problem(6000, 8, classes)
    x, y = x[np.argsort(y)], np.sort(y)
    settings = LinearSettings(l1=l1, l2=1e-3, standardization=False, optimizer=optimizer)
    ours, best = (fit(x, y, loss, replace(settings, solver=s), shards=2) for s in ("sgd", "auto"))
    assert ours.convergence_message is None
    assert objective(ours, x, y, loss, settings) < 1.001 * objective(best, x, y, loss, settings)


def test_the_optimizers_take_different_paths():
    x, y = problem(3000, 8)
    settings = (LinearSettings(solver="sgd", max_iter=1, optimizer=name) for name in OPTIMIZERS)
    assert len({fit(x, y, losses.Logistic(), s).history[1] for s in settings}) == len(OPTIMIZERS)


def test_robust_losses_match_scikit_learn():
    x, y = problem(200, 3, classes=0)
    y[:20] += 30
    settings = replace(EXACT, tol=1e-11)
    median = linear_model.QuantileRegressor(alpha=0).fit(x, y)
    assert_same_model(fit(x, y, losses.EpsilonInsensitive(), settings), median, 1e-4)
    tube = svm.SVR(kernel="linear", C=1 / 2, epsilon=0.5, tol=1e-9).fit(x, y)
    assert_same_model(
        fit(x, y, losses.EpsilonInsensitive(epsilon=0.5), replace(settings, l2=0.01)), tube, 1e-4
    )
    ours = fit_scaled_huber(training(x, y, False), 1.35, settings)
    peer = linear_model.HuberRegressor(alpha=0, tol=1e-9).fit(x, y)
    assert_same_model(ours, peer, 1e-3)
    assert ours.state.scale == pytest.approx(peer.scale_, rel=1e-3)


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_huge_outliers_and_the_labels_units_do_not_blunt_a_robust_fit(unit):
    x, y = problem(500, 3, classes=0)
    peer = linear_model.QuantileRegressor(alpha=0).fit(x, y + 100 * (np.arange(500) < 10))
    y[:10] += 1e9
    result = fit(x, unit * y, losses.EpsilonInsensitive(), LinearSettings())
    assert result.convergence_message is None
    assert_allclose(result.state.weights[:, 0] / unit, peer.coef_, rtol=0.01, atol=0.005)


def test_non_negative_least_squares_and_a_bounded_intercept():
    x, y = problem(100, 6, classes=0)
    bounds = Bounds(lower=np.zeros((1, 6)), lower_intercepts=[0.0])
    state = fit(x, y - 9, losses.Squared(), replace(EXACT, bounds=bounds)).state
    expected = optimize.nnls(np.column_stack([x, np.ones(100)]), y - 9)[0]
    assert (expected == 0).any()
    assert_allclose(np.r_[state.weights[:, 0], state.intercepts], expected, atol=1e-6)


@pytest.mark.parametrize(("penalty", "strength"), [("mcp", 0.2), ("scad", 0.2), ("l0", 0.02)])
def test_non_convex_penalties_find_the_support_without_bias(penalty, strength):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 30)) + 0.5 * rng.normal(size=(300, 1))
    y = x[:, :3] @ [2, -2, 1.5] + rng.normal(size=300)
    weights = fit(
        x, y, losses.Squared(), LinearSettings(penalty=penalty, strength=strength)
    ).state.weights
    assert np.flatnonzero(weights).tolist() == [0, 1, 2]
    assert_allclose(
        weights[:3, 0], linear_model.LinearRegression().fit(x[:, :3], y).coef_, atol=1e-5
    )


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_the_path_is_scikit_learns_from_one_pass(l1_ratio):
    x, y = problem(150, 12, classes=0)
    data = training(x, y, False)
    path = fit_path(data, replace(EXACT, l1=l1_ratio, l2=1 - l1_ratio), 30)
    assert data.rows.monitor.passes == 2  # the data statistics, and then the moments
    strengths, centered = [strength for strength, _ in path], (x - x.mean(axis=0), y - y.mean())
    expected = linear_model.enet_path(
        *centered, l1_ratio=l1_ratio, alphas=strengths, tol=1e-13, max_iter=10**5
    )[1]
    assert_allclose([result.state.weights[:, 0] for _, result in path], expected.T, atol=1e-6)
    assert [result.state.weights.any() for _, result in path[:2]] == [False, True]


def test_more_features_than_rows_interpolate_with_least_norm():
    x, y = problem(20, 50, classes=0)
    state = fit(x, y, losses.Squared(), LinearSettings()).state
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    assert_allclose(state.weights[:, 0] * x.std(axis=0), np.linalg.pinv(z, 1e-10) @ y, atol=1e-8)


def test_qr_keeps_what_the_moments_lose():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 1)) + 1e-8 * rng.normal(size=(500, 3))
    result = fit(x, x @ [1.0, -2.0, 3.0] + 5, losses.Squared(), LinearSettings())
    assert result.solver == "qr"
    assert_allclose(result.state.weights[:, 0], [1, -2, 3], rtol=1e-5)


@pytest.mark.parametrize("strength", [1e-2, 1e-5])
def test_the_lasso_settles_on_full_sets_of_levels_and_near_copies(strength):
    rng = np.random.default_rng(0)
    size, levels = rng.normal(size=900), [np.eye(k)[rng.integers(k, size=900)] for k in (2, 3, 9)]
    x = np.column_stack([size, size.round(2), size > 0, *levels])
    y = x @ rng.normal(size=17) + 0.3 * rng.normal(size=900)
    result = fit(x, y, losses.Squared(), replace(EXACT, l1=strength))
    weights = result.state.weights[:, 0]
    gradient = x.T @ (x @ weights + result.state.intercepts - y) / 900
    assert result.convergence_message is None
    assert_allclose(gradient[weights != 0], -strength * np.sign(weights[weights != 0]), atol=1e-9)
    assert np.abs(gradient).max() <= strength + 1e-9
