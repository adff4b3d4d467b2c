import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import classification as mllib
from pyspark.sql import functions as F

from sparkml_course.classification import LinearDiscriminantAnalysis as LDA
from sparkml_course.classification import NaiveBayes
from sparkml_course.classification import QuadraticDiscriminantAnalysis as QDA
from sparkml_course.errors import InputError
from tests.support import column_of, frame, problem, sparse_problem


@pytest.fixture(scope="module")
def table(spark):
    """The later rows bring a new class, a new level and a column's first missing values."""
    rng, later = np.random.default_rng(0), np.arange(400) >= 250
    label = rng.integers(np.where(later, 3, 2))
    x = rng.normal(size=(400, 3)) + label[:, None] + later[:, None]
    x[rng.random(400) < 0.2, 0] = x[later & (rng.random(400) < 0.2), 1] = np.nan
    levels = np.array(["m", None, "z", "a"])[rng.integers(np.where(later, 4, 3))]
    columns = {"row": np.arange(400), "u": x[:, 0], "v": x[:, 1], "w": x[:, 2], "kind": levels}
    others = {
        "flag": rng.random(400) < 0.3 + 0.2 * label,
        "label": np.array(["b", "c", "a"])[label],
    }
    return spark.createDataFrame(pa.table(columns | others | {"weight": rng.random(400)})).coalesce(
        2
    )


@pytest.mark.parametrize(
    ("stage_type", "params"),
    [
        (NaiveBayes, {}),
        (NaiveBayes, {"modelType": "kde"}),
        (LDA, {"shrinkage": 0.3}),
        (LDA, {"featureCols": ["v", "w"]}),
        (QDA, {}),
        (QDA, {"shrinkage": -1}),
    ],
)
def test_update_gives_the_model_of_all_the_rows(table, tmp_path, stage_type, params):
    params = {"featureCols": ["u", "kind", "v", "flag", "w"], **params}
    estimator = stage_type(weightCol="weight", execution="jobs", **params)
    estimator.fit(table.where("row < 200")).save(str(tmp_path))
    first = stage_type._model_type.load(str(tmp_path))
    updated = first.update(table.where("row >= 250")).update(table.where("row between 200 and 249"))
    assert (first.classes, updated.classes, updated.fitReport.rows) == (
        ["b", "c"],
        ["a", "b", "c"],
        400,
    )
    actual, expected = (
        column_of(m.transform(table), "probability") for m in (updated, estimator.fit(table))
    )
    assert_allclose(actual, expected, atol=1e-7)


def test_update_refuses_rows_of_another_shape(spark):
    model = LDA().fit(frame(spark, *problem(50, 3)))
    with pytest.raises(InputError, match="size 4 where size 3"):
        model.update(frame(spark, *problem(50, 4)))
    with pytest.raises(InputError, match="must be a number"):
        model.update(frame(spark, *problem(50, 3)).withColumn("label", F.lit("a")))


def test_auto_gives_each_column_its_model_in_one_pass(table):
    rows = table.withColumn("counts", F.array(F.abs("w"), "weight"))
    model = NaiveBayes(featureCols=["u", "kind", "flag", "counts"], execution="jobs").fit(rows)
    assert list(model.modelTypes.values()) == [
        "gaussian",
        "categorical",
        "bernoulli",
        "multinomial",
    ]
    assert model.fitReport.passes == 1


def test_a_missing_value_adds_only_the_fact_that_it_is_missing(spark):
    rows = [(0.0, 0), (1.0, 0), (None, 0), (None, 0), (5.0, 1), (6.0, 1), (7.0, 1), (None, 1)]
    model = NaiveBayes(featureCols=["x"], smoothing=0).fit(
        spark.createDataFrame(rows, ["x", "label"])
    )
    assert_allclose(model.predictProbability([None]), [2 / 3, 1 / 3])


@pytest.mark.parametrize("model_type", ["multinomial", "bernoulli", "complement"])
def test_naive_bayes_matches_mllib(spark, model_type):
    x, y = sparse_problem(200, 30, 5, classes=3)
    data = frame(spark, x.sign() if model_type == "bernoulli" else x, y, w=np.arange(200) % 3 + 0.5)
    params = {"modelType": model_type, "smoothing": 0.5, "weightCol": "w"}
    ours = NaiveBayes(**params, execution="jobs").fit(data)
    peer = mllib.NaiveBayes(**params).fit(data)
    assert_allclose(ours.pi, peer.pi)
    assert_allclose(ours.theta.toArray(), peer.theta.toArray())
    assert_allclose(*(column_of(model.transform(data), "rawPrediction") for model in (ours, peer)))
    assert all(ours.hasParam(param.name) for param in peer.params)


def test_lda_in_one_pass_with_its_projection_coefficients_and_priors(spark):
    x, y = problem(300, 5, classes=3)
    data = frame(spark, x, y)
    model = LDA(projectionCol="z", priors=[1, 1, 8], execution="jobs").fit(data)
    scored = model.transform(data)
    assert (model.fitReport.passes, column_of(scored, "z").shape) == (1, (300, 2))
    assert_allclose(np.exp(model.pi), [0.1, 0.1, 0.8])
    assert_allclose(model.means.toArray()[1], x[y == 1].mean(axis=0))
    margins = x @ model.coefficientMatrix.toArray().T + model.interceptVector.toArray()
    assert_allclose(column_of(scored, "rawPrediction"), margins, atol=1e-9)


@pytest.mark.parametrize("stage_type", [LDA, QDA])
def test_too_many_features_for_a_covariance_are_refused(spark, stage_type):
    with pytest.raises(InputError, match=r"up to 4,096 features.*262,144.*LogisticRegression"):
        stage_type().fit(frame(spark, *sparse_problem(50, 262_144, 5)))
