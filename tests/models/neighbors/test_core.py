"""These tests check nearest neighbours, without Spark."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors

from sparkml_course.classification import KNNClassifier
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.errors import InputError
from sparkml_course.models.neighbors.core import index, learners
from sparkml_course.models.neighbors.core.index import METRICS, NeighborIndex
from sparkml_course.regression import KNNRegressor
from tests.support import learn, problem, raw_of, sparse_problem

SEARCH_METHODS = {"tree": (3, np.array), "dense": (12, np.array), "sparse": (12, sparse.csr_array)}
every_method = pytest.mark.parametrize("method", SEARCH_METHODS)


def search(method, rows, queries, k, metric="euclidean"):
    width, to_matrix = SEARCH_METHODS[method]
    rows, queries = (
        to_matrix(np.pad(x, [(0, 0), (0, width - x.shape[1])])) for x in (rows, queries)
    )
    return NeighborIndex(rows, metric).search(queries, k)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [4, 30, 3000])
@pytest.mark.parametrize("weighting", ["uniform", "distance"])
def test_predictions_match_scikit_learn(metric, width, weighting, monkeypatch):
    monkeypatch.setattr(index, "_SPARSE_TILE_ROWS", 500)
    x, y = sparse_problem(1500, width, 30, 3) if width > 100 else problem(1500, width, 3)
    params = {"k": 7, "metric": metric, "weighting": weighting}
    sklearn_params = {"n_neighbors": 7, "metric": metric, "weights": weighting}
    actual = learn(KNNClassifier(**params), x[:1200], y[:1200]).raw(RawFeatures(x[1200:]))
    reference = neighbors.KNeighborsClassifier(**sklearn_params).fit(x[:1200], y[:1200])
    assert_allclose(actual, reference.predict_proba(x[1200:]), atol=1e-9)
    y = np.column_stack([y, np.arange(1500)])
    actual = learn(KNNRegressor(**params), x[:1200], y[:1200]).raw(RawFeatures(x[1200:]))
    reference = neighbors.KNeighborsRegressor(**sklearn_params).fit(x[:1200], y[:1200])
    assert_allclose(actual, reference.predict(x[1200:]), atol=1e-7)


@every_method
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@given(
    arrays(float, st.tuples(st.integers(2, 200), st.just(2)), elements=st.integers(-3, 3)),
    st.integers(1, 40),
    st.sampled_from([0.0, 2.0**30]),
    st.sampled_from([2.0**-200, 1.0, 2.0**200]),
)
def test_ties_go_to_the_earlier_row_at_any_offset_and_scale(method, metric, grid, k, offset, scale):
    rows, queries = grid[::2], grid[1::2]
    distances = cdist(queries, rows, {"manhattan": "cityblock"}.get(metric, metric))
    expected = np.argsort(distances, axis=1, kind="stable")[:, :k]
    actual, indices = search(method, (rows + offset) * scale, (queries + offset) * scale, k, metric)
    assert_array_equal(indices, expected)
    assert_allclose(actual / scale, np.take_along_axis(distances, expected, 1))


@every_method
def test_float32_rounding_never_changes_the_neighbor(method):
    rows = np.concatenate([np.zeros(50), 1e8 + np.array([0, 0.1, 0.3]), [1e25]])[:, None]
    queries = np.array([[1e8 + 0.11], [2e25], [1e40]])
    assert search(method, rows, queries, 1)[1].ravel().tolist() == [51, 53, 53]


@every_method
def test_a_row_of_zeros_is_at_cosine_distance_one(method):
    rows = np.array([[0.0, 0.0], [1.0, 0.0], [-2.0, 0.0]])
    assert_allclose(search(method, rows, rows[:2], 3, "cosine")[0], [[1, 1, 1], [0, 1, 2]])


def test_weights_bandwidths_and_few_rows():
    x, y, w = np.array([[0.0], [1.0], [3.0]]), np.array([1.0, 2.0, 4.0]), np.array([1.0, 2.0, 3.0])
    assert raw_of(learn(KNNRegressor(), x, y, w), [[9]]) == pytest.approx(17 / 6)
    for bandwidth, width in ((2.0, 2.0), (None, 3.0)):
        state = learn(KNNRegressor(weighting="gaussian", bandwidth=bandwidth), x, y, w)
        votes = w * np.exp(-(x[:, 0] ** 2) / (2 * width**2))
        assert raw_of(state, [[0]]) == pytest.approx(np.average(y, weights=votes))
    assert raw_of(learn(KNNRegressor(weighting="gaussian", bandwidth=1e-3), x, y), [[1e6]]) == 4
    assert raw_of(learn(KNNRegressor(weighting="distance"), x, y), [[1]]) == 2


@pytest.mark.parametrize("metric", METRICS)
def test_memory_does_not_grow_with_queries_times_rows(metric):
    x = problem(8000, 12)[0]
    neighbor_index = NeighborIndex(x, metric)
    neighbor_index.search(x[:2], 3)
    tracemalloc.start()
    neighbor_index.search(x, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20  # all the distances would take 512 MB


def test_too_many_rows_are_refused_with_alternatives(monkeypatch):
    monkeypatch.setattr(learners, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="Sample them, or use a kernel machine"):
        learn(KNNClassifier(), *problem())
