"""These tests check each penalty's value and prox."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from sparkml_course.optim import nonsmooth
from sparkml_course.optim.penalties import Penalty
from tests.strategies import seeds

SCALES = np.array([1.0, 0.5, 0.0])


@pytest.mark.parametrize(
    "parts",
    [
        {"l1": SCALES},
        {"l1": SCALES, "box": np.array([[[-0.5, 0.2, -np.inf]], [[0.5, 1.0, 0.0]]])},
        {"nonsmooth": nonsmooth.GroupLasso(0.7, SCALES, np.array([0, 0, 1]), np.array([2, 1]))},
        {"nonsmooth": nonsmooth.MCP(0.7, SCALES)},
        {"nonsmooth": nonsmooth.SCAD(0.7, SCALES)},
        {"nonsmooth": nonsmooth.L0(0.7, SCALES)},
    ],
    ids=["lasso", "bounds", "group", "mcp", "scad", "l0"],
)
@given(seeds)
def test_no_point_beats_the_prox(parts, seed):
    rng = np.random.default_rng(seed)
    penalty = Penalty(**{"l1": 0 * SCALES, "l2": 0 * SCALES} | parts)
    point = 3 * rng.normal(size=(1, 3))
    step = rng.lognormal(size=(1, 3))
    step = penalty.nonsmooth.uniform_steps(step) if penalty.nonsmooth else step
    best = penalty.prox(point, step)

    def cost(b):
        return penalty.nonsmooth_value(b) + ((b - point) ** 2 / step).sum() / 2

    moves = rng.normal(size=(150, 1, 3)) * rng.choice([0, 1e-3, 0.1, 2], (150, 1, 3))
    others = penalty.project(np.concatenate([best + moves, moves, point + moves]))
    assert_array_equal(penalty.project(best), best)
    assert cost(best) <= min(map(cost, others)) + 1e-12


def test_penalties_have_their_textbook_values():
    def values(penalty):
        return [penalty.value(np.array([[b]])) for b in (0, -0.5, 2, 9)]

    one = np.ones(1)
    assert_allclose(values(nonsmooth.MCP(1.0, one)), [0, 0.5 - 0.25 / 6, 2 - 4 / 6, 1.5])
    assert_allclose(values(nonsmooth.SCAD(1.0, one)), [0, 0.5, (2 * 3.7 * 2 - 5) / 5.4, 4.7 / 2])
    assert_allclose(values(nonsmooth.L0(2.0, one)), [0, 2, 2, 2])
