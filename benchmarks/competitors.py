"""This module sets up each estimator for the sweep, and its MLlib peer with the same Params."""

from typing import Any

from pyspark.ml import Pipeline, feature
from pyspark.ml import classification as mllib_classification
from pyspark.ml import regression as mllib_regression

from benchmarks.shapes import LEVELS, Shape
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.workflow.catalog import public_stages

ESTIMATORS = public_stages(SupervisedEstimator)
# MLlib's own defaults for trees, with fewer rounds, so that the sweep takes under an hour.
_TREES = {"maxDepth": 5, "maxBins": 32, "numTrees": 20, "maxIter": 10}
_MEMBERS = {
    "Classifier": ("LogisticRegression", "DecisionTreeClassifier"),
    "Regressor": ("RidgeRegression", "DecisionTreeRegressor"),
}
_MAX_DENSE_BYTES = 4 << 30  # MLlib's perceptron makes sparse rows dense, and runs out of heap
_TWO_CLASSES = "LinearSVC", "GBTClassifier"


def _params(name: str, shape: Shape) -> dict[str, Any]:
    estimator_type = ESTIMATORS[name]
    params: dict[str, Any] = (
        {} if issubclass(estimator_type, ClassifierParams) else {"labelCol": "value"}
    )
    if hasattr(estimator_type, "maxBins"):
        return params | {
            key: value for key, value in _TREES.items() if hasattr(estimator_type, key)
        }
    if hasattr(estimator_type, "optimizer") and not hasattr(estimator_type, "penalty"):  # a network
        return params | {"maxIter": 1 if hasattr(estimator_type, "architecture") else 10}
    if hasattr(estimator_type, "numComponents"):
        return params | {"numComponents": 100}
    if name == "NaiveBayes" and shape.width <= 1000 and not shape.is_raw:
        return {"modelType": "gaussian"}
    return params | ({"regParam": 0.003} if hasattr(estimator_type, "regParam") else {})


def ours(name: str, shape: Shape) -> Any:
    """Return our estimator of that name, set up for this shape of input."""
    estimator = ESTIMATORS[name](**_params(name, shape))
    task = "Classifier" if isinstance(estimator, ClassifierParams) else "Regressor"
    linear, tree = _MEMBERS[task]
    if name.startswith("Bagging"):
        estimator.setParams(estimator=ours(tree, shape), numEstimators=5)
    elif name.startswith(("Voting", "Stacking")):
        estimator.setEstimators([ours(linear, shape), ours(tree, shape)])
    elif name.startswith("Calibrated"):
        estimator.setEstimator(ours(linear, shape))
    elif name.startswith("Multilayer"):
        estimator.setHiddenLayers([32])
    elif name.startswith("Deep"):
        estimator.setNumChannels(4)
    if estimator.hasParam("numFolds"):
        estimator.setNumFolds(3)
    return estimator.setFeatureCols(shape.numbers + shape.categories if shape.is_raw else None)


def mllib(name: str, shape: Shape) -> Any:
    """Return MLlib's estimator, or None if it has none. Raw columns get the usual pipeline."""
    estimator_type = getattr(mllib_classification, name, None) or getattr(
        mllib_regression, name, None
    )
    if estimator_type is None or (name in _TWO_CLASSES and shape.classes > 2):
        return None
    estimator, is_tree = estimator_type(**_params(name, shape)), hasattr(estimator_type, "maxBins")
    if name.startswith("Multilayer"):
        width = shape.width + sum(LEVELS) * shape.is_raw
        if 8 * width * shape.rows > _MAX_DENSE_BYTES:
            return None
        estimator.setLayers([width, 32, shape.classes])
    if not shape.is_raw:
        return estimator
    indexed, coded = ([f"{c}_{role}" for c in shape.categories] for role in ("index", "code"))
    stages = [feature.StringIndexer(inputCols=shape.categories, outputCols=indexed)]
    if is_tree:
        estimator.setMaxBins(max(LEVELS))
    else:
        stages.append(feature.OneHotEncoder(inputCols=indexed, outputCols=coded, dropLast=False))
    inputs = shape.numbers + (indexed if is_tree else coded)
    assembler = feature.VectorAssembler(inputCols=inputs, outputCol="features")
    return Pipeline(stages=[*stages, assembler, estimator])
