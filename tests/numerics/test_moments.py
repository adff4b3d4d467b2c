"""These tests check that moments stay accurate however the rows are split."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

from sparkml_course.data.rows.base import merge
from sparkml_course.numerics.moments import ColumnAccumulator, cross_moments
from tests.strategies import forms, seeds, sparse_rows


@given(seeds, forms, forms)
def test_column_moments_survive_offsets_missing_values_and_any_split(seed, one_form, other_form):
    rng, x, w = sparse_rows(seed)
    x[:, 0], x[:, 1] = x[:, 0] + 1e9, 0.1
    x[rng.random(60) < 0.2, 2] = np.nan
    first, second = ColumnAccumulator(5), ColumnAccumulator(5)
    first.add(one_form(x[:7]), w[:7])
    first.add(other_form(x[7:30]), w[7:30])
    second.add(other_form(x[30:]), w[30:])
    moments = first.result() + second.result()
    for column, values in enumerate((x - [1e9, 0, 0, 0, 0]).T):
        present = ~np.isnan(values)
        variance = np.cov(values[present], aweights=w[present], ddof=0)
        assert moments.variance[column] == pytest.approx(variance, rel=1e-6, abs=1e-20)
    assert (moments.mean[1], moments.squares[1]) == (0.1, 0)


@given(seeds, forms)
def test_cross_moments_survive_offsets_and_any_split(seed, form):
    rng, x, w = sparse_rows(seed)
    offset, y = np.array([1e9, 0, 0, 0, 0]), rng.normal(size=(60, 2)) + 1e9
    x += offset
    w[:3] = 0
    cuts = slice(0, 3), slice(3, 20), slice(20, 60)
    moments = merge(cross_moments(form(x[cut]), y[cut], w[cut]) for cut in cuts)
    expected = np.cov(np.hstack([x - offset, y - 1e9]).T, aweights=w, ddof=0)
    assert_allclose(moments.products / moments.weight, expected, atol=1e-6)
