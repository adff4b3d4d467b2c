from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

from sparkml_course.data.columns.raw import RawBlock, RawFeatures
from sparkml_course.data.rows.base import merge
from sparkml_course.data.sample import Sample
from sparkml_course.numerics import matrices
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.histogram import MAX_BINS, Histogram
from sparkml_course.numerics.moments import ColumnAccumulator, cross_moments
from sparkml_course.optim import losses, nonsmooth
from sparkml_course.optim.losses import ClassificationLoss
from sparkml_course.optim.penalties import Penalty
from sparkml_course.optim.quadratic import Quadratic
from sparkml_course.transformers.core.polynomial import Polynomial

seeds = st.integers(0, 2**32 - 1)
forms = st.sampled_from([np.ascontiguousarray, sparse.csr_array])


def holey(seed, rows=60, width=5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width)) * (rng.random((rows, width)) < 0.5)
    return rng, x, rng.random(rows) * (rng.random(rows) < 0.9)


@pytest.mark.parametrize(
    ("loss", "outputs"),
    [
        (losses.Squared(), 2),
        (losses.Logistic(), 1),
        (losses.Softmax(), 3),
        (losses.Hinge(0.5), 1),
        (losses.Hinge(0.5), 3),
        (losses.SquaredHinge(), 3),
        (losses.Sigmoid(), 1),
        (losses.WestonWatkins(0.5), 4),
        (losses.EpsilonInsensitive(0.5), 1),
        (losses.EpsilonInsensitive(0.3, epsilon=1.0), 2),
        (losses.Huber(2.0, threshold=1.5, scale=0.7), 2),
        (losses.LogCosh(1.5), 1),
    ],
)
def test_derivatives_match_finite_differences(loss, outputs):
    rng = np.random.default_rng(0)
    raw = 2 * rng.normal(size=(200, outputs))
    y = rng.integers(max(outputs, 2), size=200)
    y = y if isinstance(loss, ClassificationLoss) else rng.normal(size=raw.shape)
    terms = loss.terms(y, raw)
    assert_allclose(loss.gradient(y, raw), terms.gradient, atol=1e-12)
    for output, nudge in enumerate(1e-6 * np.eye(outputs)):
        up, down = loss.terms(y, raw + nudge), loss.terms(y, raw - nudge)
        assert_allclose((up.value - down.value) / 2e-6, terms.gradient[:, output], atol=1e-6)
        bend = (up.gradient - down.gradient)[:, output] / 2e-6
        if loss.convex:
            assert_allclose(bend, terms.hessian[:, output], atol=1e-6)
        else:
            assert (np.abs(bend) <= terms.hessian[:, output] + 1e-6).all()
    if loss.coupled:
        pairs = combinations(range(outputs), 2)
        for (one, other), bend in zip(pairs, loss.pair_curvatures(y, raw), strict=True):
            change = loss.gradient(y, raw + 1e-7 * np.eye(outputs)[one]) - terms.gradient
            assert_allclose(change[:, other] / 1e-7, -bend, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (losses.EpsilonInsensitive(), np.abs),
        (losses.EpsilonInsensitive(epsilon=1.0), lambda e: np.maximum(np.abs(e) - 1, 0)),
        (losses.Huber(threshold=2.0), lambda e: np.where(abs(e) < 2, e * e / 2, 2 * abs(e) - 2)),
        (losses.LogCosh(), lambda e: np.logaddexp(e, -e) - np.log(2)),
    ],
)
def test_regression_losses_tighten_to_their_formula(loss, formula):
    errors = np.r_[-1e4, np.linspace(-5, 5, 41) + 0.01, 1e4][:, None]
    tight, loose = loss.with_width(1e-12), loss.with_width(3.0)
    assert_allclose(tight.terms(0 * errors, errors).value, formula(errors[:, 0]), atol=1e-9)
    assert_allclose(tight.gap(0 * errors, errors), 0, atol=1e-9)
    assert loose.gap(0 * errors, errors).min() > -1e-9
    assert loose.gap(0 * errors, errors).max() > 0.01


@pytest.mark.parametrize(("loss", "outputs"), [(losses.Logistic(), 1), (losses.Softmax(), 2)])
def test_extreme_margins_do_not_overflow(loss, outputs):
    raw = np.array([[0, 1e4], [0, 1e4]])[:, -outputs:]
    with np.errstate(over="raise", invalid="raise"):
        assert_allclose(loss.terms(np.array([0, 1]), raw).value, [1e4, 0])


UNIT = np.array([1.0, 0.5, 0.0])


@pytest.mark.parametrize(
    "parts",
    [
        {"l1": UNIT},
        {"l1": UNIT, "box": np.array([[[-0.5, 0.2, -np.inf]], [[0.5, 1.0, 0.0]]])},
        {"nonsmooth": nonsmooth.GroupLasso(0.7, UNIT, np.array([0, 0, 1]), np.array([2, 1]))},
        {"nonsmooth": nonsmooth.MCP(0.7, UNIT)},
        {"nonsmooth": nonsmooth.SCAD(0.7, UNIT)},
        {"nonsmooth": nonsmooth.L0(0.7, UNIT)},
    ],
    ids=["lasso", "bounds", "group", "mcp", "scad", "l0"],
)
@given(seeds)
def test_no_point_beats_the_proximal_step(parts, seed):
    rng = np.random.default_rng(seed)
    penalty = Penalty(**{"l1": 0 * UNIT, "l2": 0 * UNIT} | parts)
    point = 3 * rng.normal(size=(1, 3))
    step = rng.lognormal(size=(1, 3))
    step = penalty.nonsmooth.even(step) if penalty.nonsmooth else step
    best = penalty.proximal(point, step)

    def cost(b):
        return penalty.corner_value(b) + ((b - point) ** 2 / step).sum() / 2

    moves = rng.normal(size=(150, 1, 3)) * rng.choice([0, 1e-3, 0.1, 2], (150, 1, 3))
    rivals = penalty.inside(np.concatenate([best + moves, moves, point + moves]))
    assert_array_equal(penalty.inside(best), best)
    assert cost(best) <= min(map(cost, rivals)) + 1e-12


def test_penalties_have_their_textbook_values():
    def values(corner):
        return [corner.value(np.array([[b]])) for b in (0, -0.5, 2, 9)]

    one = np.ones(1)
    assert_allclose(values(nonsmooth.MCP(1.0, one)), [0, 0.5 - 0.25 / 6, 2 - 4 / 6, 1.5])
    assert_allclose(values(nonsmooth.SCAD(1.0, one)), [0, 0.5, (2 * 3.7 * 2 - 5) / 5.4, 4.7 / 2])
    assert_allclose(values(nonsmooth.L0(2.0, one)), [0, 2, 2, 2])


@given(seeds)
def test_histograms_do_not_depend_on_the_split_and_shrug_off_outliers(seed):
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


@given(seeds, forms, st.integers(1, 4), st.booleans())
def test_polynomial_terms_are_scikit_learns(seed, form, degree, interaction_only):
    _, x, _ = holey(seed, rows=12, width=3)
    ours = Polynomial(3, degree, interaction_only)
    peer = PolynomialFeatures(degree, interaction_only=interaction_only, include_bias=False).fit(x)
    order = [
        list(peer.get_feature_names_out(list("abc"))).index(n.replace("*", " "))
        for n in ours.names("abc")
    ]
    terms = ours.expand(form(x))
    assert (sparse.issparse(terms), ours.term_count()) == (
        sparse.issparse(form(x)),
        peer.n_output_features_,
    )
    assert_allclose(sparse.csr_array(terms).toarray(), peer.transform(x)[:, order])


@given(seeds, forms)
def test_products_match_numpy(seed, form):
    rng, x, w = holey(seed)
    origin, factors = rng.normal(size=5) * [1, 0, 0, 1, 0], rng.normal(size=(60, 2))
    gram, z = np.zeros((6, 6)), np.column_stack([x - origin, np.ones(60)])
    matrices.add_gram(gram, form(x), w, origin)
    assert_allclose(gram, z.T @ (z * w[:, None]), atol=1e-10)
    for part in (factors, factors[:, :1]):
        sums = np.zeros((5, 2 * part.shape[1]))
        matrices.add_column_sums(sums, form(x), part, 2 * part)
        assert_allclose(sums, np.hstack([x.T @ part, 2 * (x * x).T @ part]), atol=1e-10)
        assert_allclose(matrices.product(form(x), part[:5]), x @ part[:5], atol=1e-12)


@given(seeds, forms, forms)
def test_column_moments_survive_offsets_gaps_and_any_split(seed, one_form, other_form):
    rng, x, w = holey(seed)
    x[:, 0], x[:, 1] = x[:, 0] + 1e9, 0.1
    x[rng.random(60) < 0.2, 2] = np.nan
    first, second = ColumnAccumulator(5), ColumnAccumulator(5)
    first.add(one_form(x[:7]), w[:7])
    first.add(other_form(x[7:30]), w[7:30])
    second.add(other_form(x[30:]), w[30:])
    moments = first.result() + second.result()
    for column, values in enumerate((x - [1e9, 0, 0, 0, 0]).T):
        there = ~np.isnan(values)
        variance = np.cov(values[there], aweights=w[there], ddof=0)
        assert moments.variance[column] == pytest.approx(variance, rel=1e-6, abs=1e-20)
    assert (moments.mean[1], moments.squares[1]) == (0.1, 0)


@given(seeds, forms)
def test_cross_moments_survive_offsets_and_any_split(seed, form):
    rng, x, w = holey(seed)
    offset, y = np.array([1e9, 0, 0, 0, 0]), rng.normal(size=(60, 2)) + 1e9
    x += offset
    w[:3] = 0
    cuts = slice(0, 3), slice(3, 20), slice(20, 60)
    moments = merge(cross_moments(form(x[cut]), y[cut], w[cut]) for cut in cuts)
    expected = np.cov(np.hstack([x - offset, y - 1e9]).T, aweights=w, ddof=0)
    assert_allclose(moments.products / moments.weight, expected, atol=1e-6)


@given(seeds)
def test_quadratic_with_l1_meets_its_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 1)) + 0.02 * rng.normal(size=(30, 8))
    hessian, gradient, start = x.T @ x, x.T @ rng.normal(size=30), rng.normal(size=8)
    l1 = rng.random(8) * 0.1 * (np.arange(8) > 0)
    penalty = Penalty(l1, 0 * l1, box=np.array([[start - rng.random(8)], [start + 3]]))
    best, settled = Quadratic(hessian, gradient[None], start[None]).minimize(penalty, 1e-20)
    slope = penalty.steepest_slope(best, gradient + (best - start) @ hessian)
    assert settled
    assert_allclose(slope, 0, atol=1e-7)


def block_of(x, first=0):
    keys = np.arange(first, first + x.shape[0], dtype=np.uint64)
    return RawBlock(RawFeatures(x), np.zeros((len(keys), 1)), np.ones(len(keys)), keys)


@given(seeds, forms)
def test_checksum_follows_content_and_keys_but_not_order_or_form(seed, form):
    rng, x, _ = holey(seed)
    x = np.where(x == 0, 0.0, x)
    x[0] = [1, 2, 3, 4, 5]
    whole, order = block_of(x).checksum(), rng.permutation(60)
    parts = (block_of(form(x)).take(rows).checksum() for rows in (order[:9], order[9:]))
    assert (sum(parts) - whole) % 2**64 == 0
    assert block_of(x[order]).checksum() != whole  # the same rows under other keys
    x[0] = [2, 1, 3, 4, 5]
    assert block_of(x).checksum() != whole


def test_draws_are_uniform_and_differ_by_seed():
    keys = np.arange(100_000, dtype=np.uint64)
    one, other = uniform(keys, 0), uniform(keys, 1)
    assert_allclose(np.histogram(one, 10, (0, 1))[0], 10_000, rtol=0.04)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.01
    assert_array_equal(uniform(keys[::-1], 0), one[::-1])


def test_sample_stays_in_budget_and_is_even_across_unequal_shards():
    def sample(first, blocks):
        held = Sample()
        for start in range(first, first + 1000 * blocks, 1000):
            held = held.offer(block_of(np.ones((1000, 1)), start), 64_000)
            assert held.nbytes <= 2 * 64_000
        return held

    merged = (sample(0, 10) + sample(10_000, 90)).within(64_000)
    keys = np.concatenate([block.key for block in merged.blocks])
    assert len(keys) == pytest.approx(2000, rel=0.1)
    assert (keys < 10_000).mean() == pytest.approx(0.1, abs=0.02)
