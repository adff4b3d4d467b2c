"""These tests say what every public estimator must do. They discover the estimators themselves."""

import datetime
import pickle

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from sparkml_course import classification, regression, serving
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.data.rows import shards
from sparkml_course.engine.execution import loops
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble.params import AdaBoostParams
from sparkml_course.models.trees.params import BoostingParams
from sparkml_course.numerics.hashing import uniform
from sparkml_course.regression import KernelSVR
from sparkml_course.workflow.catalog import public_stages
from tests.counterparts import counterparts_predictions
from tests.support import (
    assert_example_runs,
    cached_ids,
    column_of,
    frame,
    problem,
    scores_of,
    staged_files,
)

# Deep networks take signals and score in single precision; test_deep.py holds them to their terms.
ESTIMATORS = list(public_stages(SupervisedEstimator, (classification, regression)).values())
CLASSIFIERS = [stage_type for stage_type in ESTIMATORS if issubclass(stage_type, ClassifierParams)]
every_estimator = pytest.mark.parametrize("stage_type", ESTIMATORS)
every_classifier = pytest.mark.parametrize("stage_type", CLASSIFIERS)
# For data so small or clean that a fit may rightly warn.
may_warn = pytest.mark.filterwarnings("ignore::sparkml_course.errors.ConvergenceWarning")


def data_for(stage_type, rows=300, width=3):
    return problem(rows, width, classes=2 if stage_type in CLASSIFIERS else 0)


def distributed(stage_type):
    """Return the execution to test. Boosting under `jobs` takes hundreds, and has its own tests."""
    return "barrier" if issubclass(stage_type, BoostingParams | AdaBoostParams) else "jobs"


def make(stage_type, **params):
    return (
        stage_type(**{"regParam": 0.01, **params})
        if hasattr(stage_type, "regParam")
        else stage_type(**params)
    )


def assert_same_scores(spark, one, other, x):
    rows = frame(spark, x, np.zeros(len(x)), partitions=1)
    assert_allclose(scores_of(one, rows), scores_of(other, rows), atol=1e-3)


def test_the_estimators_are_found():
    assert {"LogisticRegression", "RidgeRegression"} < {
        stage_type.__name__ for stage_type in ESTIMATORS
    }


@every_estimator
def test_params_are_declared_once(stage_type):
    estimator = stage_type(labelCol="y", seed=3)
    for param in estimator.params:
        suffix = param.name[0].upper() + param.name[1:]
        default = getattr(estimator, f"get{suffix}")()
        assert getattr(estimator.copy(), f"set{suffix}")(default).uid == estimator.uid
        assert f"{param.name}: {param.doc}" in estimator.explainParams()
    assert estimator.copy({estimator.seed: 4}).getSeed() == 4
    assert pickle.loads(pickle.dumps(estimator)).getSeed() == estimator.getSeed() == 3
    assert estimator.setLabelCol(None).getLabelCol() == "label"
    with pytest.raises(TypeError, match="Did you mean 'labelCol'"):
        stage_type(labelcol="y")
    with pytest.raises(InputError, match="execution='fast': must be one of"):
        stage_type(execution="fast")


@every_estimator
def test_the_docstring_example_runs(spark, stage_type):
    assert_example_runs(spark, stage_type)


@every_estimator
def test_a_distributed_fit_learns_scores_saves_and_tidies_up(spark, scratch, tmp_path, stage_type):
    all_x, all_y = data_for(stage_type, rows=2300)
    (x, new_x), (y, new_y) = np.split(all_x, [300]), np.split(all_y, [300])
    data, cached = frame(spark, x, y, partitions=3), cached_ids(spark)
    estimator = stage_type(execution=distributed(stage_type))
    model = estimator.fit(data)
    assert (model.fitReport.execution, model.fitReport.rows) == (distributed(stage_type), 300)
    assert model.fitReport.converged
    assert (model.uid, model.numFeatures) == (estimator.uid, 3)
    assert model.featureNames == ["features_0", "features_1", "features_2"]
    assert (staged_files(scratch), cached_ids(spark) - cached) == ([], set())

    scored = model.transform(data)
    predicted = column_of(scored)
    assert scored.columns[: len(data.columns)] == data.columns
    assert pickle.loads(pickle.dumps(model)).predict(x[0]) == model.predict(x[0])
    assert_allclose([model.predict(Vectors.dense(row)) for row in x[:20]], predicted[:20])

    model.save(str(tmp_path / "model"))
    loaded = type(model).load(str(tmp_path / "model"))
    assert_array_equal(scores_of(loaded, data), scores_of(model, data))
    served = serving.load(tmp_path / "model")
    assert_allclose(served.predict(x), predicted, rtol=1e-12)
    ours, peer = (
        np.corrcoef(actual, new_y)[0, 1]
        for actual in (served.predict(new_x), counterparts_predictions(stage_type, x, y, new_x))
    )
    assert ours > peer - 0.05  # by which two implementations differ on 300 rows
    assert repr(loaded).startswith(f"{type(model).__name__}: uid={model.uid}, numFeatures=3")
    assert (loaded.extractParamMap(), loaded.fitReport) == (
        model.extractParamMap(),
        model.fitReport,
    )
    estimator.save(str(tmp_path / "estimator"))
    assert (
        stage_type.load(str(tmp_path / "estimator")).extractParamMap()
        == estimator.extractParamMap()
    )


@every_estimator
def test_the_model_does_not_depend_on_layout_or_execution(spark, stage_type):
    x, y = data_for(stage_type)
    data = frame(spark, x, y, partitions=1)
    local = make(stage_type, idCol="row", execution="local").fit(data)
    assert local.fitReport.execution == "local"
    by_label = np.argsort(y)[::-1]
    scattered = frame(spark, x[by_label], y[by_label], partitions=17, row=by_label)
    assert_same_scores(
        spark,
        make(stage_type, idCol="row", execution=distributed(stage_type)).fit(scattered),
        local,
        x,
    )


@every_estimator
def test_empty_partitions_change_nothing(spark, stage_type):
    x, _ = data_for(stage_type, rows=6, width=1)
    y = np.arange(6.0) % 2
    local = make(stage_type, idCol="row", execution="local").fit(frame(spark, x, y, partitions=1))
    # The last eight partitions are empty, and so is the shard that they make up.
    spread = frame(spark, np.vstack([x, x]), np.tile(y, 2), partitions=16).where("row < 6")
    model = make(stage_type, idCol="row", execution=distributed(stage_type)).fit(spread)
    assert model.fitReport.execution == distributed(stage_type)
    assert_same_scores(spark, model, local, x)


@pytest.mark.parametrize(
    "stage_type", [stage_type for stage_type in ESTIMATORS if distributed(stage_type) == "barrier"]
)
def test_a_barrier_task_without_rows_changes_nothing(spark, monkeypatch, tmp_path, stage_type):
    run_segment = loops.run_segment

    def counting(loop, state, seconds, communicator, blocks, driver):
        (tmp_path / str(communicator.rank)).write_text(str(sum(len(block.key) for block in blocks)))
        return run_segment(loop, state, seconds, communicator, blocks, driver)

    monkeypatch.setattr(loops, "run_segment", counting)
    # Rows go to tasks by a hash of their ids, and these ids all go to the first of two.
    keys = np.array(spark.range(200).select(F.xxhash64("id")).collect()).ravel().view(np.uint64)
    ids = np.flatnonzero(uniform(keys, shards._PARTITION_SEED) < 0.5)
    x, y = data_for(stage_type, rows=len(ids))
    data = frame(spark, x, y, row=ids)
    model = stage_type(idCol="row", maxIter=5, execution="barrier").fit(data)
    assert [(tmp_path / rank).read_text() for rank in "01"] == [str(len(ids)), "0"]
    assert_same_scores(
        spark, model, stage_type(idCol="row", maxIter=5, execution="local").fit(data), x
    )


@every_estimator
def test_vectors_arrays_and_raw_columns_give_one_model(spark, stage_type):
    x, y = data_for(stage_type, width=4)
    x *= np.random.default_rng(0).random(x.shape) < 0.3
    assert not x.any(axis=1).all()
    rows = []
    for number, (values, label) in enumerate(zip(x.tolist(), y.tolist(), strict=True)):
        mixed = Vectors.sparse(4, {j: v for j, v in enumerate(values) if v})
        mixed = mixed if number % 9 else Vectors.dense(values)
        rows.append((number, label, Vectors.dense(values), mixed, values, values[:3], values[3]))
    data = spark.createDataFrame(
        rows, ["row", "label", "features", "mixed", "all", "head", "a.b`c"]
    )
    expected = scores_of(make(stage_type).fit(data), data)
    for form in (
        {"featuresCol": "mixed"},
        {"featuresCol": "all"},
        {"featureCols": ["head", "a.b`c"]},
    ):
        assert_allclose(scores_of(make(stage_type, **form).fit(data), data), expected, atol=1e-3)


@every_estimator
def test_raw_columns_of_every_type_with_nulls_and_new_levels(spark, tmp_path, stage_type):
    rng = np.random.default_rng(0)
    size, level, hour = rng.normal(size=900), rng.integers(3, size=900), rng.integers(2, size=900)
    size[rng.random(900) < 0.2] = np.nan
    signal = np.nan_to_num(size, nan=1.5) + 2 * (level == 1) - 2 * hour + 0.3 * rng.normal(size=900)
    noon = datetime.datetime(2024, 3, 1, 17, tzinfo=datetime.UTC)
    table = {
        "row": np.arange(900),
        "size": pa.array(size, from_pandas=True),
        "kind é": np.array(["a", "b", None])[level],
        "at": [noon + datetime.timedelta(hours=int(h)) for h in hour],
        "flag": rng.random(900) < 0.5,
        "empty": pa.nulls(900, pa.float64()),
        "label": (signal > 0) * 1.0 if stage_type in CLASSIFIERS else signal,
    }
    data = spark.createDataFrame(pa.table(table)).coalesce(2)
    data = data.withColumns(
        {"day": F.to_date("at"), "money": (F.col("row") / 7).cast("decimal(9,2)")}
    )
    names = ["size", "kind é", "at", "flag", "empty", "day", "money"]
    make(stage_type, featureCols=names, execution=distributed(stage_type)).fit(data).save(
        str(tmp_path / "model")
    )
    model = stage_type._model_type.load(str(tmp_path / "model"))
    predicted = column_of(model.transform(data))
    assert np.corrcoef(predicted, table["label"])[0, 1] > 0.8
    first = data.orderBy("row").withColumn("at", F.col("at").cast("timestamp_ntz")).first()
    assert model.predict(first) == pytest.approx(predicted[0])
    unseen, null = (data.withColumn("kind é", F.lit(value)) for value in ("new", None))
    assert_array_equal(*scores_of(model, unseen.union(null)).reshape(900, 2, -1).swapaxes(0, 1))


@every_estimator
def test_thousands_of_levels(spark, stage_type):
    level = F.col("id") % 5000
    label = (level % 2).alias("label")
    data = spark.range(0, 60_000, 1, 2).select(
        F.col("id").alias("row"), level.cast("string").alias("c"), label
    )
    if hasattr(stage_type, "shrinkage"):
        with pytest.raises(InputError, match=r"up to 4,096 features.*LogisticRegression"):
            stage_type(featureCols=["c"]).fit(data)
        return
    if hasattr(stage_type, "numComponents"):  # landmarks tell apart only their own levels
        model = stage_type(featureCols=["c"], numComponents=20).fit(data)
        assert model.predict({"c": "unseen"}) == pytest.approx(model.predict({"c": "10"}))
        assert model.landmarks.nnz == 20
        return
    model = make(
        stage_type,
        featureCols=["c"],
        **{"regParam": 1e-4} if hasattr(stage_type, "regParam") else {},
    ).fit(data)
    assert [round(model.predict({"c": name})) for name in ("10", "11", "4999")] == [0, 1, 1]
    assert 0 <= model.predict({"c": "unseen"}) <= 1


@every_estimator
def test_rows_of_no_weight_do_not_count_and_weights_do(spark, stage_type):
    x, y = data_for(stage_type)
    data = frame(spark, x, y, weight=(np.arange(300) < 200) * 1.0)
    weighted = make(stage_type, weightCol="weight", execution=distributed(stage_type)).fit(data)
    assert_same_scores(spark, weighted, make(stage_type).fit(data.where("weight > 0")), x[:200])
    # Rows must share their features, or a deep tree would fit each whatever its weight.
    x = np.sign(x[:, :1] - x[:, 0].mean()) * (1 + np.arange(300)[:, None] % 3)
    shifted = (frame(spark, x, y, w=np.where(y > y.mean(), w, 1 / w)) for w in (9.0, 1 / 9))
    heavy, light = (make(stage_type, weightCol="w").fit(rows) for rows in shifted)
    assert np.mean([heavy.predict(row) - light.predict(row) for row in x]) > 0.1


@every_estimator
def test_uncentered_features(spark, stage_type):
    x, y = data_for(stage_type)
    x = (x + 1e9) - 1e9
    near, far = frame(spark, x, y), frame(spark, x + 1e9, y)
    # Naive Bayes takes a vector without negative values for counts, unless told otherwise.
    params = {"modelType": "gaussian"} if hasattr(stage_type, "modelType") else {}
    model = make(stage_type, execution=distributed(stage_type), **params).fit(far)
    assert_allclose(scores_of(model, far), scores_of(make(stage_type).fit(near), near), atol=1e-3)


@every_estimator
def test_constant_features_or_label_give_the_prior(spark, stage_type):
    y = np.repeat([0.0, 1.0], [10, 30])
    # Equally near rows tie, so all must vote; and the best constant for an SVR is the median.
    params = (
        {"k": 40}
        if hasattr(stage_type, "k")
        else {"epsilon": 0.0}
        if stage_type is KernelSVR
        else {}
    )
    params |= {"bootstrap": False} if hasattr(stage_type, "numEstimators") else {}
    model = stage_type(**params).fit(frame(spark, np.full((40, 2), 7.0), y))
    if stage_type is KernelSVR:
        assert model.predict([7, 7]) == pytest.approx(1.0, abs=1e-3)
    else:
        assert model.predict([7, 7]) == pytest.approx(1.0 if stage_type in CLASSIFIERS else 0.75)
    x, _ = data_for(stage_type, rows=40)
    assert stage_type().fit(frame(spark, x, np.full(40, 5.0))).predict(x[0]) == pytest.approx(5.0)


@every_estimator
def test_bad_rows_are_counted_and_named(spark, scratch, stage_type):
    rows = [([float(i), 1.0], float(i % 2), 1.0) for i in range(20)]
    rows += [([np.inf, 1.0], 0.0, 1.0)] * 2 + [([1.0, 1.0], None, 1.0), ([1.0, 1.0], 0.0, -1.0)]
    data = spark.createDataFrame(rows, "features array<double>, label double, w double")
    with pytest.raises(InputError) as error:
        stage_type(weightCol="w", execution=distributed(stage_type)).fit(data)
    for part in ("'features' is infinite in 2 rows", "'label' is null", "'w' is negative"):
        assert part in str(error.value)
    assert not staged_files(scratch)


@may_warn
@every_classifier
@pytest.mark.parametrize("labels", [(-1, 1), (False, True), ("no", "yes"), (2, 5, 1_000_000)])
def test_labels_keep_their_values_and_every_class_is_predicted(spark, stage_type, labels):
    index = np.repeat(np.arange(len(labels))[::-1], [70, 30, 40][: len(labels)])
    x = 8 * np.eye(3)[index] + np.random.default_rng(0).normal(size=(len(index), 3))
    data = frame(spark, x, np.array(labels)[index])
    model = stage_type().fit(data)
    scored = model.transform(data).collect()
    assert model.classes == list(labels)
    assert [row.prediction for row in scored] == [row.label for row in scored]
    assert type(scored[0].prediction) is (float if type(labels[0]) is int else type(labels[0]))
    assert len(scored[0].rawPrediction) == len(labels)


@may_warn
@every_classifier
def test_partitions_that_lack_a_class(spark, stage_type):
    x, y = problem(300, 3, classes=3)
    x[0], y[0] = 20, 3  # a class of one row
    order, data = np.argsort(y), frame(spark, x, y)
    model = make(stage_type, idCol="row", execution=distributed(stage_type))
    model = model.fit(frame(spark, x[order], y[order], partitions=4, row=order))
    assert model.numClasses == 4
    assert_same_scores(spark, model, make(stage_type, idCol="row").fit(data), x)


@pytest.mark.parametrize(
    "estimator",
    [
        *(stage_type() for stage_type in CLASSIFIERS),
        classification.NaiveBayes(modelType="gaussian"),
        classification.NaiveBayes(modelType="complement"),
        classification.LogisticRegression(family="multinomial", regParam=0.01, elasticNetParam=1),
        classification.LinearClassifier(loss="westonWatkins"),
        classification.KernelSVC(loss="logistic"),
        classification.VotingClassifier(voting="hard"),
        classification.AdaBoostClassifier(estimator=classification.NaiveBayes(), maxIter=5),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_the_second_raw_score_ranks_rows_as_the_model_does(spark, estimator):
    """MLlib's evaluator and OneVsRest read nothing else."""
    x, y = problem(300, 3)
    data = frame(spark, x - x.min(axis=0), y)
    model = estimator.fit(data)
    scored = model.transform(data).toPandas()
    raw = np.stack(scored.rawPrediction)
    belief = np.stack(scored.probability)[:, 1] if "probability" in scored else np.diff(raw)[:, 0]
    assert np.diff(belief[np.argsort(raw[:, 1])]).min() > -1e-12
    assert np.diff(raw[np.lexsort([raw[:, 1], belief]), 1]).min() > -1e-9
    assert_allclose(model.predictRaw(scored.features[0]), raw[0], atol=1e-9)


@every_classifier
def test_a_continuous_label_points_to_the_regressors(spark, stage_type):
    data = spark.range(50_000).select(F.array("id").alias("features"), F.rand(1).alias("label"))
    with pytest.raises(InputError, match="use a regressor"):
        stage_type().fit(data)


@every_classifier
def test_class_weights_equal_row_weights(spark, stage_type):
    x, y = data_for(stage_type)
    data = frame(spark, x, y, w=len(y) / 2 / np.bincount(y.astype(int))[y.astype(int)])
    balanced = make(stage_type, classWeight="balanced", execution=distributed(stage_type)).fit(data)
    weighted = make(stage_type, weightCol="w").fit(data)
    if stage_type.__name__ == "CalibratedClassifier":  # whose curve must see the real rates
        balanced, weighted = balanced.models[0], weighted.models[0]
    assert_same_scores(spark, balanced, weighted, x)
