"""These tests fit single trees and forests without Spark."""

from dataclasses import fields, replace
from itertools import combinations
from math import factorial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import tree as sklearn_tree

from sparkml_course.classification import (
    AdaBoostClassifier,
    DecisionTreeClassifier,
    ExtraTreesClassifier,
    GBTClassifier,
    RandomForestClassifier,
)
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.errors import InputError
from sparkml_course.models.trees.core import forest, level_wise_grower, sketch
from sparkml_course.models.trees.core.dataset import build_dataset
from sparkml_course.models.trees.core.pruning import Pruner
from sparkml_course.models.trees.core.settings import TreeSettings
from sparkml_course.regression import (
    AdaBoostRegressor,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GBTRegressor,
    RandomForestRegressor,
)
from tests.support import (
    MIXED_LEVELS,
    assert_same_trees,
    fit_result,
    learn,
    mixed_problem,
    problem,
    raw_of,
    sparse_problem,
    training,
)

LEARNERS = [
    DecisionTreeClassifier(maxDepth=9, impurity="entropy"),
    DecisionTreeRegressor(maxDepth=-1, ccpAlpha="aic"),
    RandomForestClassifier(numTrees=3),
    RandomForestRegressor(numTrees=3, subsamplingRate=0.5, minInstancesPerNode=3),
    ExtraTreesClassifier(numTrees=3, impurity="chiSquared"),
    ExtraTreesRegressor(numTrees=3),
    GBTClassifier(maxIter=4, subsamplingRate=0.7, featureSubsetStrategy="0.5"),
    GBTRegressor(maxIter=4, lossType="absolute", validationFraction=0.2),
    AdaBoostClassifier(maxIter=4),
    AdaBoostRegressor(maxIter=4),
]


def every(learners):
    return pytest.mark.parametrize("learner", learners, ids=lambda each: type(each).__name__)


def mixed_for(learner, rows=1500):
    return mixed_problem(rows, classes=3 * hasattr(learner, "thresholds"))


def coarse(rows, classes):
    """Return x, y and weights, with so few distinct values that binning loses nothing."""
    x, y = problem(rows, 5, classes)
    return np.round(x / x.std(axis=0) * 16), y, np.random.default_rng(1).random(rows) + 0.5


@pytest.mark.parametrize("impurity", ["gini", "entropy", "variance"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"minInstancesPerNode": 15}, {"min_samples_leaf": 15}),
        ({"minWeightFractionPerNode": 0.03}, {"min_weight_fraction_leaf": 0.03}),
    ],
)
def test_a_weighted_tree_and_its_pruning_path_are_scikit_learns(impurity, ours, theirs):
    is_class = impurity != "variance"
    x, y, w = coarse(2000, 4 * is_class)
    if is_class:
        estimator_type, peer = (
            DecisionTreeClassifier,
            sklearn_tree.DecisionTreeClassifier(criterion=impurity),
        )
    else:
        estimator_type, peer = DecisionTreeRegressor, sklearn_tree.DecisionTreeRegressor()
        y = np.column_stack([y, x[:, 0] ** 2 / 200 + y])
    outputs = y.ndim  # we add the outputs' variances, where scikit-learn averages them
    peer.set_params(max_depth=6, **theirs)
    estimator = estimator_type(impurity=impurity, maxDepth=6, **ours)
    path = Pruner(learn(estimator, x, y, w).trees).path()
    expected = peer.cost_complexity_pruning_path(x, y, w)
    assert_allclose(path.alphas, outputs * expected.ccp_alphas, atol=1e-12)
    assert_allclose(path.impurities, outputs * expected.impurities)
    for alpha in (0, path.alphas[-6:-4].mean(), 2 * path.alphas[-1]):
        state = learn(estimator.setCcpAlpha(alpha), x, y, w)
        peer.set_params(ccp_alpha=alpha / outputs).fit(x, y, w)
        raw = state.raw(RawFeatures(x))
        if is_class:
            assert_allclose(state.probability(raw), peer.predict_proba(x), atol=1e-12)
        else:
            assert_allclose(raw, peer.predict(x))
        assert len(state.trees.values) == peer.get_n_leaves()
        assert_allclose(state.importances(), peer.feature_importances_, atol=1e-12)
        assert_allclose(
            state.trees.impurity[state.leaf(RawFeatures(x)).astype(int)],
            peer.tree_.impurity[peer.apply(x)] * outputs,
            atol=1e-9,
        )


def test_chi_squared_takes_the_split_with_the_largest_statistic():
    x, y, _ = coarse(300, 3)

    def statistic(goes_left):
        return stats.chi2_contingency(stats.contingency.crosstab(goes_left, y).count).statistic

    best = max(statistic(c <= value) for c in x.T for value in np.unique(c)[:-1])
    state = learn(DecisionTreeClassifier(impurity="chiSquared", maxDepth=1), x, y)
    assert state.trees.gain[0] == pytest.approx(best)


def test_min_info_gain_is_per_unit_of_weight_in_the_node():
    x, y = np.arange(8.0)[:, None], np.repeat([0.0, 1.0], 4)
    for min_gain, nodes in ((0.49, 3), (0.51, 1)):
        state = learn(DecisionTreeClassifier(minInfoGain=min_gain), x, y, np.full(8, 30.0))
        assert len(state.trees.column) == nodes


@pytest.mark.parametrize("estimator_type", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_aic_prunes_noise_and_keeps_the_signal(estimator_type):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(4000, 6)) * 1.0
    y = 1.0 * (rng.random(4000) < np.where(x[:, 0], 0.2, 0.01))
    state = learn(estimator_type(maxDepth=-1, ccpAlpha="aic"), x, y)
    assert state.trees.column[0] == 0
    assert len(state.trees.values) < state.path.leaves[0] / 3


def test_rare_positives_keep_their_probabilities_unless_merging_is_asked_for():
    x = np.repeat([[0.0], [1.0]], 100, axis=0)
    y = np.repeat([1.0, 0, 1, 0], [1, 99, 20, 80])
    assert_allclose(learn(DecisionTreeClassifier(), x, y).trees.values[:, 1], [0.01, 0.2])
    assert_allclose(learn(DecisionTreeClassifier(pruneTree=True), x, y).trees.values[:, 1], [0.105])


@pytest.mark.parametrize("label", [0.0, 1.0])
def test_missing_values_take_the_learnt_direction(label):
    x = np.repeat([[-1.0], [1.0], [np.nan]], [30, 10, 5], axis=0)
    state = learn(DecisionTreeRegressor(maxDepth=1), x, np.repeat([0, 1, label], [30, 10, 5]))
    assert raw_of(state, [[-1], [1], [np.nan]]).ravel().tolist() == [0, 1, label]


def test_being_missing_can_be_the_split_and_unseen_missing_values_take_the_heavier_side():
    x = np.array([[1.0], [2.0], [3.0], [np.nan]])
    state = learn(DecisionTreeRegressor(), x, np.array([0.0, 0, 0, 1]))
    assert raw_of(state, [[1e9], [np.nan]]).ravel().tolist() == [0, 1]
    for y in ([0.0, 0, 1], [1.0, 0, 0]):
        assert raw_of(learn(DecisionTreeRegressor(), x[:3], np.array(y)), [[np.nan]]) == 0


def test_a_category_gets_the_best_of_all_subsets():
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=500) * 1.0
    y = rng.normal(size=8)[codes.astype(int)] + rng.normal(size=500)
    codes[codes == 7] = np.nan
    state = learn(DecisionTreeRegressor(maxDepth=1), codes[:, None], y, levels={0: 7})
    sides = (np.isin(codes, some) for size in range(1, 8) for some in combinations(range(7), size))
    best = max(y[s].sum() ** 2 / s.sum() + y[~s].sum() ** 2 / (~s).sum() for s in sides)
    assert state.trees.gain[0] == pytest.approx(best - y.sum() ** 2 / 500)
    assert len(set(raw_of(state, [[np.nan], [7], [-1], [0.5]]).ravel())) == 1


@every(LEARNERS)
def test_any_layout_order_or_sparse_form_gives_the_same_bits(learner, monkeypatch):
    monkeypatch.setattr(sketch, "SAMPLE_VALUES", 1)
    monkeypatch.setattr(sketch, "_MIN_SAMPLE_ROWS", 400)
    x, y, w = mixed_for(learner)
    expected = learn(learner, x, y, w, levels=MIXED_LEVELS, shards=1)
    assert len(expected.trees.column) > 20
    order = np.argsort(y)[::-1]
    layout = {"levels": MIXED_LEVELS, "keys": order, "shards": 7, "block_rows": 90}
    state = learn(learner, sparse.csr_array(x[order]), y[order], w[order], **layout)
    assert_same_trees(state.trees, expected.trees)
    assert_array_equal(state.raw(RawFeatures(sparse.csr_array(x))), raw_of(expected, x))


@every(LEARNERS[:6])
@pytest.mark.parametrize("memory", [0, 256])
def test_both_growers_together_grow_the_trees_of_a_single_task(learner, memory, monkeypatch):
    x, y, w = mixed_for(learner)
    expected = learn(learner, x, y, w, levels=MIXED_LEVELS)
    monkeypatch.setattr(forest, "TASK_BYTES", 10_000)
    monkeypatch.setattr(level_wise_grower, "PASS_BYTES", 1 << 19)
    rows = training(x, y, hasattr(learner, "thresholds"), w, levels=MIXED_LEVELS)
    classes = (0.0, 1.0, 2.0)[: expected.classes]
    result = fit_result(learner.copy().setMaxMemoryInMB(memory), rows, classes)
    assert rows.rows.monitor.passes > 10
    assert_same_trees(result.state.trees, expected.trees)


@every(LEARNERS[:-1])
def test_contributions_are_the_shapley_values(learner):
    x, y, w = mixed_for(learner, 300)
    state = learn(learner, x, y, w, levels=MIXED_LEVELS)
    trees, width, outputs = state.trees, x.shape[1], len(state.base)
    right = trees.topology.right

    def expectation(node, row, known):
        if (column := trees.column[node]) < 0:
            return state.leaf_values[right[node]]
        children = node + 1, right[node]
        if column not in known:
            parts = (trees.weight[c] * expectation(c, row, known) for c in children)
            return sum(parts) / trees.weight[node]
        left_levels = trees.levels[slice(*trees.topology.first_level[node : node + 2])]
        value, is_left = (
            row[column],
            row[column] in left_levels or row[column] <= trees.threshold[node],
        )
        return expectation(
            children[not (trees.missing_left[node] if np.isnan(value) else is_left)], row, known
        )

    def payoff(row, known):
        means = np.array([expectation(root, row, known) for root in trees.topology.roots[:-1]])
        return state.base + (means * state._explained_weights()[:, None]).reshape(-1, outputs).sum(
            axis=0
        )

    rows = x[np.isnan(x).any(axis=1)][:2]
    contributions = state.contributions(RawFeatures(rows)).reshape(2, outputs, width + 1)
    for row, shap in zip(rows, contributions, strict=True):
        subsets = [s for size in range(width + 1) for s in combinations(range(width), size)]
        payoffs = {frozenset(subset): payoff(row, subset) for subset in subsets}
        for column in range(width):
            terms = (
                factorial(len(s))
                * factorial(width - len(s) - 1)
                * (payoffs[s | {column}] - payoffs[s])
                for s in payoffs
                if column not in s
            )
            assert_allclose(shap[:, column], sum(terms) / factorial(width), atol=1e-10)
        assert_allclose(shap[:, -1], payoffs[frozenset()], atol=1e-10)
    margins = raw_of(state, rows)
    is_averaged = state.classes and not hasattr(learner, "maxIter")
    assert_allclose(
        contributions.sum(axis=2),
        state.probability(margins) if is_averaged else margins,
        atol=1e-10,
    )


def test_wide_sparse_rows_stay_sparse():
    x, y = sparse_problem(3000, 1 << 18, 20)
    bins = build_dataset(training(x, y, True), (0.0, 1.0), TreeSettings()).bins
    assert bins.row_bytes < 150
    state = learn(RandomForestClassifier(numTrees=5, maxDepth=-1), x, y)
    assert (state.raw(RawFeatures(x)).argmax(axis=1) == y).mean() > 0.9
    shap = state.contributions(RawFeatures(x[:3]))
    assert shap.nnz < 50_000
    assert_allclose(shap.sum(axis=1), state.raw(RawFeatures(x[:3]))[:, 1] / 5, atol=1e-9)


@given(st.lists(st.floats(-1e100, 1e100), min_size=2, max_size=60), st.integers(2, 70))
def test_bins_keep_to_their_limit_and_separate_all_values_that_fit(values, max_bins):
    x = np.array(values)[:, None]
    y = np.unique(x, return_inverse=True)[1].ravel() * 1.0
    state = learn(DecisionTreeRegressor(maxDepth=-1, maxBins=max_bins), x, y, shards=2)
    assert len(state.trees.values) <= max_bins
    values = np.unique(x)
    if y.max() < max_bins and (np.diff(values) > 1e-6 * np.abs(values[1:])).all():  # not rounding
        assert_allclose(raw_of(state, x).ravel(), y, atol=1e-9)


def test_bins_hold_equal_counts_and_a_rare_value_escapes_the_sample(monkeypatch):
    monkeypatch.setattr(sketch, "SAMPLE_VALUES", 20_000)
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.uniform(0.5, 2, size=50_000), rng.integers(2, size=50_000)])
    x[:20_000, 0], x[7, 1] = 1.0, 2
    bins = build_dataset(training(x, x[:, 1], False), (), TreeSettings(max_bins=21)).bins
    counts = np.bincount(np.searchsorted(bins.edges[:21], x[:, 0]))
    assert len(counts) == 21
    assert 700 < counts.min() <= np.sort(counts)[-2] < 2600
    assert bins.edges[22:24].tolist() == [0.5, 1.5]


def test_an_uncentred_label_with_an_outlier_and_extreme_weights_loses_nothing():
    x, y = np.arange(200.0)[:, None], 1e9 + np.arange(200) % 7 / 8
    y[0] += 1e7
    w = np.where(np.arange(200) % 50, 1.0, 1e6)
    assert_allclose(
        raw_of(learn(DecisionTreeRegressor(maxDepth=-1), x, y, w), x).ravel(), y, rtol=0, atol=1e-3
    )


def test_uneven_weights_do_not_split_a_constant_label():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(500, 1)), np.full(500, 0.1)
    y[x[:, 0] > 1] = 7.3
    x[:, 0] = x[:, 0].round(1) + (y > 1)
    assert (
        len(learn(DecisionTreeRegressor(maxDepth=-1), x, y, rng.lognormal(size=500)).trees.values)
        == 2
    )


def test_bootstraps_are_balanced_over_duplicates():
    x = np.repeat(np.arange(8.0), 12_500)[:, None]
    state = learn(RandomForestRegressor(numTrees=4), x, x[:, 0])
    weights = state.trees.weight[state.trees.column < 0]
    assert len(weights) == 32
    assert 50 < weights.std() < 200
    assert_allclose(weights, 12_500, rtol=0.04)


@pytest.mark.parametrize("classes", [0, 3])
def test_the_out_of_bag_score_predicts_the_held_out_one(classes):
    x, y = problem(6000, 5, classes)
    estimator_type = RandomForestClassifier if classes else RandomForestRegressor
    state = learn(estimator_type(numTrees=40, computeOutOfBag=True), x[:3000], y[:3000])
    raw, truth = raw_of(state, x[3000:]), y[3000:]
    score = (
        (raw.argmax(axis=1) == truth).mean() if classes else 1 - (raw[:, 0] - truth).var() / y.var()
    )
    assert state.out_of_bag_score == pytest.approx(score, abs=0.035)


def test_a_tree_that_draws_no_row_predicts_the_prior():
    x, y = np.arange(2.0)[:, None], np.array([10.0, 20.0])
    assert set(learn(RandomForestRegressor(), x, y).trees.values.ravel()) == {10, 15, 20}


def test_a_forest_on_random_labels_keeps_to_its_budget_or_names_the_limit(monkeypatch):
    monkeypatch.setattr(forest, "DEFAULT_MODEL_BYTES", 1 << 20)
    monkeypatch.setattr(forest, "MAX_MODEL_BYTES", 2 << 20)
    x, y = problem(5000)[0], np.arange(5000.0) % 2
    assert 0.4 < learn(RandomForestClassifier(maxDepth=-1), x, y).trees.nbytes / 2**20 < 1.1
    with pytest.raises(InputError, match=r"limit of 2 MB\. Raise minInstancesPerNode"):
        learn(RandomForestClassifier(minInstancesPerNode=1), x, y)


def test_a_histogram_has_a_limit(monkeypatch):
    monkeypatch.setattr(level_wise_grower, "MAX_HISTOGRAM_BYTES", 1000)
    for learner in (GBTClassifier(), DecisionTreeClassifier()):
        with pytest.raises(InputError, match="One node's histogram"):
            learn(learner, *problem())


def test_damaged_trees_are_refused_before_a_kernel_reads_them():
    x, y, _ = mixed_problem(300, 0)
    state = learn(DecisionTreeRegressor(), x, y, levels=MIXED_LEVELS)
    for field in fields(state.trees):
        with pytest.raises(InputError, match="do not fit together"):
            replace(state.trees, **{field.name: getattr(state.trees, field.name)[1:]})
    with pytest.raises(InputError, match="do not fit together"):
        replace(state.trees, column=state.trees.column[::-1])
    with pytest.raises(InputError, match="do not match the features"):
        replace(state, trees=replace(state.trees, column=np.where(state.trees.column < 0, -1, 9)))


@pytest.mark.parametrize(("copies", "passes"), [(1, 1), (5, 2)])
def test_many_shards_send_less_and_give_the_same_sketch(copies, passes):
    x, y = (np.repeat(part, copies, axis=0) for part in problem(200_000 // copies, 2))
    few, many = (training(x, y, True, shards=shards) for shards in (2, 10))
    one, other = (build_dataset(rows, (0.0, 1.0), TreeSettings()).sketch for rows in (few, many))
    assert_array_equal(one.sample.rows.key, other.sample.rows.key)
    assert_array_equal(one.sample.copies, other.sample.copies)
    assert many.rows.monitor.passes == 1 + passes
