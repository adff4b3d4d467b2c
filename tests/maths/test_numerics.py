import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sparkml_course.inputs.raw import RawBlock, RawFeatures
from sparkml_course.inputs.sample import Sample
from sparkml_course.numerics import losses, matrices
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.moments import ColumnAccumulator, cross_moments
from sparkml_course.numerics.penalties import ElasticNet
from sparkml_course.numerics.quadratic import minimise_quadratic
from sparkml_course.numerics.rows import merge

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
    ],
)
def test_derivatives_match_finite_differences(loss, outputs):
    rng = np.random.default_rng(0)
    raw = 2 * rng.normal(size=(200, outputs))
    y = rng.integers(max(outputs, 2), size=200)
    y = rng.normal(size=raw.shape) if isinstance(loss, losses.Squared) else y
    terms = loss.terms(y, raw)
    assert_allclose(loss.slope(y, raw), terms.slope, atol=1e-12)
    for output, nudge in enumerate(1e-6 * np.eye(outputs)):
        up, down = loss.terms(y, raw + nudge), loss.terms(y, raw - nudge)
        assert_allclose((up.value - down.value) / 2e-6, terms.slope[:, output], atol=1e-6)
        bend = (up.slope - down.slope)[:, output] / 2e-6
        assert_allclose(bend, terms.curvature[:, output], atol=1e-6)


@pytest.mark.parametrize(("loss", "outputs"), [(losses.Logistic(), 1), (losses.Softmax(), 2)])
def test_extreme_margins_do_not_overflow(loss, outputs):
    raw = np.array([[0, 1e4], [0, 1e4]])[:, -outputs:]
    with np.errstate(over="raise", invalid="raise"):
        assert_allclose(loss.terms(np.array([0, 1]), raw).value, [1e4, 0])


@given(seeds)
def test_proximal_step_minimises_its_objective(seed):
    rng = np.random.default_rng(seed)
    penalty, point = ElasticNet(rng.random(4), rng.random(4)), rng.normal(size=(1, 4))
    best = penalty.proximal(point, 0.7)
    slope = (best - point) / 0.7 + penalty.l2 * best
    assert_allclose(penalty.steepest_slope(best, slope), 0, atol=1e-12)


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
    best, settled = minimise_quadratic(hessian, gradient, start, l1, 1e-20)
    slope = ElasticNet(l1, 0 * l1).steepest_slope(best, gradient + hessian @ (best - start))
    assert settled
    assert_allclose(slope, 0, atol=1e-7)


def block_of(x, first=0):
    keys = np.arange(first, first + x.shape[0], dtype=np.uint64)
    return RawBlock(RawFeatures(x), np.zeros((len(keys), 1)), np.ones(len(keys)), keys)


@given(seeds, forms)
def test_checksum_follows_content_but_not_order_or_form(seed, form):
    rng, x, _ = holey(seed)
    x = np.where(x == 0, 0.0, x)
    x[0] = [1, 2, 3, 4, 5]
    whole, shuffled = block_of(x).checksum(), form(x[rng.permutation(60)])
    assert (
        block_of(shuffled[:9]).checksum() + block_of(shuffled[9:]).checksum() - whole
    ) % 2**64 == 0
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
