import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline
from pyspark.ml import classification as mllib
from pyspark.ml import regression as mllib_regression
from pyspark.ml.feature import StandardScaler
from scipy import optimize
from sklearn import calibration, ensemble, linear_model, model_selection, neighbors, tree
from sklearn.base import BaseEstimator, ClassifierMixin

from sparkml_course import classification as C
from sparkml_course import regression as R
from sparkml_course.data.folds import FoldPlan
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble.core.out_of_fold import _NESTED_SALT
from tests.support import column_of, frame, learn, problem, raw_of, scores_of, training

pytestmark = pytest.mark.usefixtures("leaves_nothing_behind")


def inner_folds(x, y, is_class):
    rows = training(x, y, is_class)
    folds = FoldPlan(5, _NESTED_SALT, strata=tuple(np.unique(y)) if is_class else ()).make_folds(
        rows
    )
    return model_selection.PredefinedSplit(np.concatenate(list(map(folds, rows.sample.blocks))))


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("classes", [2, 3])
def test_calibration_is_scikit_learns(method, classes):
    x, y = problem(500, classes=classes)
    member = C.LinearSVC(loss="squaredHinge", regParam=0.0, tol=1e-12)
    state = learn(C.CalibratedClassifier(estimator=member, method=method), x, y)

    class Same(ClassifierMixin, BaseEstimator):
        def fit(self, x, y):
            self.state_, self.classes_ = learn(member, x, y), np.unique(y)
            return self

        def decision_function(self, x):
            raw = raw_of(self.state_, x)
            return raw[:, 1] if classes == 2 else raw

        predict = decision_function

    theirs = calibration.CalibratedClassifierCV(
        Same(), method=method, cv=inner_folds(x, y, True), ensemble=False
    )
    assert_allclose(raw_of(state, x), theirs.fit(x, y).predict_proba(x), atol=1e-4)


def test_stacking_finds_the_best_mixture_out_of_fold():
    x, y = problem(400, classes=0)
    y += 2 * np.sign(x[:, 0] - x[:, 0].mean()) * np.sign(x[:, 1] - x[:, 1].mean())
    members = [R.LinearRegression(), R.KNNRegressor(k=1)]
    peers = linear_model.LinearRegression(), neighbors.KNeighborsRegressor(1)
    one, other = (
        model_selection.cross_val_predict(p, x, y, cv=inner_folds(x, y, False)) for p in peers
    )
    share = (y - other) @ (one - other) / ((one - other) @ (one - other))
    assert 0.1 < share < 0.9  # in sample, the nearest neighbour would get it all
    assert_allclose(
        learn(R.StackingRegressor(estimators=members), x, y).weights, [share, 1 - share], atol=1e-5
    )

    y = 1.0 * (y > np.median(y))
    members = [C.LogisticRegression(), C.KNNClassifier()]
    peers = linear_model.LogisticRegression(alpha=0, tol=1e-9), neighbors.KNeighborsClassifier()
    options = {"cv": inner_folds(x, y, True), "method": "predict_proba"}
    one, other = (
        model_selection.cross_val_predict(p, x, y, **options)[np.arange(400), y.astype(int)]
        for p in peers
    )
    share = optimize.minimize_scalar(
        lambda a: -np.log(a * one + (1 - a) * other).sum(), bounds=(0, 1)
    ).x
    assert learn(C.StackingClassifier(estimators=members), x, y).weights[0] == pytest.approx(
        share, abs=1e-3
    )


def test_adaboost_over_an_estimator_is_samme():
    x, y = problem(200, classes=3)
    boosted = C.AdaBoostClassifier(
        estimator=C.DecisionTreeClassifier(maxDepth=2), maxIter=8, stepSize=0.5
    )
    theirs = ensemble.AdaBoostClassifier(
        tree.DecisionTreeClassifier(max_depth=2), n_estimators=8, learning_rate=0.5
    )
    state = learn(boosted, x, y)
    assert_allclose(state.weights, theirs.fit(x, y).estimator_weights_, rtol=1e-6)
    assert_array_equal(raw_of(state, x).argmax(axis=1), theirs.predict(x))


def test_adaboost_over_a_regression_tree_equals_its_own_trees():
    x, y = problem(200, classes=0)
    x, y = np.tile(x, (3, 1)), np.tile(y, 3)  # on fewer rows, its own trees draw samples
    built_in = learn(R.AdaBoostRegressor(maxDepth=3, maxIter=6), x, y)
    given = learn(
        R.AdaBoostRegressor(estimator=R.DecisionTreeRegressor(maxDepth=3), maxIter=6), x, y
    )
    assert_allclose(given.weights, built_in.weights, rtol=1e-5)
    assert_allclose(raw_of(given, x), raw_of(built_in, x), atol=1e-5)


def test_bags_draw_rows_and_columns():
    x, y = problem(4000, width=10, classes=0)
    for bootstrap, distinct in (False, 0.5), (True, 1 - np.exp(-0.5)):
        options = {"subsamplingRate": 0.5, "bootstrap": bootstrap, "featureFraction": 0.3}
        members = learn(R.BaggingRegressor(estimator=R.KNNRegressor(), **options), x, y).members
        assert np.mean([m.state.points.rows for m in members]) == pytest.approx(
            4000 * distinct, rel=0.02
        )
        assert np.mean([m.state.weights.sum() for m in members]) == pytest.approx(2000, rel=0.02)
        assert len({tuple(m.selection.numeric) for m in members}) > 5
        assert all(np.isin(m.state.points.values, x[:, m.selection.numeric]).all() for m in members)
        assert {m.state.width for m in members} == {3}


def test_an_ensemble_in_a_bag_gets_other_seeds_in_each_bag():
    """The outer bags take every row, so only the seeds can make their members differ."""
    x, y = problem(100, classes=0)

    def predictions(inner):
        bagging = R.BaggingRegressor(estimator=inner, numEstimators=3, bootstrap=False, seed=10)
        return [raw_of(member.state, x) for member in learn(bagging, x, y).members]

    bags = R.BaggingRegressor(estimator=R.LinearRegression(), numEstimators=2)
    for inner in bags, R.VotingRegressor(estimators=[bags]):
        by_bag = predictions(inner)
        assert len({prediction.tobytes() for prediction in by_bag}) == 3
        for number, prediction in enumerate(by_bag):
            assert_allclose(prediction, raw_of(learn(inner.copy().setSeed(10 + number), x, y), x))


@pytest.mark.parametrize(
    "estimator",
    [
        C.AdaBoostClassifier(estimator=C.NaiveBayes(), maxIter=3),
        C.BaggingClassifier(estimator=C.LogisticRegression(regParam=0.01), featureFraction=0.5),
        C.VotingClassifier(
            estimators=[
                C.CalibratedClassifier(numFolds=2),
                C.KNNClassifier(),
                C.LinearSVC(regParam=0.1),
            ]
        ),
    ],
    ids=type,
)
def test_members_on_raw_columns_fit_on_jobs_save_and_score_in_one_udf(spark, tmp_path, estimator):
    x, y = problem()
    data = frame(
        spark, x, y, kind=np.where(x[:, 0] > 0, "a", None), u=np.where(y > x[:, 1], np.nan, x[:, 2])
    )
    estimator = estimator.copy().setParams(featureCols=["kind", "features", "u"], idCol="row")
    local, model = (estimator.setExecution(options).fit(data) for options in ("local", "jobs"))
    assert model.fitReport.execution == "jobs"
    model.save(str(tmp_path))
    loaded = type(model).load(str(tmp_path))
    assert_allclose(scores_of(loaded, data), scores_of(local, data), atol=1e-4)
    assert (
        loaded.transform(data)
        ._jdf.queryExecution()
        .executedPlan()
        .toString()
        .count("ArrowEvalPython")
        == 1
    )
    assert len(loaded.models) == len(loaded.memberWeights)


def test_voting_mixes_libraries_and_columns(spark, tmp_path):
    x, y = problem(classes=3)
    data = frame(spark, x, np.array(["c", "b", "a"])[y.astype(int)], u=x[:, 0])
    scaled = Pipeline(
        stages=[
            StandardScaler(inputCol="features", outputCol="scaled"),
            mllib.LogisticRegression(featuresCol="scaled"),
        ]
    )
    members = [scaled, C.NaiveBayes(featureCols=["u"]), C.KNNClassifier()]
    model = C.VotingClassifier(estimators=members, weights=[2, 1, 1]).fit(data)
    alone = [
        column_of(m.fit(data).transform(data), "probability")
        for m in (C.LogisticRegression(), *members[1:])
    ]
    model.save(str(tmp_path))
    scored = type(model).load(str(tmp_path)).transform(data)
    assert scored.columns == [*data.columns, "rawPrediction", "probability", "prediction"]
    assert_allclose(
        column_of(scored, "probability"), np.average(alone, axis=0, weights=[2, 1, 1]), atol=1e-3
    )
    assert (model.classes, model.numFeatures) == (["a", "b", "c"], 5)


@pytest.mark.parametrize(
    ("kind", "params", "name"),
    [
        (R.BaggingRegressor, {"numEstimators": 2, "featureFraction": 0.5}, "LinearRegression"),
        (R.AdaBoostRegressor, {"maxIter": 2}, "LinearRegression"),
        (C.CalibratedClassifier, {"numFolds": 2, "classWeight": "balanced"}, "LinearSVC"),
    ],
)
def test_mllibs_members_give_what_ours_do(spark, kind, params, name):
    is_class = name == "LinearSVC"
    data = frame(spark, *problem(classes=2 * is_class), partitions=1)
    modules = (C, mllib) if is_class else (R, mllib_regression)
    ours, theirs = (
        kind(estimator=getattr(m, name)(regParam=0.1), **params).fit(data) for m in modules
    )
    assert (ours.fitReport.solver, theirs.fitReport.solver) == ("members", "refitting")
    assert_allclose(scores_of(theirs, data), scores_of(ours, data), atol=2e-2 if is_class else 1e-6)


def test_an_estimator_without_weights_is_bagged_by_copies_but_not_boosted(spark):
    unweighted = mllib.MultilayerPerceptronClassifier(layers=[4, 2], maxIter=40, seed=0)
    classes = frame(spark, *problem())
    model = C.BaggingClassifier(estimator=unweighted, numEstimators=2).fit(classes)
    assert model.models[0].weights != model.models[1].weights
    assert model.summary.accuracy > 0.6
    with pytest.raises(InputError, match="takes no weights"):
        C.AdaBoostClassifier(estimator=unweighted).fit(classes)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (C.StackingClassifier(estimators=[C.LinearSVC()]), "CalibratedClassifier"),
        (C.VotingClassifier(estimators=[C.LinearSVC()], voting="soft"), "voting='hard'"),
        (C.VotingClassifier(weights=[1]), "2 numbers"),
        (C.BaggingClassifier(estimator=R.KNNRegressor()), "cannot be a member"),
        (
            C.BaggingClassifier(estimator=C.NaiveBayes(labelCol="row"), labelCol="label"),
            "one labelCol",
        ),
        (C.AdaBoostClassifier(estimator=C.NaiveBayes(), maxDepth=2), "own trees"),
        (C.BaggingClassifier(estimator=C.KNNClassifier(neighborsCol="near")), "column 'near'"),
        (C.VotingClassifier(estimators=[C.GBTClassifier(leafCol="leaf")] * 2), "column 'leaf'"),
    ],
)
def test_what_cannot_be_combined_is_named(spark, estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(frame(spark, *problem(40)))


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("execution", ["auto", "jobs"])
def test_class_weights_reach_the_member_and_leave_the_probabilities_real(spark, method, execution):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    y = 1.0 * (x[:, 0] + rng.logistic(size=3000) > 3.5)
    data, member = frame(spark, x, y), C.LogisticRegression()
    options = {"method": method, "numFolds": 2, "classWeight": "balanced", "execution": execution}
    model = C.CalibratedClassifier(estimator=member, **options).fit(data)
    assert raw_of(model._fitted.state, x)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)
    peer = linear_model.LogisticRegression(alpha=0, class_weight="balanced", tol=1e-9).fit(x, y)
    assert model.models[0].intercept == pytest.approx(peer.intercept_[0], abs=1e-3)


def test_a_members_extra_columns_are_kept(spark, tmp_path):
    data = frame(spark, *problem(100))
    boosting = C.GBTClassifier(maxIter=2, contributionsCol="shap")
    C.CalibratedClassifier(estimator=boosting, numFolds=2).fit(data).save(str(tmp_path / "model"))
    model = C.CalibratedClassifierModel.load(str(tmp_path / "model")).setFeaturesCol("moved")
    scored = model.transform(data.withColumnRenamed("features", "moved"))
    assert scored.columns[-4:] == ["rawPrediction", "probability", "prediction", "shap"]
    alone = boosting.fit(data).transform(data)
    assert_array_equal(column_of(scored, "shap"), column_of(alone, "shap"))

    members = [
        C.CalibratedClassifier(estimator=boosting, numFolds=2),
        mllib.DecisionTreeClassifier(maxDepth=1, leafCol="leaf"),
    ]
    scored = C.VotingClassifier(estimators=members).fit(data).transform(data)
    assert_array_equal(column_of(scored, "shap"), column_of(alone, "shap"))
    assert set(column_of(scored, "leaf")) == {0, 1}


@pytest.mark.parametrize(
    ("other", "depth"), [(R.RidgeRegression, 2), (mllib_regression.LinearRegression, 1)]
)
def test_a_stack_keeps_together_the_groups_that_a_nested_ensemble_names(spark, other, depth):
    """Each row has nine copies, so the nearest neighbour is perfect unless groups stay together."""
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(60, 2)).repeat(10, axis=0), np.arange(60).repeat(10)
    y = x[:, 0] + rng.normal(size=60)[group]
    data = frame(spark, x, y, site=group)
    named = R.VotingRegressor(estimators=[other()], groupCol="site")
    if depth == 2:
        named = R.VotingRegressor(estimators=[named])

    def neighbor_weight(nested):
        stack = R.StackingRegressor(estimators=[R.KNNRegressor(k=1), nested], numFolds=2)
        return stack.setExecution("jobs").fit(data).memberWeights[0]

    assert neighbor_weight(named) < 0.5
    assert neighbor_weight(R.VotingRegressor(estimators=[other()])) > 0.9


def test_an_ensemble_of_mllib_members_can_be_a_member_of_another(spark, tmp_path):
    x, y = problem(300)
    data = frame(spark, x, y, answer=np.array(["no", "yes"])[y.astype(int)], w=1 + x[:, 0] ** 2)
    member = mllib.LogisticRegression(labelCol="answer", weightCol="w", regParam=0.1)
    inner = C.VotingClassifier(estimators=[member])
    expected = inner.fit(data).transform(data)
    C.VotingClassifier(estimators=[inner]).fit(data).save(f"{tmp_path}/model")
    nested = C.VotingClassifierModel.load(f"{tmp_path}/model").transform(data)
    assert_allclose(column_of(nested, "probability"), column_of(expected, "probability"), atol=1e-9)
    assert_array_equal(column_of(nested), column_of(expected))
    assert member.getLabelCol() == "answer"

    bag = C.BaggingClassifier(estimator=inner, numEstimators=2)
    bagged = C.BaggingClassifier(estimator=bag, numEstimators=2).fit(data).transform(data)
    assert np.mean(column_of(bagged) == column_of(expected)) > 0.85
