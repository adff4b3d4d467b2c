"""Changing only the import costs no quality: held-out loss under the same explicit Params."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import classification as mllib_classification
from pyspark.ml import regression as mllib_regression

from sparkml_course import classification, regression
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.workflow.catalog import public_stages
from tests.conformance.test_conformance import distributed, may_warn
from tests.support import column_of, frame

pytestmark = [pytest.mark.slow, may_warn]

MAX_ROWS = 8000
# Bin edges and random draws differ between the libraries, and move a held-out loss this much.
MARGIN = 1.03

# The file, the label, and the columns to leave out.
CLASS_TABLES = {
    "default": ("small/default.csv", "default", []),
    "spam": ("small/spam.csv", "spam", ["test"]),
    "adult": ("large/adult_train.parquet", "target", ["fnlgwt", "native_country"]),
}
NUMBER_TABLES = {
    "housing": ("large/california_housing.parquet", "medianHouseValue", []),
    "hours": ("large/adult_train.parquet", "hours_per_week", ["fnlgwt", "native_country"]),
    "elevation": ("large/covertype_sample.parquet", "Elevation", []),
}

BOOSTING = [
    {"maxIter": 10},
    {"maxIter": 20, "maxDepth": 5, "stepSize": 0.05},
    {"maxIter": 3, "maxDepth": 3, "stepSize": 0.01},
]
TREES = [{"maxDepth": 2}, {"maxDepth": 6, "minInstancesPerNode": 20, "maxBins": 32}]
FORESTS = [{"numTrees": 30, "maxDepth": 3}, {"numTrees": 10}]
SETTINGS = {
    "LogisticRegression": [
        {"maxIter": 3},
        {"maxIter": 10, "regParam": 0.01, "elasticNetParam": 0.5},
        {"regParam": 0.001},
    ],
    "LinearSVC": [{"maxIter": 3}, {"maxIter": 10, "regParam": 0.1}, {"regParam": 0.001}],
    "NaiveBayes": [
        {"smoothing": 1.0},
        {"modelType": "gaussian"},
        {"modelType": "complement", "smoothing": 0.5},
    ],
    "DecisionTreeClassifier": TREES,
    "RandomForestClassifier": FORESTS,
    "GBTClassifier": BOOSTING,
    "MultilayerPerceptronClassifier": [
        {"maxIter": 5},
        {"maxIter": 100, "tol": 1e-6, "blockSize": 128},
        {"maxIter": 20, "stepSize": 0.001},
        {"maxIter": 10, "solver": "gd", "stepSize": 0.03},
    ],
    "LinearRegression": [
        {"maxIter": 3, "solver": "l-bfgs"},
        {"maxIter": 10, "regParam": 0.3, "elasticNetParam": 0.8},
        {"maxIter": 10, "loss": "huber"},
    ],
    "DecisionTreeRegressor": TREES,
    "RandomForestRegressor": FORESTS,
    "GBTRegressor": [*BOOSTING, {"maxIter": 10, "lossType": "absolute"}],
}


def both_types(name):
    if hasattr(classification, name):
        return getattr(classification, name), getattr(mllib_classification, name)
    return getattr(regression, name), getattr(mllib_regression, name)


@pytest.fixture(scope="module")
def split_table(spark, shared_data):
    """Gives a table's training rows, its held-out rows with their labels, and its width."""
    made = {}

    def split(name, standardizes):
        if (name, standardizes) not in made:
            file, label, unused = (CLASS_TABLES | NUMBER_TABLES)[name]
            read = pd.read_parquet if file.endswith("parquet") else pd.read_csv
            table = read(shared_data / file).drop(columns=unused)
            table = table.sample(min(len(table), 2 * MAX_ROWS), random_state=0)
            y = table.pop(label)
            y = np.array(pd.factorize(y, sort=True)[0] if name in CLASS_TABLES else y, float)
            x, half = np.array(pd.get_dummies(table), float, order="C"), len(y) // 2
            x = (x - x.mean(axis=0)) / x.std(axis=0) if standardizes else x
            training, held_out = frame(spark, x[:half], y[:half]), frame(spark, x[half:], y[half:])
            made[name, standardizes] = training.cache(), held_out.cache(), y[half:], x.shape[1]
        return made[name, standardizes]

    yield split
    for training, held_out, *_ in made.values():
        training.unpersist(), held_out.unpersist()


def held_out_loss(name, params, scored, y):
    """The Brier score, which stays finite where a leaf is pure; or the loss that was minimised."""
    if name == "LinearSVC":
        return np.maximum(1 - (2 * y - 1) * column_of(scored, "rawPrediction")[:, 1], 0).mean()
    if hasattr(classification, name):
        return np.mean((column_of(scored, "probability")[:, 1] - y) ** 2)
    errors = column_of(scored) - y
    is_robust = {"absolute", "huber"} & set(params.values())
    return np.abs(errors).mean() if is_robust else np.sqrt(np.mean(errors**2))


def test_every_estimator_that_replaces_one_of_mllibs_is_compared():
    ours = public_stages(SupervisedEstimator, (classification, regression))
    theirs = {*dir(mllib_classification), *dir(mllib_regression)}
    assert set(SETTINGS) == {stage_type.__name__ for stage_type in ours.values()} & theirs


@pytest.mark.parametrize(
    ("name", "table", "params"),
    [
        pytest.param(name, table, params, id=f"{name}-{table}-{number}")
        for name, settings in SETTINGS.items()
        for table in (CLASS_TABLES if hasattr(classification, name) else NUMBER_TABLES)
        for number, params in enumerate(settings)
    ],
)
def test_held_out_loss_is_no_worse_than_mllibs(split_table, name, table, params):
    stage_type, peer_type = both_types(name)
    # MLlib's perceptron does not scale its inputs, so its users do.
    training, held_out, y, width = split_table(table, hasattr(peer_type, "layers"))
    params = params | ({"layers": [width, 8, 2]} if hasattr(peer_type, "layers") else {})
    params |= {"seed": 1} if hasattr(peer_type, "seed") else {}
    model = stage_type(**params, execution=distributed(stage_type)).fit(training)
    assert model.fitReport.execution == distributed(stage_type)
    ours, peer = (
        held_out_loss(name, params, each.transform(held_out), y)
        for each in (model, peer_type(**params).fit(training))
    )
    print(f"ours {ours:.5g}, MLlib {peer:.5g}")
    assert ours <= MARGIN * peer
