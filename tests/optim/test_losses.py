"""These tests check the losses' values and derivatives."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparkml_course.optim import losses
from sparkml_course.optim.losses import ClassificationLoss


@pytest.mark.parametrize(
    ("loss", "outputs"),
    [
        (losses.Squared(), 2),
        (losses.Logistic(), 1),
        (losses.Softmax(), 3),
        (losses.Hinge(0.5), 1),
        (losses.Hinge(0.5), 3),
        (losses.SquaredHinge(), 3),
        (losses.Sigmoid(), 1),
        (losses.WestonWatkins(0.5), 4),
        (losses.EpsilonInsensitive(0.5), 1),
        (losses.EpsilonInsensitive(0.3, epsilon=1.0), 2),
        (losses.Huber(2.0, threshold=1.5, scale=0.7), 2),
        (losses.LogCosh(1.5), 1),
    ],
)
def test_derivatives_match_finite_differences(loss, outputs):
    rng = np.random.default_rng(0)
    raw = 2 * rng.normal(size=(200, outputs))
    y = rng.integers(max(outputs, 2), size=200)
    y = y if isinstance(loss, ClassificationLoss) else rng.normal(size=raw.shape)
    terms = loss.terms(y, raw)
    assert_allclose(loss.gradient(y, raw), terms.gradient, atol=1e-12)
    for output, nudge in enumerate(1e-6 * np.eye(outputs)):
        up, down = loss.terms(y, raw + nudge), loss.terms(y, raw - nudge)
        assert_allclose((up.value - down.value) / 2e-6, terms.gradient[:, output], atol=1e-6)
        hessian = (up.gradient - down.gradient)[:, output] / 2e-6
        if loss.convex:
            assert_allclose(hessian, terms.hessian[:, output], atol=1e-6)
        else:
            assert (np.abs(hessian) <= terms.hessian[:, output] + 1e-6).all()
    if loss.coupled:
        pairs = combinations(range(outputs), 2)
        for (one, other), hessian in zip(pairs, loss.pair_hessians(y, raw), strict=True):
            change = loss.gradient(y, raw + 1e-7 * np.eye(outputs)[one]) - terms.gradient
            assert_allclose(change[:, other] / 1e-7, -hessian, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (losses.EpsilonInsensitive(), np.abs),
        (losses.EpsilonInsensitive(epsilon=1.0), lambda e: np.maximum(np.abs(e) - 1, 0)),
        (losses.Huber(threshold=2.0), lambda e: np.where(abs(e) < 2, e * e / 2, 2 * abs(e) - 2)),
        (losses.LogCosh(), lambda e: np.logaddexp(e, -e) - np.log(2)),
    ],
)
def test_regression_losses_tighten_to_their_formula(loss, formula):
    errors = np.r_[-1e4, np.linspace(-5, 5, 41) + 0.01, 1e4][:, None]
    tight, loose = loss.with_width(1e-12), loss.with_width(3.0)
    assert_allclose(tight.terms(0 * errors, errors).value, formula(errors[:, 0]), atol=1e-9)
    assert_allclose(tight.duality_gap(0 * errors, errors), 0, atol=1e-9)
    assert loose.duality_gap(0 * errors, errors).min() > -1e-9
    assert loose.duality_gap(0 * errors, errors).max() > 0.01


@pytest.mark.parametrize(("loss", "outputs"), [(losses.Logistic(), 1), (losses.Softmax(), 2)])
def test_extreme_margins_do_not_overflow(loss, outputs):
    raw = np.array([[0, 1e4], [0, 1e4]])[:, -outputs:]
    with np.errstate(over="raise", invalid="raise"):
        assert_allclose(loss.terms(np.array([0, 1]), raw).value, [1e4, 0])
