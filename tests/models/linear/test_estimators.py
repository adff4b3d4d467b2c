"""Summaries, inference, contributions, paths and basis expansion, through DataFrames."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyspark
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import classification as mllib_classification
from pyspark.ml import regression as mllib_regression
from pyspark.ml.linalg import Matrices, SparseVector, Vectors
from pyspark.sql import SparkSession
from sklearn.metrics import r2_score, roc_auc_score

from sparkml_course import classification, regression
from sparkml_course.classification import LinearClassifier, LogisticRegression
from sparkml_course.engine.frames import scoring
from sparkml_course.errors import InputError
from sparkml_course.feature import PolynomialFeatures
from sparkml_course.regression import LassoRegression, LinearRegression, RidgeRegression
from tests.support import column_of, counting_jobs, frame, problem, sparse_problem


def weighted(spark, classes):
    x, y = problem(200, 3, classes)
    w = np.random.default_rng(1).random(200) + 0.2
    return x, y, w, frame(spark, x, y, w=w)


def assert_same_summary(ours, peer):
    for name in dir(type(peer)):
        if name.startswith("_") or name in (
            "predictions",
            "objectiveHistory",
            "totalIterations",
        ):
            continue
        actual, expected = (
            v() if callable(v) else v for v in (getattr(s, name) for s in (ours, peer))
        )
        if isinstance(expected, str):
            assert actual == expected, name
        elif hasattr(expected, "collect"):
            assert actual.columns == expected.columns, name
            assert_allclose(actual.collect(), expected.collect(), atol=1e-5, err_msg=name)
        else:
            assert_allclose(actual, expected, rtol=1e-5, atol=1e-9, err_msg=name)


def test_the_logistic_summary_is_mllibs(spark):
    *_, data = weighted(spark, 2)
    params = {"weightCol": "w", "tol": 1e-12}
    ours = LogisticRegression(**params).fit(data)
    with counting_jobs(spark) as jobs:
        assert ours.hasSummary
        assert ours.summary.totalIterations == len(ours.summary.objectiveHistory) - 1 > 0
    assert not jobs
    assert_same_summary(
        ours.summary, mllib_classification.LogisticRegression(**params).fit(data).summary
    )


@pytest.mark.parametrize("params", [{}, {"weightCol": "w", "fitIntercept": False}])
def test_the_regression_summary_is_mllibs(spark, params):
    *_, data = weighted(spark, 0)
    ours = LinearRegression(**params, execution="jobs").fit(data)
    assert_same_summary(ours.summary, mllib_regression.LinearRegression(**params).fit(data).summary)


def test_weighted_r2_is_scikit_learns(spark):
    """MLlib's mixes two conventions for weights, and so changes with their scale."""
    _, y, w, data = weighted(spark, 0)
    summary = LinearRegression(weightCol="w").fit(data).summary
    assert summary.r2 == pytest.approx(r2_score(y, column_of(summary.predictions), sample_weight=w))


def test_the_area_is_exact_though_the_curve_is_thinned(spark, tmp_path):
    x, y = problem(12_000, 2)
    data = frame(spark, x, np.array(["no", "yes"])[y.astype(int)])
    LinearClassifier(loss="squaredHinge").fit(data.limit(500)).save(str(tmp_path))
    model = classification.LinearClassifierModel.load(str(tmp_path))
    summary = model.evaluate(data)
    assert summary.areaUnderROC == pytest.approx(roc_auc_score(y, x @ model.coefficients.toArray()))
    assert 900 < summary.roc.count() < 1100
    assert not model.hasSummary
    with pytest.raises(InputError, match="training summary"):
        _ = summary.pValues


def test_inference_matches_statsmodels_with_categories_and_offsets(spark):
    x, y = problem(300, 2, classes=0)
    level = np.arange(300) % 3
    y, x = y + level, x + np.array([1e5, 0])
    columns = {
        "u": x[:, 0],
        "c": np.array(["a", "b", "c"])[level],
        "v": x[:, 1],
        "y": y,
        "high": y > 4,
    }
    data = spark.createDataFrame(pa.table(columns))
    design = np.column_stack([x[:, 0], level == 1, level == 2, x[:, 1], np.ones(300)])
    for stage_type, label, peer, noise in [
        (LinearRegression, "y", sm.OLS(y, design).fit(), 1),
        (
            LogisticRegression,
            "high",
            sm.GLM(1.0 * (y > 4), design, sm.families.Binomial()).fit(),
            0,
        ),
    ]:
        summary = (
            stage_type(featureCols=["u", "c", "v"], labelCol=label, execution="jobs", tol=1e-12)
            .fit(data)
            .summary
        )
        table = summary.coefficientTable
        assert list(table.index) == ["u", "c=a", "c=b", "c=c", "v", "(intercept)"]
        assert np.isnan(table.loc["c=a", "standardError"])
        expected = np.column_stack([peer.params, peer.bse, peer.tvalues, peer.pvalues])
        assert_allclose(table.drop("c=a"), expected, rtol=1e-4)
        assert summary.aic == pytest.approx(2 * (5 + noise) - 2 * peer.llf)
        assert summary.bic == pytest.approx(np.log(300) * (5 + noise) - 2 * peer.llf)
        if noise:
            assert (summary.noiseVariance, summary.degreesOfFreedom) == pytest.approx(
                (peer.scale, 295)
            )


def test_multinomial_errors_are_those_of_the_centered_coefficients(spark):
    x, y = problem(300, 2, classes=3)
    summary = LogisticRegression(tol=1e-12).fit(frame(spark, x, y)).summary
    peer = sm.MNLogit(y, np.column_stack([x, np.ones(300)])).fit(disp=False)
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(3))
    expected = np.sqrt(np.diag(centring @ peer.cov_params() @ centring.T))
    assert_allclose(summary.coefficientStandardErrors, expected, rtol=1e-5)
    assert summary.aic == pytest.approx(peer.aic)


def test_what_cannot_be_inferred_is_nan_or_refused(spark):
    x, y = problem(100, 2, classes=0)
    data = frame(spark, x[:, [0, 0, 1]].copy(), y)
    errors = LinearRegression().fit(data).summary.coefficientStandardErrors
    assert np.isnan(errors).tolist() == [True, True, False, False]
    with pytest.raises(InputError, match="regParam=0"):
        _ = RidgeRegression().fit(data).summary.aic


def test_huber_and_bounds_match_mllib(spark):
    x, y, w, _ = weighted(spark, 0)
    data = frame(spark, x, y + 20 * (np.arange(200) < 10), w=w).cache()
    params = {"loss": "huber", "regParam": 0.1, "weightCol": "w", "tol": 1e-10}
    ours, peer = (m.LinearRegression(**params).fit(data) for m in (regression, mllib_regression))
    assert_allclose(*([*m.coefficients, m.intercept, m.scale] for m in (ours, peer)), atol=1e-4)
    data.unpersist()
    data = weighted(spark, 2)[3].cache()
    bounds = {
        "lowerBoundsOnCoefficients": Matrices.dense(1, 3, [0, 0, 0]),
        "upperBoundsOnIntercepts": Vectors.dense(-1),
    }
    ours, peer = (
        m.LogisticRegression(**bounds, tol=1e-10).fit(data)
        for m in (classification, mllib_classification)
    )
    # MLlib's L-BFGS-B stops early, so the two are compared on the objective and the active bounds.
    x, y, *_ = weighted(spark, 2)
    margins = ((2 * y - 1) * (x @ m.coefficients.toArray() + m.intercept) for m in (ours, peer))
    actual, expected = (np.logaddexp(0, -margin).mean() for margin in margins)
    assert expected - 1e-8 < actual <= expected
    assert [(m.coefficients[0], m.intercept) for m in (ours, peer)] == [(0, -1)] * 2
    data.unpersist()


@pytest.mark.parametrize("classes", [2, 3])
def test_contributions_are_shap_values_by_original_column(spark, monkeypatch, classes):
    x, y = problem(90, 3, classes)
    gappy = np.where(np.arange(90) % 9, x[:, 0], np.nan)
    level = np.where(x[:, 1] > np.median(x[:, 1]), "hi", "lo")
    data = frame(spark, x[:, 1:].copy(), y, u=gappy, c=level)
    model = LogisticRegression(
        featureCols=["c", "u", "features"], regParam=0.1, contributionsCol="why"
    ).fit(data)
    assert model.contributionNames == ["c", "u", "features_0", "features_1", "(baseline)"]
    monkeypatch.setattr(scoring, "_VALUES_PER_BATCH", 100)
    scored = model.transform(data)
    why, raw = column_of(scored, "why").reshape(90, -1, 5), column_of(scored, "rawPrediction")
    assert_allclose(why.sum(axis=2), raw[:, -why.shape[1] :], atol=1e-9)
    assert_allclose(why[:, :, :4].mean(axis=0), 0, atol=1e-9)
    assert_allclose(
        why[:, :, 3],
        np.outer(x[:, 2] - x[:, 2].mean(), model.coefficientMatrix.toArray()[:, 4]),
        atol=1e-9,
    )


@pytest.mark.parametrize("stage_type", [LassoRegression, RidgeRegression, LinearRegression])
def test_a_path_is_one_pass_and_its_models_are_those_of_fit(spark, stage_type):
    data = frame(spark, *problem(200, 6, classes=0))
    path = stage_type(execution="jobs").fitPath(data)
    assert (len(path), path.coefficients.shape, path[40].fitReport.passes) == (100, (100, 6), 1)
    alone = stage_type(regParam=path[40].getRegParam()).fit(data)
    assert_allclose(
        [*path.coefficients[40], path.intercepts[40]],
        [*alone.coefficients, alone.intercept],
        atol=1e-7,
    )
    assert np.abs(path.coefficients[0]).max() < 0.01 * np.abs(path.coefficients[-1]).max()


def test_a_path_ignores_the_solver(spark):
    data = frame(spark, *problem(100, 3, classes=0))
    usual, other = (LassoRegression(solver=s).fitPath(data, [0.1]) for s in ("auto", "gd"))
    assert_allclose(other.coefficients, usual.coefficients, rtol=1e-12)


def test_the_group_lasso_keeps_or_drops_a_category_whole(spark):
    rng = np.random.default_rng(0)
    useful, idle = rng.integers(4, size=(2, 400))
    table = {
        "useful": useful.astype(str),
        "idle": idle.astype(str),
        "label": useful + rng.normal(size=400),
    }
    estimator = LinearRegression(featureCols=["useful", "idle"], penalty="groupLasso", regParam=0.1)
    model = estimator.fit(spark.createDataFrame(pa.table(table)))
    assert (model.coefficients.toArray() != 0).tolist() == [True] * 4 + [False] * 4


def test_a_robust_loss_runs_on_the_executors(spark):
    x, y = problem(300, 3, classes=0)
    data = frame(spark, x, y + 1e4 * (np.arange(300) < 15))
    model = RidgeRegression(loss="logCosh", execution="jobs").fit(data)
    assert np.std(column_of(model.transform(data)) - y) < 1.1


def test_quadratic_logistic_regression_learns_a_circle(spark, tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 2))
    data = frame(spark, x, (x**2).sum(axis=1) > 1.4, a=x[:, 0], b=x[:, 1])
    stages = [
        PolynomialFeatures(inputCols=["a", "b"]),
        LogisticRegression(featuresCol="polynomial", regParam=1e-3),
    ]
    Pipeline(stages=stages).fit(data).save(str(tmp_path / "model"))
    model = PipelineModel.load(str(tmp_path / "model"))
    assert model.stages[1].featureNames == ["a", "b", "a^2", "a*b", "b^2"]
    assert (column_of(model.transform(data)) == column_of(data, "label")).mean() > 0.95


def test_polynomial_features_keep_sparse_rows_sparse_and_have_a_limit(spark):
    x, y = sparse_problem(20, 2000, 3)
    first = PolynomialFeatures().transform(frame(spark, x, y)).first().polynomial
    assert isinstance(first, SparseVector)
    assert (first.size, first.numNonzeros()) == (
        2000 + 2001 * 1000,
        x[[0]].nnz * (x[[0]].nnz + 3) / 2,
    )
    with pytest.raises(Exception, match="Lower the degree"):
        PolynomialFeatures(degree=3).transform(frame(spark, x, y)).first()


@pytest.mark.parametrize(
    "name",
    [
        "naive_bayes_example",
        "logistic_regression_with_elastic_net",
        "logistic_regression_summary_example",
        "multiclass_logistic_regression_with_elastic_net",
        "linear_regression_with_elastic_net",
        "linearsvc",
        "one_vs_rest_example",
        "estimator_transformer_param_example",
        "pipeline_example",
        "cross_validator",
        "train_validation_split",
        "decision_tree_classification_example",
        "random_forest_regressor_example",
        "gradient_boosted_tree_classifier_example",
        "multilayer_perceptron_classification",
    ],
)
@pytest.mark.filterwarnings("ignore::sparkml_course.errors.ConvergenceWarning")  # maxIter=10
def test_pysparks_examples_run_with_only_the_import_changed(spark, monkeypatch, capsys, name):
    home = Path(pyspark.__file__).parent
    source = (home / f"examples/src/main/python/ml/{name}.py").read_text()
    source, changed = re.subn(
        r"from pyspark\.ml\.(classification|regression|tuning|evaluation)",
        r"from sparkml_course.\1",
        source,
    )
    monkeypatch.setattr(SparkSession, "stop", lambda _: None)
    exec(source.replace('"data/', f'"{home}/data/'), {"__name__": "__main__"})
    assert changed
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    "params",
    [
        {"solver": "gd", "penalty": "mahalanobis", "penaltyMatrix": np.eye(3) + 1},
        {"solver": "proximal", "penalty": "groupLasso", "groups": [7, 7, 2]},
        {"solver": "cd", "penalty": "scad"},
        {"solver": "sgd", "optimizer": "adam"},
        {"solver": "sgd", "optimizer": "saga"},
        {"loss": "sigmoid"},
        {"loss": "westonWatkins"},
    ],
    ids=lambda params: "-".join(value for value in params.values() if isinstance(value, str)),
)
def test_each_solver_reaches_the_same_optimum_on_the_executors(spark, params):
    data = frame(spark, *problem(600, 3))
    estimator = LinearClassifier(regParam=0.05, execution="jobs", **params)
    ours = estimator.fit(data).fitReport
    local = estimator.setParams(solver="auto", execution="local").fit(data).fitReport
    assert (ours.execution, ours.solver) == ("jobs", params.get("solver", local.solver))
    assert ours.objectiveHistory[-1] == pytest.approx(local.objectiveHistory[-1], rel=1e-3)
