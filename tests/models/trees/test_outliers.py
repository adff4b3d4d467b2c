"""Outliers and extreme units give the same trees on the executors as on the driver."""

import numpy as np
import pytest
from pyspark.sql import functions as F

from sparkml_course.classification import AdaBoostClassifier, GBTClassifier, LogisticRegression
from sparkml_course.engine import fitting
from sparkml_course.errors import InputError
from sparkml_course.regression import (
    AdaBoostRegressor,
    GBTRegressor,
    LinearRegression,
    RandomForestRegressor,
)
from tests.models.trees.test_forest_depth import depth_of, noisy
from tests.models.trees.test_scales import levels_that_matter
from tests.support import assert_same_trees, frame

SMALL = {"maxIter": 2, "maxDepth": 2}
STOPPED = {"validationIndicatorCol": "held", "validationTol": 0.001, **SMALL}


@pytest.fixture(scope="module")
def rows(spark):
    x, _, y = levels_that_matter(600)
    units, is_held_out = np.arange(1, 601), np.arange(600) % 5 == 0
    numbers = np.column_stack([np.exp(2 * x[:, 1]), units * 14.62 / units])
    labels = {"rate": y * 1e-5, "ramp": np.maximum(y - 103, 0), "kind": 1.0 * (y > 100)}
    y[:2], labels["ramp"][1], labels["kind"][0] = (1e9, 200), 999_999, 2
    data = frame(spark, numbers, y, 3, level=x[:, 0], held=is_held_out, **labels)
    return data.withColumn("level", F.col("level").cast("string")).cache()


@pytest.mark.parametrize("execution", ["jobs", "barrier"])
@pytest.mark.parametrize(
    "estimator",
    [
        GBTRegressor(**STOPPED),
        GBTRegressor(labelCol="ramp", lossType="huber", **SMALL),
        GBTRegressor(labelCol="rate", lossType="poisson", **STOPPED),
        GBTClassifier(labelCol="kind", **STOPPED),
        AdaBoostRegressor(labelCol="rate", maxIter=2, maxDepth=4),
        RandomForestRegressor(numTrees=2, idCol="row"),
    ],
    ids=["squared", "huber", "poisson", "unseen class", "adaboost", "forest"],
)
def test_the_executors_grow_the_drivers_trees(rows, estimator, execution):
    estimator = estimator.copy().setFeatureCols(["level", "features"])
    local, model = (estimator.setExecution(each).fit(rows) for each in ("local", execution))
    assert model.fitReport.execution != "local"
    assert model.treeWeights == local.treeWeights
    assert_same_trees(model._state.trees, local._state.trees)
    assert model.featureImportances.numNonzeros() > 0 == model.featureImportances[2]


def test_the_executors_cut_a_noisy_forest_as_the_driver_does(spark, monkeypatch):
    data, forest = frame(spark, *noisy(), 3), RandomForestRegressor(numTrees=4, idCol="row")
    local = forest.setExecution("local").fit(data)
    distributed = forest.setExecution("jobs").fit(data)
    monkeypatch.setattr(fitting, "SAMPLE_BYTES", 1 << 10)  # too few rows to choose a depth by
    resampled = forest.fit(data)
    assert resampled.fitReport.passes > distributed.fitReport.passes
    assert depth_of(local._state) == 5
    for model in distributed, resampled:
        assert model.fitReport.execution == "jobs"
        assert_same_trees(model._state.trees, local._state.trees)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("maxDepth", 2),
        ("maxBins", 8),
        ("minInstancesPerNode", 2),
        ("minWeightFractionPerNode", 0.1),
        ("minInfoGain", 0.1),
        ("leafCol", "leaf"),
        ("maxMemoryInMB", 1),
        ("cacheNodeIds", True),
        ("checkpointInterval", 5),
    ],
)
def test_adaboost_over_an_estimator_refuses_the_params_of_its_own_trees(rows, name, value):
    for booster in (
        AdaBoostClassifier(estimator=LogisticRegression(), labelCol="kind"),
        AdaBoostRegressor(estimator=LinearRegression()),
    ):
        with pytest.raises(InputError, match=f"{name} is for AdaBoost's own trees"):
            booster.setParams(**{name: value}).fit(rows)
