from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import classification as mllib
from pyspark.ml import evaluation as mllib_evaluation
from pyspark.ml import tuning as mllib_tuning
from pyspark.ml.clustering import KMeans
from pyspark.ml.feature import (
    StandardScaler,
    StringIndexer,
    UnivariateFeatureSelector,
    VectorAssembler,
)
from pyspark.sql import functions as F
from sklearn import linear_model, model_selection, neighbors

from sparkml_course import classification as C
from sparkml_course import regression as R
from sparkml_course.errors import InputError
from sparkml_course.evaluation import ClassificationEvaluator, RegressionEvaluator
from sparkml_course.tuning import (
    CrossValidator,
    CrossValidatorModel,
    ParamGridBuilder,
    TrainValidationSplit,
    TrainValidationSplitModel,
)
from tests.support import assert_example_runs, column_of, counting_jobs, frame, problem

pytestmark = pytest.mark.usefixtures("leaves_nothing_behind")
RAW = {"featureCols": ["u", "v", "kind"], "idCol": "row"}


@pytest.fixture(scope="module")
def data(spark):
    rng = np.random.default_rng(0)
    u, v, noise = rng.normal(size=(3, 600))
    kind, amount = rng.zipf(1.7, 600).clip(0, 40), u + u * v + noise
    table = {"row": np.arange(600), "u": u, "v": np.where(rng.random(600) < 0.1, np.nan, v)}
    table |= {"kind": kind.astype(str), "amount": amount, "label": 1.0 * (amount + kind % 2 > 1)}
    table |= {"w": rng.random(600) + 0.5, "team": np.arange(600) % 13, "noise": noise}
    return spark.createDataFrame(pa.table(table)).repartition(2).localCheckpoint()


def grid_of(estimator, **values):
    builder = ParamGridBuilder()
    for name, choices in values.items():
        builder.addGrid(estimator.getParam(name), choices)
    return builder.build()


def refitted(validator, data, is_timed=False):
    """Return the (folds, settings) scores of fitting each setting on each split by itself."""
    assigned, results = validator.assignFolds(data).cache(), []
    for fold in range(validator.getNumFolds() if validator.hasParam("numFolds") else 1):
        train = assigned.where(F.col("fold") < fold if is_timed else F.col("fold") != fold)
        models = (validator.getEstimator().copy(s).fit(train) for s in validator._grid())
        test = assigned.where(F.col("fold") == fold)
        results.append([validator._evaluator().evaluate(m.transform(test)) for m in models])
    assigned.unpersist()
    return np.array(results)


@pytest.mark.parametrize("kind", [CrossValidator, TrainValidationSplit])
def test_the_docstring_example_runs(spark, kind):
    assert_example_runs(spark, kind)


AMOUNT = {"labelCol": "amount", "idCol": "row"}


@pytest.mark.parametrize(
    ("estimator", "values", "evaluator"),
    [
        (
            C.LogisticRegression(**RAW, weightCol="w", classWeight="balanced"),
            {"regParam": [0.01, 0.3], "elasticNetParam": [1.0]},
            partial(mllib_evaluation.BinaryClassificationEvaluator, numBins=0),
        ),
        (C.NaiveBayes(**RAW), {"smoothing": [0.1, 9.0]}, None),
        (
            C.LinearDiscriminantAnalysis(featureCols=["u", "noise"], idCol="row"),
            {"threshold": [0.2, 0.6]},
            partial(
                mllib_evaluation.MulticlassClassificationEvaluator,
                metricName="recallByLabel",
                weightCol="w",
            ),
        ),
        (
            C.KNNClassifier(**RAW),
            {"k": [1, 9]},
            partial(ClassificationEvaluator, metricName="brierScore"),
        ),
        (C.GBTClassifier(**RAW, subsamplingRate=0.7), {"maxIter": [6, 2]}, None),
        (
            R.LassoRegression(**RAW, labelCol="amount"),
            {"regParam": [0.01, 0.3]},
            partial(RegressionEvaluator, labelCol="amount", metricName="mae"),
        ),
        (
            R.RidgeRegression(featureCols=["u", "noise"], weightCol="w", **AMOUNT),
            {"regParam": [0.01, 0.3]},
            partial(
                mllib_evaluation.RegressionEvaluator,
                labelCol="amount",
                metricName="var",
                weightCol="w",
            ),
        ),
        (R.RandomForestRegressor(**RAW, labelCol="amount", numTrees=3), {"maxDepth": [2, 5]}, None),
        (R.KernelRidge(**RAW, labelCol="amount", numComponents=30), {"gamma": [0.1, 1.0]}, None),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "fit") else "",
)
def test_distributed_scores_are_those_of_plain_refitting(data, estimator, values, evaluator):
    grid = grid_of(estimator, **values)
    validator = CrossValidator(
        estimator=estimator,
        estimatorParamMaps=grid,
        evaluator=evaluator and evaluator(),
        numFolds=2,
    )
    expected, local = refitted(validator, data), validator.fit(data)
    execution = "barrier" if isinstance(estimator, C.GBTClassifier) else "jobs"
    model = validator.fit(data, {estimator.execution: execution})
    assert (model.method, model.bestModel.fitReport.execution) == ("staged", execution)
    for tuned in model, local:
        assert_allclose(tuned.avgMetrics, expected.mean(axis=0), rtol=2e-5)
        assert_allclose(tuned.stdMetrics, expected.std(axis=0), atol=2e-5)
    assert len(set(model.avgMetrics)) == 2
    direct = estimator.fit(data, grid[model.bestIndex])
    assert_allclose(column_of(model.transform(data)), column_of(direct.transform(data)), atol=1e-4)


@pytest.mark.parametrize("roles", [{"groupCol": "team"}, {"timeCol": "row"}, {"foldCol": "given"}])
def test_groups_times_and_given_folds(data, roles):
    data = data.withColumn("given", F.col("row") % 2)
    ridge = R.RidgeRegression(**RAW, labelCol="amount", execution="jobs")
    validator = CrossValidator(estimator=ridge, numFolds=2, **roles)
    expected = refitted(validator.copy({ridge.execution: "auto"}), data, "timeCol" in roles)
    assert_allclose(validator.fit(data).avgMetrics, expected.mean(axis=0))
    pairs = validator.assignFolds(data).select(*roles.values(), "fold").distinct().toPandas()
    pairs = pairs.sort_values(*roles.values())
    assert len(pairs) == {"groupCol": 13, "timeCol": 600, "foldCol": 2}[next(iter(roles))]
    assert "groupCol" in roles or pairs["fold"].is_monotonic_increasing


def test_early_stopping_inside_folds_and_a_split(data):
    boosting = R.GBTRegressor(
        **RAW, labelCol="amount", validationFraction=0.2, groupCol="team", patience=2
    )
    validator = TrainValidationSplit(
        estimator=boosting, estimatorParamMaps=grid_of(boosting, maxIter=[3, 40])
    )
    assert_allclose(validator.fit(data).validationMetrics, refitted(validator, data)[0])


def test_ridge_takes_one_pass_and_logistic_few(spark):
    x, y = problem(30_000, classes=0)
    data = frame(spark, x, y, late=y > 3)
    ridge = R.RidgeRegression(execution="jobs")
    logistic = C.LogisticRegression(labelCol="late", execution="jobs")
    strengths = [1e-3, 1e-2, 0.1]
    validator = CrossValidator(
        estimator=ridge, estimatorParamMaps=grid_of(ridge, regParam=strengths)
    )
    with counting_jobs(spark) as jobs:
        model = validator.fit(data)
    assert model.bestModel.fitReport.passes == 1
    assert len(jobs) <= 2
    assert_allclose(
        model.avgMetrics, refitted(validator.copy({ridge.execution: "auto"}), data).mean(axis=0)
    )
    validator = CrossValidator(
        estimator=logistic, estimatorParamMaps=grid_of(logistic, regParam=strengths), numFolds=5
    )
    assert validator.fit(data).bestModel.fitReport.passes < 3 * logistic.fit(data).fitReport.passes


def test_random_labels_score_at_chance(spark):
    rng = np.random.default_rng(0)
    levels = rng.integers(300, size=600).astype(str)
    data = frame(
        spark, rng.normal(size=(600, 800)), 1.0 * rng.integers(2, size=600), level=levels
    ).cache()
    selector = UnivariateFeatureSelector(outputCol="chosen").setSelectionThreshold(40)
    selector.setFeatureType("continuous").setLabelType("categorical")
    logistic = C.LogisticRegression(featuresCol="chosen", regParam=0.1)
    area = ClassificationEvaluator(metricName="areaUnderROC")

    def score(estimator, rows=data):
        return CrossValidator(estimator=estimator, evaluator=area).fit(rows).avgMetrics[0]

    assert score(logistic, selector.fit(data).transform(data)) > 0.65  # what a leak looks like
    assert 0.42 < score(Pipeline(stages=[selector, logistic])) < 0.58
    for kind in (
        C.NaiveBayes,
        C.KNNClassifier,
        C.RandomForestClassifier,
        C.GBTClassifier,
        C.CalibratedClassifier,
    ):
        assert 0.42 < score(kind(featureCols=["level"])) < 0.58, kind
    data.unpersist()


def test_a_pipeline_is_fitted_in_each_fold_and_saves_with_a_bagged_tree(data, tmp_path):
    data = data.withColumn("late", F.col("label").cast("string")).drop("label")
    tree = C.DecisionTreeClassifier()
    stages = [
        StringIndexer(inputCol="late", outputCol="label"),
        VectorAssembler(inputCols=["u", "noise"], outputCol="joined"),
        scaler := StandardScaler(inputCol="joined", outputCol="features"),
        C.BaggingClassifier(estimator=tree, numEstimators=3, idCol="row"),
    ]
    grid = (
        ParamGridBuilder()
        .addGrid(scaler.withMean, [False, True])
        .addGrid(tree.maxDepth, [1, 3])
        .build()
    )
    validator = CrossValidator(
        estimator=Pipeline(stages=stages), estimatorParamMaps=grid, numFolds=2
    )
    model = validator.fit(data)
    assert_allclose(model.avgMetrics, refitted(validator, data).mean(axis=0))
    sizes = validator.assignFolds(data).crosstab("late", "fold").toPandas().iloc[:, 1:]
    assert np.ptp(sizes.to_numpy(), axis=1).max() <= 1
    model.write().overwrite().save(str(tmp_path))
    loaded = CrossValidatorModel.load(str(tmp_path))
    assert isinstance(loaded.bestModel, PipelineModel)
    assert loaded.results.equals(model.results)
    assert loaded.getEstimatorParamMaps() == grid
    assert_array_equal(*(column_of(m.transform(data), "probability") for m in (loaded, model)))


def test_stages_that_learn_nothing_run_once(data):
    stages = [VectorAssembler(inputCols=["u", "noise"], outputCol="features"), C.NaiveBayes()]
    validator = TrainValidationSplit(estimator=Pipeline(stages=stages))
    model = validator.fit(data)
    assert (model.method, len(model.bestModel.stages)) == ("staged", 2)
    assert_allclose(model.validationMetrics, refitted(validator, data)[0])


def test_other_libraries_get_the_same_folds(spark, tmp_path):
    data, results = frame(spark, *problem()), []
    for kind in mllib.LogisticRegression, C.LogisticRegression:
        estimator = kind()
        validator = TrainValidationSplit(
            estimator=estimator,
            estimatorParamMaps=grid_of(estimator, regParam=[0.01, 1.0]),
            parallelism=2,
        )
        results.append(validator.fit(data))
    assert [model.method for model in results] == ["refitted", "staged"]
    assert_allclose(*(model.validationMetrics for model in results), rtol=1e-4)
    results[0].save(str(tmp_path))
    assert (
        TrainValidationSplitModel.load(str(tmp_path)).bestModel.coefficients
        == results[0].bestModel.coefficients
    )
    means = KMeans(maxIter=2, seed=0)
    options = {
        "evaluator": mllib_evaluation.ClusteringEvaluator(),
        "collectSubModels": True,
        "numFolds": 2,
    }
    model = CrossValidator(
        estimator=means, estimatorParamMaps=grid_of(means, k=[3]), **options
    ).fit(data)
    assert [[m.getK() for m in fold] for fold in model.subModels] == [[3], [3]]


@pytest.mark.parametrize("kind", [C.NaiveBayes, mllib.DecisionTreeClassifier])
def test_an_input_that_changes_between_reads_is_one_snapshot(spark, kind):
    draw = F.udf(
        lambda: float(np.random.default_rng().random() < 0.5), "double"
    ).asNondeterministic()
    data = spark.range(0, 200, 1, 2).select(draw().alias("label"))
    data = VectorAssembler(inputCols=["label"], outputCol="features").transform(data)
    validator = CrossValidator(estimator=kind(), evaluator=ClassificationEvaluator(), numFolds=2)
    assert validator.fit(data).avgMetrics == [1.0]


@pytest.mark.parametrize("execution", ["auto", "jobs"])
def test_leave_one_out_equals_refitting(spark, execution):
    x, y = problem(60, classes=0)
    data, each = frame(spark, x, y, late=y > 3), model_selection.LeaveOneOut()
    ridge = R.RidgeRegression(standardization=False, execution=execution)
    model = CrossValidator(
        estimator=ridge, estimatorParamMaps=grid_of(ridge, regParam=[0.0, 0.5]), leaveOneOut=True
    ).fit(data)
    predictions = [
        model_selection.cross_val_predict(linear_model.Ridge(59 * a), x, y, cv=each)
        for a in (0, 0.5)
    ]
    assert_allclose(model.avgMetrics, np.sqrt(((predictions - y) ** 2).mean(axis=1)))
    knn = C.KNNClassifier(labelCol="late", execution=execution)
    options = {"evaluator": ClassificationEvaluator(labelCol="late"), "leaveOneOut": True}
    model = CrossValidator(estimator=knn, estimatorParamMaps=grid_of(knn, k=[1, 7]), **options).fit(
        data
    )
    scores = [
        model_selection.cross_val_score(neighbors.KNeighborsClassifier(k), x, y > 3, cv=each)
        for k in (1, 7)
    ]
    assert_allclose(model.avgMetrics, np.mean(scores, axis=1))


def test_criteria_choose_columns_and_penalties(data):
    data = data.withColumn("junk", F.sin("row"))
    for estimator in C.LogisticRegression(execution="jobs"), R.LinearRegression(labelCol="amount"):
        grid = grid_of(estimator, featureCols=[["u"], ["u", "noise"], ["u", "noise", "junk"]])
        model = CrossValidator(estimator=estimator, estimatorParamMaps=grid, selection="bic").fit(
            data
        )
        assert model.bestParams == {"featureCols": ["u", "noise"]}
        assert model.avgMetrics[1] == pytest.approx(model.bestModel.summary.bic)
    x = data.select("u", "noise", "junk").toPandas().to_numpy()
    singular = np.linalg.svd((x - x.mean(axis=0)) / x.std(axis=0))[1] ** 2 / 600
    for kind, size in (
        (R.RidgeRegression, (singular / (singular + 0.3)).sum()),
        (R.LassoRegression, 2),
    ):
        estimator = kind(featureCols=["u", "noise", "junk"], labelCol="amount", regParam=0.3)
        model = CrossValidator(estimator=estimator, selection="aic").fit(data)
        fit = 600 * (np.log(2 * np.pi * model.bestModel.summary.meanSquaredError) + 1)
        assert model.avgMetrics == [pytest.approx(fit + 2 * (size + 2))]


def test_the_one_standard_error_rule_takes_a_simpler_model(data):
    ridge = R.RidgeRegression(**RAW, labelCol="amount")
    grid = grid_of(ridge, regParam=np.geomspace(1e-3, 30, 12))
    model = CrossValidator(
        estimator=ridge, estimatorParamMaps=grid, numFolds=5, selection="oneStandardError"
    ).fit(data)
    table = model.results
    best = table[table["rank"] == 1].iloc[0]
    near = table[table["rmse"] <= best["rmse"] + best["standardError"]]
    assert model.bestModel.getRegParam() == near["regParam"].max() > best["regParam"]


def test_pysparks_validator_shares_our_staging(spark, data):
    logistic = C.LogisticRegression(**RAW, execution="jobs")
    grid = grid_of(logistic, regParam=[0.01, 0.03, 0.1, 0.3])
    with counting_jobs(spark) as shared:
        models = logistic.fit(data, grid)
    with counting_jobs(spark) as apart:
        alone = [logistic.fit(data, setting) for setting in grid]
    assert 2 * len(shared) < len(apart)
    assert_allclose(*([m.coefficients for m in fits] for fits in (models, alone)), atol=1e-5)
    options = {
        "estimatorParamMaps": grid,
        "evaluator": ClassificationEvaluator(metricName="logLoss"),
        "parallelism": 4,
    }
    assert (
        len(
            set(
                mllib_tuning.TrainValidationSplit(estimator=logistic, **options)
                .fit(data)
                .validationMetrics
            )
        )
        == 4
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"estimator": None}, "needs an estimator"),
        ({"estimatorParamMaps": [{C.NaiveBayes().smoothing: 1.0}]}, "not a Param of this"),
        ({"groupCol": "team", "timeCol": "row"}, "not both"),
        ({"numFolds": 601}, "too few rows"),
        ({"leaveOneOut": True}, "ridge regression and nearest"),
        ({"selection": "aic"}, "linear models"),
        ({"groupCol": "absent"}, "no column 'absent'"),
    ],
)
def test_what_cannot_be_done_is_named(data, params, message):
    with pytest.raises(InputError, match=message):
        CrossValidator(**{"estimator": C.NaiveBayes(**RAW), **params}).fit(data)
