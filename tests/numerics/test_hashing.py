"""This test checks the random draws that are made from row keys."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from sparkml_course.numerics.hashing import uniform


def test_draws_are_uniform_and_differ_by_seed():
    keys = np.arange(100_000, dtype=np.uint64)
    one, other = uniform(keys, 0), uniform(keys, 1)
    assert_allclose(np.histogram(one, 10, (0, 1))[0], 10_000, rtol=0.04)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.01
    assert_array_equal(uniform(keys[::-1], 0), one[::-1])
