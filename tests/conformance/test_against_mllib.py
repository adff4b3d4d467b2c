"""Switching is a change of import: the same Params give the same coefficients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import classification as mllib_classification
from pyspark.ml import regression as mllib_regression
from sklearn import linear_model, svm

from sparkml_course.classification import LinearSVC, LogisticRegression, OneVsRest
from sparkml_course.regression import LinearRegression, RidgeRegression
from tests.support import column_of, frame, problem, scores_of, sparse_problem

PEERS = {
    LogisticRegression: mllib_classification.LogisticRegression,
    LinearSVC: mllib_classification.LinearSVC,
    LinearRegression: mllib_regression.LinearRegression,
}


@pytest.mark.parametrize(
    ("stage_type", "classes", "params"),
    [
        (LogisticRegression, 2, {"regParam": 0.1}),
        (LogisticRegression, 2, {"regParam": 0.05, "elasticNetParam": 0.7, "fitIntercept": False}),
        (LogisticRegression, 2, {"regParam": 0.1, "family": "multinomial"}),
        (LogisticRegression, 3, {}),
        (LogisticRegression, 3, {"regParam": 0.05, "standardization": False}),
        (LinearRegression, 0, {"regParam": 0.3}),
        (LinearRegression, 0, {"regParam": 0.3, "elasticNetParam": 0.5}),
        (LinearRegression, 0, {"regParam": 0.3, "standardization": False}),
        (LinearRegression, 0, {"regParam": 0.3, "fitIntercept": False}),
    ],
)
def test_coefficients_agree(spark, stage_type, classes, params):
    data = frame(spark, *problem(200, 4, classes), w=np.random.default_rng(0).random(200)).cache()
    ours = stage_type(**params, weightCol="w", tol=1e-9, execution="jobs").fit(data)
    peer = PEERS[stage_type](**params, weightCol="w", tol=1e-9).fit(data)
    data.unpersist()
    atol = 1e-4
    if stage_type is LogisticRegression:
        assert_allclose(
            ours.coefficientMatrix.toArray(), peer.coefficientMatrix.toArray(), atol=atol
        )
        assert_allclose(ours.interceptVector, peer.interceptVector, atol=atol)
        assert_allclose(
            ours.predictProbability([1, 2, 3, 4]),
            peer.predictProbability(type(ours.interceptVector)([1, 2, 3, 4])),
            atol=atol,
        )
    else:
        assert_allclose(
            [*ours.coefficients, ours.intercept], [*peer.coefficients, peer.intercept], atol=atol
        )


def test_the_svm_is_at_least_as_near_mllibs_optimum_as_mllib(spark):
    """Its OWL-QN stalls near a hinge's optimum, so the two are compared on the objective."""
    x, y = problem(200, 4)
    data = frame(spark, x, y).cache()
    models = [LinearSVC(regParam=0.1, tol=1e-9).fit(data), PEERS[LinearSVC](regParam=0.1).fit(data)]
    data.unpersist()

    def objective(model):
        slopes = model.coefficients.toArray()
        hinge = np.maximum(1 - (2 * y - 1) * (x @ slopes + model.intercept), 0).mean()
        return hinge + 0.1 * ((slopes * x.std(axis=0, ddof=1)) ** 2).sum() / 2

    ours, peer = map(objective, models)
    assert models[0].fitReport.objectiveHistory[-1] == pytest.approx(ours, rel=1e-3)
    assert ours <= peer
    assert peer <= ours * (1 + 1e-3)


@pytest.mark.parametrize("stage_type", list(PEERS))
def test_every_mllib_param_is_there_with_its_default(spark, stage_type):
    ours, peer = stage_type(), PEERS[stage_type]()
    for param in peer.params:
        expected = peer.getOrDefault(param) if peer.isDefined(param) else None
        assert ours._value(ours.getParam(param.name)) == expected


@pytest.mark.parametrize(
    ("stage_type", "classes", "peer"),
    [
        (LogisticRegression, 2, linear_model.LogisticRegression(alpha=10)),
        (LinearSVC, 2, svm.LinearSVC(C=0.1, loss="hinge", max_iter=100_000)),
        (RidgeRegression, 0, linear_model.Ridge(alpha=10)),
    ],
)
def test_262144_sparse_features_on_the_executors(spark, stage_type, classes, peer):
    x, y = sparse_problem(12_000, 262_144, 6, classes)
    estimator = stage_type(regParam=1e-3, standardization=False, tol=1e-4, execution="jobs")
    model = estimator.fit(frame(spark, x[:10_000], y[:10_000]))
    assert (model.numFeatures, model.fitReport.solver) == (262_144, "l-bfgs")
    scores = scores_of(model, frame(spark, x[10_000:], y[10_000:]))
    peer.fit(x[:10_000], y[:10_000])
    expected = (peer.decision_function if classes else peer.predict)(x[10_000:])
    assert np.corrcoef(scores[:, 1] if classes else scores, expected)[0, 1] > 0.999


@pytest.mark.parametrize(
    ("stage_type", "classes"), [(LogisticRegression, 3), (LinearSVC, 2), (LinearRegression, 0)]
)
def test_sgd_on_partitions_sorted_by_label(spark, stage_type, classes):
    x, y = problem(4000, 5, classes)
    data = frame(spark, x[np.argsort(y)], np.sort(y), partitions=4)
    sgd = stage_type(regParam=1e-3, solver="sgd", execution="jobs").fit(data)
    best = stage_type(regParam=1e-3).fit(data)
    assert (sgd.fitReport.execution, sgd.fitReport.solver) == ("jobs", "sgd")
    assert sgd.fitReport.objectiveHistory[-1] < 1.001 * best.fitReport.objectiveHistory[-1]


def test_one_vs_rest_takes_our_classifier_and_passes_weights(spark):
    x, y = problem(200, 3, classes=3)
    data = frame(spark, x, y, w=np.where(y == 2, 30.0, 1.0))
    model = OneVsRest(classifier=LogisticRegression(), weightCol="w").fit(data)
    assert [member.getWeightCol() for member in model.models] == ["w"] * 3
    assert (column_of(model.transform(data))[y == 2] == 2).mean() > 0.95
