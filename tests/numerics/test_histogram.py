"""This test checks that histograms merge exactly."""

import numpy as np
from hypothesis import given
from numpy.testing import assert_array_equal

from sparkml_course.data.rows.base import merge
from sparkml_course.numerics.histogram import MAX_BINS, Histogram
from tests.strategies import seeds


@given(seeds)
def test_histograms_do_not_depend_on_the_split_and_withstand_outliers(seed):
    rng = np.random.default_rng(seed)
    values, classes = np.r_[1e9 + rng.normal(size=3000), -1e200], rng.integers(2, size=3001)

    def of(rows):
        empty = Histogram(np.empty(0), np.empty((0, 2)))
        return empty.with_rows(values[rows], classes[rows], np.ones(len(rows)))

    whole, parts = of(np.arange(3001)), merge(map(of, np.array_split(rng.permutation(3001), 5)))
    assert_array_equal(parts.starts, whole.starts)
    assert_array_equal(parts.weights, whole.weights)
    assert MAX_BINS / 3 < len(whole.starts) <= MAX_BINS
    assert whole.bin_width < 0.02
