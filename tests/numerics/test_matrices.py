"""This test compares the dense and sparse products with NumPy's."""

import numpy as np
from hypothesis import given
from numpy.testing import assert_allclose

from sparkml_course.numerics import matrices
from tests.strategies import forms, seeds, sparse_rows


@given(seeds, forms)
def test_products_match_numpy(seed, form):
    rng, x, w = sparse_rows(seed)
    origin, factors = rng.normal(size=5) * [1, 0, 0, 1, 0], rng.normal(size=(60, 2))
    gram, z = np.zeros((6, 6)), np.column_stack([x - origin, np.ones(60)])
    matrices.add_gram(gram, form(x), w, origin)
    assert_allclose(gram, z.T @ (z * w[:, None]), atol=1e-10)
    for part in (factors, factors[:, :1]):
        sums = np.zeros((5, 2 * part.shape[1]))
        matrices.add_column_sums(sums, form(x), part, 2 * part)
        assert_allclose(sums, np.hstack([x.T @ part, 2 * (x * x).T @ part]), atol=1e-10)
        assert_allclose(matrices.product(form(x), part[:5]), x @ part[:5], atol=1e-12)
