"""These tests compare the Bayes classifiers with scikit-learn and SciPy, in this process."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import softmax
from sklearn import covariance, discriminant_analysis, naive_bayes

from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.labels import find_classes
from sparkml_course.errors import InputError
from sparkml_course.models.bayes.core.discriminant import DiscriminantSettings, fit_discriminant
from sparkml_course.models.bayes.core.naive import NaiveBayesSettings, fit_naive_bayes
from tests.support import problem, sparse_problem, training

both_forms = pytest.mark.parametrize("form", [np.ascontiguousarray, sparse.csr_array])


def fit(x, y, settings, w=None):
    data = training(x, y, True, w, block_rows=70)
    learn = fit_naive_bayes if isinstance(settings, NaiveBayesSettings) else fit_discriminant
    return learn(data, find_classes(data.data_stats), settings).state


def posterior(state, x):
    return state.probability(state.raw(RawFeatures(x)))


def gaussian_posterior(x, y, covariances):
    densities = [
        stats.multivariate_normal(x[y == k].mean(axis=0), c) for k, c in enumerate(covariances)
    ]
    return softmax(
        np.column_stack([d.logpdf(x) for d in densities]) + np.log(np.bincount(y.astype(int))), 1
    )


@both_forms
@pytest.mark.parametrize(
    ("model_type", "peer"),
    [
        ("multinomial", naive_bayes.MultinomialNB),
        ("complement", naive_bayes.ComplementNB),
        ("bernoulli", naive_bayes.BernoulliNB),
        ("categorical", naive_bayes.CategoricalNB),
    ],
)
def test_models_of_counts_match_scikit_learn(form, model_type, peer):
    rng = np.random.default_rng(0)
    y, w = rng.integers(3, size=400) * 1.0, rng.random(400)
    x = (
        rng.binomial(
            1 if model_type == "bernoulli" else 3, rng.uniform(0.2, 0.8, (3, 6))[y.astype(int)]
        )
        * 1.0
    )
    priors = None if model_type == "complement" else (0.5, 0.3, 0.2)
    state = fit(form(x), y, NaiveBayesSettings(model_type, 0.7, priors), w)
    expected = peer(alpha=0.7, class_prior=priors).fit(x, y, w).predict_proba(x)
    assert_allclose(posterior(state, form(x)), expected, atol=1e-10)


@both_forms
@pytest.mark.parametrize("offset", [0, 1e9])
def test_gaussian_has_unbiased_variances(form, offset):
    x, y = problem(300, 4, classes=3)
    x[:, 1] *= x[:, 1] > 0
    expected = gaussian_posterior(x, y, [np.diag(x[y == k].var(axis=0, ddof=1)) for k in range(3)])
    moved = form(x + np.array([offset, 0, 0, 0]))
    assert_allclose(
        posterior(fit(moved, y, NaiveBayesSettings("gaussian")), moved), expected, atol=1e-5
    )


def test_kernel_densities_follow_the_exact_estimate_on_a_bimodal_class():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=2000) + rng.choice([-3, 3], 2000), rng.normal(size=2000)]
    y, grid = np.repeat([0.0, 1.0], 2000), np.linspace(-4, 4, 81)
    densities = []
    for values in (x[:2000], x[2000:]):
        width = 0.9 * min(values.std(), stats.iqr(values) / 1.34) * 2000**-0.2
        densities.append(stats.norm(values[:, None], width).pdf(grid).mean(axis=0))
    x[0] = 1e12
    state = fit(x[:, None], y, NaiveBayesSettings("kde"))
    assert_allclose(posterior(state, grid[:, None])[:, 1], densities[1] / sum(densities), atol=0.01)
    assert_allclose(posterior(state, np.array([[-1e6]])), 0.5, atol=0.01)


def test_wide_text_stays_sparse(monkeypatch):
    x, y = sparse_problem(600, 262_144, 10)
    expected = naive_bayes.MultinomialNB(class_prior=(np.bincount(y.astype(int)) + 1) / 602).fit(
        x, y
    )
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    assert_allclose(
        posterior(fit(x, y, NaiveBayesSettings()), x), expected.predict_proba(x), atol=1e-9
    )


def test_values_that_a_model_cannot_take_are_refused():
    x, y = problem(2000)
    for model_type, message in [
        ("multinomial", "not negative"),
        ("bernoulli", "0 and 1"),
        ("categorical", "kde"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(x, y, NaiveBayesSettings(model_type))
    with pytest.raises(InputError, match="not negative"):
        posterior(fit(np.abs(x), y, NaiveBayesSettings()), x)


def test_no_smoothing_still_gives_probabilities():
    state = fit(
        np.tile(np.eye(2), (2, 1)), np.arange(4.0) % 2, NaiveBayesSettings("multinomial", 0.0)
    )
    assert_allclose(
        posterior(state, np.array([[1.0, 1.0], [1.0, 0.0]])), [[0.5, 0.5], [1, 0]], atol=1e-12
    )


@both_forms
@pytest.mark.parametrize("shrinkage", [0, 0.4])
@pytest.mark.parametrize("quadratic", [False, True])
def test_discriminants_have_unbiased_covariances_shrunk_to_their_diagonal(
    form, quadratic, shrinkage
):
    x, y = problem(300, 4, classes=3)
    by_class = [np.cov(x[y == k].T) for k in range(3)]
    pooled = sum(c * ((y == k).sum() - 1) for k, c in enumerate(by_class)) / (300 - 3)
    shrunk = [
        (1 - shrinkage) * c + shrinkage * np.diag(np.diag(c))
        for c in (by_class if quadratic else [pooled] * 3)
    ]
    scaled = form(x * [1, 1e6, 1e-6, 1])
    state = fit(scaled, y, DiscriminantSettings(quadratic, shrinkage))
    assert_allclose(posterior(state, scaled), gaussian_posterior(x, y, shrunk), atol=1e-9)


@both_forms
def test_ledoit_wolf_matches_scikit_learn_on_standardized_rows(form):
    x, y = problem(240, 12, classes=3)
    x += 0.5 * np.roll(x, 1, axis=1)
    centered = [x[y == k] - x[y == k].mean(axis=0) for k in range(3)]
    for quadratic, groups in ((False, [np.vstack(centered)]), (True, centered)):
        state = fit(form(x * 1e3 + 1e7), y, DiscriminantSettings(quadratic, -1.0))
        expected = [covariance.ledoit_wolf_shrinkage(g / g.std(axis=0)) for g in groups]
        assert 0 < min(expected) <= max(expected) < 1
        assert_allclose(state.shrinkages, expected, rtol=1e-6)


def test_the_projection_is_scikit_learns():
    x, y = problem(300, 5, classes=3)
    ours = fit(x, y, DiscriminantSettings(False)).projection(RawFeatures(x))
    peer = discriminant_analysis.LinearDiscriminantAnalysis().fit(x, y).transform(x)
    assert_allclose(ours / ours[0] * peer[0], peer, atol=1e-8)
    within = np.vstack([ours[y == k] - ours[y == k].mean(axis=0) for k in range(3)])
    assert_allclose(within.T @ within / 297, np.eye(2), atol=1e-9)


@pytest.mark.parametrize("quadratic", [False, True])
def test_collinear_and_constant_columns_change_nothing(quadratic):
    x, y = problem(300, 3, classes=3)
    padded = np.column_stack([x, x[:, 0], x @ [1, 2, 0], 0 * y + 7, 0 * y])
    settings = DiscriminantSettings(quadratic)
    assert_allclose(
        posterior(fit(padded, y, settings), padded), posterior(fit(x, y, settings), x), atol=1e-8
    )


@pytest.mark.parametrize(
    "settings",
    [
        NaiveBayesSettings(),
        DiscriminantSettings(False),
        DiscriminantSettings(True),
        DiscriminantSettings(True, -1.0),
    ],
)
def test_singular_classes_give_finite_probabilities(settings):
    x, y = problem(100, 5)
    x[y == 1, 0], y[:2] = 3, 2
    x[:2, 1] += 50
    probabilities = posterior(fit(x, y, settings), x)
    assert np.isfinite(probabilities).all()
    assert (probabilities.argmax(axis=1) == y).mean() > 0.8
