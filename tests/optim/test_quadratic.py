"""This test checks that a penalised quadratic is minimised."""

import numpy as np
from hypothesis import given
from numpy.testing import assert_allclose

from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.quadratic import Quadratic
from tests.strategies import seeds


@given(seeds)
def test_quadratic_with_l1_meets_its_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 1)) + 0.02 * rng.normal(size=(30, 8))
    hessian, gradient, start = x.T @ x, x.T @ rng.normal(size=30), rng.normal(size=8)
    l1 = rng.random(8) * 0.1 * (np.arange(8) > 0)
    penalty = Penalty(l1, 0 * l1, box=np.array([[start - rng.random(8)], [start + 3]]))
    best, converged = Quadratic(hessian, gradient[None], start[None]).minimize(penalty, 1e-20)
    subgradient = penalty.pseudo_gradient(best, gradient + (best - start) @ hessian)
    assert converged
    assert_allclose(subgradient, 0, atol=1e-7)
