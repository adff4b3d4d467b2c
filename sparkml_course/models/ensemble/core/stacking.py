"""Voting and stacking both take a weighted mean of their members.

Voting is given its weights. Stacking finds the non-negative weights, summing to one, that minimise
the out-of-fold cross-entropy or squared error. The driver runs SLSQP. Cross-entropy takes a pass
over the cached outputs for each evaluation. Squared error takes one pass in all, for the (members,
members) matrix of the residuals' products.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from scipy import optimize

from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.folds import FoldPlan
from sparkml_course.data.rows.base import Rows
from sparkml_course.data.rows.blocks import Block
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter, MemberSpec
from sparkml_course.models.ensemble.core.out_of_fold import learn_out_of_fold
from sparkml_course.models.ensemble.core.state import Member, MixtureState
from sparkml_course.numerics.matrices import Array

_MIN_LIKELIHOOD = 1e-6  # keeps the gradient finite where a member is sure and wrong


def fit_voting(weights: Array, rule: str, fitter: MemberFitter) -> MixtureState:
    """Fit one member for each estimator, and mix them by the given weights."""
    schema, members = fitter.finish(fitter.fit(list(map(MemberSpec, range(len(weights))))))
    return MixtureState(schema, members, weights / weights.sum(), rule)


def fit_stacking(fold_plan: FoldPlan, fitter: MemberFitter) -> MixtureState:
    """Fit one member for each estimator, and mix them by the weights of least out-of-fold loss."""
    output = _likelihood if fitter.classes else _residual
    solve = _least_cross_entropy if fitter.classes else _least_squares
    mix = partial(solve, fitter.estimator_count)
    members, weights = learn_out_of_fold(fitter, fold_plan, output, mix)
    return MixtureState(*fitter.finish(members), weights, "soft" if fitter.classes else "mean")


def _likelihood(member: Member, features: RawFeatures, y: Array) -> Array:
    """Return the probability that the member gives to each row's true class."""
    return member.probability(features)[np.arange(len(y)), y] + _MIN_LIKELIHOOD


def _residual(member: Member, features: RawFeatures, y: Array) -> Array:
    return member.raw(features) - y


def _least_cross_entropy(count: int, rows: Rows[Block]) -> Array:
    def objective(weights: Array) -> tuple[float, Array]:
        sums = rows.reduce(partial(_cross_entropy_sums, weights))
        return sums[1] / sums[0], sums[2:] / sums[0]

    return _minimize_on_simplex(objective, count)


def _cross_entropy_sums(weights: Array, blocks: Iterable[Block]) -> Array:
    """Return one array of the rows' total weight, their loss, and its gradient."""
    sums = np.zeros(2 + len(weights))
    for block in blocks:
        mixed = block.x @ weights
        sums += [block.w.sum(), -block.w @ np.log(mixed), *(-(block.w / mixed) @ block.x)]
    return sums


def _least_squares(count: int, rows: Rows[Block]) -> Array:
    gram = rows.reduce(partial(_residual_products, count))
    gram /= gram.diagonal().min() or gram.max() or 1
    return _minimize_on_simplex(lambda w: (w @ gram @ w, 2 * gram @ w), count)


def _residual_products(count: int, blocks: Iterable[Block]) -> Array:
    by_member = ((block.w, block.x.reshape(len(block.w), count, -1)) for block in blocks)
    products = (np.einsum("r,rio,rjo->ij", w, x, x) for w, x in by_member)
    return sum(products, np.zeros((count, count)))


def _minimize_on_simplex(objective: Callable[[Array], tuple[float, Array]], count: int) -> Array:
    """Return the non-negative weights, summing to one, at which the objective is least."""
    sum_is_one = optimize.LinearConstraint(np.ones(count), 1, 1)
    options = {"method": "SLSQP", "jac": True, "tol": 1e-10, "bounds": [(0, 1)] * count}
    start = np.full(count, 1 / count)
    weights = optimize.minimize(objective, start, constraints=sum_is_one, **options).x
    weights *= weights > 1e-9
    return weights / weights.sum()
