"""Outliers do not dominate the scales of kernels, neighbours and networks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sparkml_course.classification import KernelSVC, KNNClassifier, MultilayerPerceptronClassifier
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.feature_scaling import FeatureScaler
from sparkml_course.feature import Nystroem, RandomFourierFeatures
from sparkml_course.regression import KernelRidge, KernelSVR, MultilayerPerceptronRegressor
from tests.support import column_of, frame, learn, raw_of, training

ROWS = 400
by_name = {"ids": lambda each: getattr(each, "__name__", type(each).__name__)}


def rings(estimator):
    """The label follows the distance from the origin in two of four features."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2400, 4))
    y = x[:, 0] ** 2 + x[:, 1] ** 2
    is_class = hasattr(estimator, "thresholds")
    return x, 1.0 * (y > np.median(y)) if is_class else y + 0.3 * rng.normal(size=len(y))


def quality(estimator, predicted, y):
    """Return the accuracy of a classifier, or the R² of a regressor."""
    if hasattr(estimator, "thresholds"):
        return np.mean(predicted == y)
    return 1 - np.mean((predicted - y) ** 2) / y.var()


def quality_in_process(estimator, x, y, training_x=None, training_y=None):
    training_x = x[:ROWS] if training_x is None else training_x
    state = learn(estimator, training_x, y[:ROWS] if training_y is None else training_y)
    raw = raw_of(state, x[ROWS:])
    return quality(estimator, raw.argmax(axis=1) if raw.shape[1] > 1 else raw[:, 0], y[ROWS:])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_row_of_sentinels_costs_little_in_columns_that_are_mostly_zero(form):
    rng = np.random.default_rng(0)
    x = (rng.random((3000, 30)) < 0.04) * rng.random((3000, 30)) * 3
    y = 1.0 * (x[:, :15].sum(axis=1) > x[:, 15:].sum(axis=1))
    x[0] = 9999
    state = learn(MultilayerPerceptronClassifier(), form(x[:1000]), y[:1000])
    assert np.mean(raw_of(state, x[1000:]).argmax(axis=1) == y[1000:]) > 0.93


def one_outlier(x):
    x[0, 3] = 9999


def one_row_of_sentinels(x):
    x[0] = 999_999_999


@pytest.mark.parametrize("corrupt", [one_outlier, one_row_of_sentinels])
@pytest.mark.parametrize(
    "estimator",
    [
        KernelSVC(),
        KernelSVC(kernel="laplacian"),
        KernelSVC(standardization=True),
        KernelRidge(),
        KernelSVR(),
        KNNClassifier(standardization=True),
        MultilayerPerceptronClassifier(),
        MultilayerPerceptronRegressor(),
    ],
    **by_name,
)
def test_one_outlying_row_costs_little(spark, estimator, corrupt):
    x, y = rings(estimator)
    corrupted = x[:ROWS].copy()
    corrupt(corrupted)
    model = estimator.copy().setExecution("jobs").fit(frame(spark, corrupted, y[:ROWS]))
    assert model.fitReport.execution == "jobs"
    predicted = column_of(model.transform(frame(spark, x[ROWS:], y[ROWS:])))
    assert quality(estimator, predicted, y[ROWS:]) > quality_in_process(estimator, x, y) - 0.05


def test_pareto_features(spark):
    x = np.random.default_rng(0).pareto(1.0, (2400, 4))
    y = 1.0 * (x[:, 0] > x[:, 1])
    model = KernelSVC(execution="jobs").fit(frame(spark, x[:ROWS], y[:ROWS]))
    predicted = column_of(model.transform(frame(spark, x[ROWS:], y[ROWS:])))
    assert np.mean(predicted == y[ROWS:]) > 0.84


@pytest.mark.parametrize("estimator", [KernelSVC(), MultilayerPerceptronClassifier()], **by_name)
def test_a_sentinel_in_many_rows_costs_no_more_than_a_missing_value(estimator):
    x, y = rings(estimator)
    is_unknown = (np.arange(len(x)) % 20 == 0)[:, None] & [True, False, False, False]
    missing = quality_in_process(estimator, np.where(is_unknown, np.nan, x), y)
    assert quality_in_process(estimator, np.where(is_unknown, -999, x), y) > missing - 0.03


@pytest.mark.parametrize("estimator", [KernelSVC(), KNNClassifier()], **by_name)
def test_an_outlier_is_not_imputed_into_other_rows(estimator):
    x, y = rings(estimator)
    x[::3, 3] = np.nan
    corrupted = x[:ROWS].copy()
    corrupted[1, 3] = 999_999
    expected = quality_in_process(estimator, x, y)
    assert quality_in_process(estimator, x, y, training_x=corrupted) > expected - 0.01


@pytest.mark.parametrize(
    "estimator", [KernelSVR(), MultilayerPerceptronRegressor(loss="huber")], **by_name
)
def test_robust_losses_survive_an_outlying_label(estimator):
    x, y = rings(estimator)
    corrupted = y[:ROWS] + 1e6 * (np.arange(ROWS) == 0)
    expected = quality_in_process(estimator, x, y)
    assert quality_in_process(estimator, x, y, training_y=corrupted) > expected - 0.05


@pytest.mark.parametrize("estimator_type", [Nystroem, RandomFourierFeatures])
def test_feature_maps_keep_their_similarities_beside_an_outlier(spark, estimator_type):
    x, y = rings(KernelRidge())
    x, y = x[:ROWS], y[:ROWS]
    one_outlier(x)
    data = frame(spark, x, y)
    mapped = column_of(
        estimator_type(inputCol="features", outputCol="z").fit(data).transform(data), "z"
    )[1:]
    # A gamma that the outlier had set would give every pair of rows a similarity of one.
    assert 0.05 < np.median(mapped @ mapped.T) < 0.3


def test_ordinary_data_keeps_the_exact_scales():
    x, y = rings(KernelRidge())
    scaler = FeatureScaler.for_distances(training(x, y, False), True)
    assert_allclose(scaler.inverse_scale, 1 / x.std(axis=0))
    assert not len(scaler.tail_slopes)
    assert learn(KernelRidge(), x[:ROWS], y[:ROWS]).kernels[0].gamma == pytest.approx(
        1 / x[:ROWS].var(axis=0).sum()
    )


def test_sparse_and_dense_rows_are_scaled_alike():
    x, y = rings(KernelRidge())
    x *= np.random.default_rng(0).random(x.shape) < 0.3
    one_row_of_sentinels(x)
    dense, from_sparse = (
        FeatureScaler.for_distances(training(f(x), y, False), True)
        for f in (np.array, sparse.csr_array)
    )
    assert (dense.tail_slopes < 1e-6).all()
    expected = dense.points(RawFeatures(x))
    assert np.abs(expected).max() < 60
    assert_allclose(from_sparse.points(RawFeatures(sparse.csr_array(x))).toarray(), expected)
