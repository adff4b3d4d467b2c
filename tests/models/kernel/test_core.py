"""These tests check kernels and kernel machines, without Spark."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import kernel_ridge, linear_model, svm
from sklearn.metrics import pairwise

from sparkml_course.classification import KernelSVC
from sparkml_course.errors import InputError
from sparkml_course.models.kernel.core import learners
from sparkml_course.models.kernel.core.functions import KERNELS, Kernel, Landmarks
from sparkml_course.models.kernel.core.maps import FeatureMapSettings, fit_fourier, fit_nystroem
from sparkml_course.regression import KernelRidge, KernelSVR
from tests.support import learn, raw_of, training


def rings(rows, classes=2, seed=0):
    """Return rows whose label depends on their radius. With no classes, the label is a number."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    radius = np.linalg.norm(x[:, :2], axis=1) + rng.normal(size=rows) / 10
    if not classes:
        return x, np.sin(2 * radius)
    return x, np.digitize(radius, [1.1, 1.7][: classes - 1]) * 1.0


def expected_gram(name, x, z):
    params = {"gamma": 0.3, "degree": 2, "coef0": 0.5}
    return pairwise.pairwise_kernels(x, z, name, filter_params=True, **params)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("formats", [(np.array, sparse.csr_array), (sparse.csr_array, np.array)])
def test_each_kernel_matches_scikit_learn(name, formats):
    x = rings(40)[0].clip(0) + np.array([0, 0, 3])
    x[0] = 0
    actual = Landmarks(formats[0](x[:15])).gram([Kernel(name, 0.3, 2, 0.5)], formats[1](x))
    assert_allclose(actual, expected_gram(name, x, x[:15]), atol=1e-12)


@pytest.mark.parametrize("name", ["linear", "rbf", "polynomial", "laplacian", "cosine"])
def test_exact_ridge_matches_scikit_learn(name):
    x, y = rings(300, 0)
    y, w = np.column_stack([y, x[:, 0]])[:200], np.arange(200) % 3 + 1.0
    params = {"kernel": name, "gamma": 0.3, "degree": 2, "coef0": 0.5}
    state = learn(KernelRidge(regParam=0.5 / w.sum(), fitIntercept=False, **params), x[:200], y, w)
    reference = kernel_ridge.KernelRidge(alpha=0.5, **params).fit(x[:200], y, w)
    assert_allclose(raw_of(state, x), reference.predict(x), atol=1e-5)


@pytest.mark.parametrize(("name", "sklearn_name"), [("rbf", "rbf"), ("polynomial", "poly")])
def test_exact_support_vector_machines_match_scikit_learn(name, sklearn_name):
    params, (x, y) = {"gamma": 0.3, "degree": 2, "coef0": 0.5}, rings(300)
    our_params = {"kernel": name, "regParam": 1 / (3 * 200), "tol": 1e-9, **params}
    reference = svm.SVC(C=3, kernel=sklearn_name, tol=1e-8, **params).fit(x[:200], y[:200])
    actual = raw_of(learn(KernelSVC(**our_params), x[:200], y[:200]), x)[:, 1]
    assert_allclose(actual, reference.decision_function(x), atol=2e-3)
    y = rings(300, 0)[1]
    reference = svm.SVR(C=3, kernel=sklearn_name, epsilon=0.2, tol=1e-8, **params).fit(
        x[:200], y[:200]
    )
    actual = raw_of(learn(KernelSVR(epsilon=0.2, **our_params), x[:200], y[:200]), x)[:, 0]
    assert_allclose(actual, reference.predict(x), atol=2e-3)


@pytest.mark.parametrize("loss", ["hinge", "squaredHinge", "logistic", "westonWatkins"])
def test_landmarks_learn_three_rings_under_every_loss(loss):
    (x, y), (test, truth) = rings(3000, 3), rings(1000, 3, seed=1)
    state = learn(KernelSVC(loss=loss, numComponents=60), x, y)
    assert state.points.rows == 60
    assert (raw_of(state, test).argmax(axis=1) == truth).mean() > 0.87
    assert state.has_probability == (loss == "logistic")


def test_mapping_in_every_pass_gives_the_same_machine(monkeypatch):
    x, y = rings(2000)
    cached = learn(KernelSVC(numComponents=30), x, y)
    monkeypatch.setattr(learners, "MAX_KEPT_BYTES", 0)
    assert_allclose(learn(KernelSVC(numComponents=30), x, y).coefficients, cached.coefficients)


def test_l1_gives_the_lasso_on_kernel_values_and_drops_landmarks():
    x, y = rings(200, 0)
    state = learn(KernelRidge(gamma=0.3, regParam=2e-3, elasticNetParam=1.0), x, y)
    gram = expected_gram("rbf", x, x)
    reference = linear_model.Lasso(2e-3, tol=1e-10, max_iter=10**6).fit(gram, y)
    assert state.points.rows == np.count_nonzero(reference.coef_) < 40
    assert_allclose(raw_of(state, x)[:, 0], reference.predict(gram), atol=1e-5)


def test_the_weights_of_several_kernels_follow_the_labels():
    x, y = rings(400, 0)
    estimator = KernelRidge(kernel=["linear", "rbf"])
    linear_label, radial_label = (
        [k.weight for k in learn(estimator, x, t).kernels] for t in (x[:, 0], y)
    )
    assert linear_label[0] > 10 * linear_label[1] >= 0
    assert radial_label[1] > 10 * radial_label[0] >= 0


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_both_maps_approach_the_kernel(name):
    x, y = rings(400, 0)
    rows, expected = training(x, y, False), expected_gram(name, x, x)
    for state, error in [
        (fit_nystroem(rows, (), FeatureMapSettings([name], [0.3], components=400)), 1e-8),
        (fit_nystroem(rows, (), FeatureMapSettings([name], [0.3], components=100)), 0.02),
        (fit_fourier(rows, FeatureMapSettings([name], [0.3], components=5000)), 0.02),
    ]:
        features = raw_of(state, x)
        assert np.abs(features @ features.T - expected).mean() < error


def test_the_defaults_follow_the_units_of_features_and_label():
    x, y = rings(300, 0)
    unscaled = raw_of(learn(KernelSVR(), x, y), x)
    assert_allclose(
        raw_of(learn(KernelSVR(), 1e4 * x, 1e6 * y), 1e4 * x) / 1e6, unscaled, atol=1e-3
    )
    assert np.abs(unscaled[:, 0] - y).mean() < 0.25


def test_an_overflowing_kernel_raises_a_clear_error():
    with pytest.raises(InputError, match="kernel overflows"):
        learn(KernelRidge(kernel="polynomial", gamma=1e6, degree=100), *rings(20, 0))
