"""Neighbours, kernels and perceptrons on Spark."""

import doctest
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import classification as mllib
from sklearn import neural_network, svm

from benchmarks.public import TABLES
from sparkml_course.classification import (
    KernelSVC,
    KNNClassifier,
    LogisticRegression,
    MultilayerPerceptronClassifier,
)
from sparkml_course.engine.runtime import broadcasts
from sparkml_course.errors import InputError
from sparkml_course.feature import Nystroem, RandomFourierFeatures
from sparkml_course.models.neighbors.core import learners
from sparkml_course.models.neural.core.network import Network
from sparkml_course.regression import KNNRegressor
from tests.models.kernel.test_core import rings
from tests.support import column_of, frame, problem, scores_of


@pytest.mark.usefixtures("shared_data")
def test_one_neighbor_makes_the_published_errors_on_zip_digits(spark):
    table = TABLES["zip"]()
    model = KNNClassifier(k=1, execution="jobs").fit(table.frame(spark, False))
    assert model.transform(table.frame(spark, True)).where("prediction != label").count() == 113


@pytest.mark.slow
@pytest.mark.usefixtures("shared_data")
@pytest.mark.parametrize(
    ("name", "stage_type"),
    [(n, k) for n in ("zip", "ijcnn1") for k in (KernelSVC, MultilayerPerceptronClassifier)],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_defaults_are_within_a_point_of_scikit_learns(spark, name, stage_type):
    table = TABLES[name]()
    (x, y), (test, truth) = table.part(False), table.part(True)
    peer = svm.SVC() if stage_type is KernelSVC else neural_network.MLPClassifier(random_state=0)
    expected = peer.fit(x, y).score(test[:20_000], truth[:20_000])
    model = stage_type(execution="jobs" if stage_type is KernelSVC else "barrier").fit(
        table.frame(spark, False)
    )
    assert model.fitReport.execution != "local"
    actual = column_of(model.transform(frame(spark, test[:20_000], truth[:20_000])))
    assert (actual == truth[:20_000]).mean() > expected - 0.01


@pytest.mark.parametrize("name", ["row", "text", None])
def test_neighbors_come_with_their_ids_and_survive_saving(spark, tmp_path, monkeypatch, name):
    monkeypatch.setattr(learners, "_PASS_BYTES", 20_000)
    x = np.zeros((1000, 1))
    x[:500] = 2
    ids = 2**60 - np.arange(1000)
    data = frame(spark, x, x[:, 0], partitions=3, row=ids, text=[f"é{i}" for i in ids])
    estimator = KNNRegressor(k=2, idCol=name, neighborsCol="near", execution="jobs")
    estimator.fit(data).save(str(tmp_path / "model"))
    model = estimator._model_type.load(str(tmp_path / "model"))
    near = model.transform(frame(spark, x[:1] + 1, x[0])).first().near
    expected = {"row": [ids[499], ids[498]], "text": [f"é{ids[499]}", f"é{ids[498]}"], None: [0, 1]}
    assert [tuple(pair) for pair in near] == [(each, 1.0) for each in expected[name]]
    assert model.setK(1000).predict([0.0]) == 1.0
    with pytest.raises(InputError, match="fitted with metric='euclidean'"):
        model.setMetric("cosine").predict([0.0])


def test_the_rows_are_broadcast_once_and_indexed_once_in_each_worker(spark, monkeypatch):
    monkeypatch.setattr(broadcasts, "_PIECE_BYTES", 300_000)
    x, y = problem(20_000, 10)
    model = KNNClassifier(k=1).fit(frame(spark, x, y))
    queries = frame(spark, x[:400], y[:400], partitions=8)
    assert_array_equal(column_of(model.transform(queries)), y[:400])
    fitted = model._session.broadcast[1]
    model.transform(queries)
    assert model._session.broadcast[1] is fitted

    def look(_):
        state = fitted().state
        return [(os.getpid(), vars(state._index).setdefault("born", os.urandom(8)))]

    seen = set(spark.sparkContext.parallelize(range(12), 12).mapPartitions(look).collect())
    assert len(seen) == len(dict(seen)) < 12


def test_numbers_are_scaled_only_beside_categories_by_default(spark):
    rows = [(0.0, 0.0, "a", 0.0), (1000.0, 1.0, "a", 1.0)]
    data = spark.createDataFrame(rows, ["big", "small", "kind", "label"])
    query = {"big": 400.0, "small": 1.0, "kind": "new"}
    for names, standardization, nearest in [
        (2, None, 0),
        (3, None, 1),
        (2, True, 1),
        (3, False, 0),
    ]:
        estimator = KNNRegressor(
            k=1, featureCols=data.columns[:names], standardization=standardization
        )
        assert estimator.fit(data).predict(query) == nearest


@pytest.mark.parametrize("stage_type", [Nystroem, RandomFourierFeatures])
def test_a_kernel_map_makes_a_linear_model_nonlinear_and_saves(spark, tmp_path, stage_type):
    example = doctest.DocTestParser().get_doctest(
        stage_type.__doc__, {"spark": spark, stage_type.__name__: stage_type}, "", None, None
    )
    assert doctest.DocTestRunner().run(example)[0] == 0 < len(example.examples)
    x, y = rings(1000)
    data = frame(spark, x, y, u=x[:, 0], v=x[:, 1])
    stages = [
        stage_type(inputCols=["u", "v"], numComponents=40),
        LogisticRegression(featuresCol="mapped", regParam=1e-3),
    ]
    Pipeline(stages=stages).fit(data).save(str(tmp_path / "model"))
    assert (
        column_of(PipelineModel.load(str(tmp_path / "model")).transform(data)) == y
    ).mean() > 0.9


@pytest.mark.usefixtures("leaves_nothing_behind")
@pytest.mark.parametrize("execution", ["barrier", "jobs"])
def test_replicas_learn_from_partitions_sorted_by_label(spark, monkeypatch, execution):
    monkeypatch.setattr(Network, "min_replica_rows", 1000)
    x, y = rings(30_000, 3)
    order = np.argsort(y)
    estimator = MultilayerPerceptronClassifier(
        maxIter=6, idCol="row", validationFraction=0.1, execution=execution
    )
    model = estimator.fit(frame(spark, x[order], y[order], partitions=3, row=order))
    assert model.fitReport.execution == execution
    test = frame(spark, *rings(2000, 3, seed=1))
    alone = estimator.copy().setExecution("local").fit(frame(spark, x, y))
    assert model.evaluate(test).accuracy > alone.evaluate(test).accuracy - 0.01 > 0.87
    assert np.abs(scores_of(model, test) - scores_of(alone, test)).max() > 0.01  # there were two
    assert_allclose(
        scores_of(estimator.fit(frame(spark, x, y)), test), scores_of(model, test), atol=1e-3
    )


def test_mllibs_perceptron_program_runs_and_reads_our_weights(spark):
    x, y = problem(300, 4, 3)
    data, params = frame(spark, x, y), {"layers": [4, 5, 4, 3], "blockSize": 128, "seed": 1234}
    model = MultilayerPerceptronClassifier(activation="sigmoid", **params).fit(data)
    peer = mllib.MultilayerPerceptronClassifier(initialWeights=model.weights, maxIter=0, **params)
    fitted = peer.fit(data)
    for ours, theirs in ((MultilayerPerceptronClassifier(), peer), (model, fitted)):
        assert not {name for name in dir(theirs) if not name.startswith("_")} - set(dir(ours))
    assert_allclose(
        scores_of(model, data), column_of(fitted.transform(data), "rawPrediction"), atol=1e-9
    )
    assert model.summary().accuracy == model.summary.accuracy > 0.5
