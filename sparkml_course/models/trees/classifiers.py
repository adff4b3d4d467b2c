"""Classifiers made of trees."""

from typing import ClassVar

from sparkml_course.base.checks import OneOf
from sparkml_course.base.model import ClassificationModel
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.models.trees.core.boosting import BOOSTED_CLASSIFICATION_LOSSES
from sparkml_course.models.trees.estimators import (
    BoostingEstimator,
    ForestEstimator,
    SingleTreeEstimator,
)
from sparkml_course.models.trees.models import (
    BoostingModel,
    ForestModel,
    SingleTreeModel,
)
from sparkml_course.models.trees.params import (
    BoostingParams,
    ExtraTreesParams,
    MergingParams,
)
from sparkml_course.models.trees.regressors import DecisionTreeRegressionModel


class DecisionTreeClassificationModel(SingleTreeModel, MergingParams, ClassificationModel):
    """Fitted by `DecisionTreeClassifier`."""


class DecisionTreeClassifier(SingleTreeEstimator[DecisionTreeClassificationModel], MergingParams):
    """One tree, optionally pruned.

    >>> rows = [(1.0, "a", "no"), (None, "b", "no"), (3.0, "c", "yes"), (0.5, "c", "yes")]
    >>> frame = spark.createDataFrame(rows, "size double, kind string, label string")
    >>> model = DecisionTreeClassifier(featureCols=["size", "kind"]).fit(frame)
    >>> model.predict({"size": None, "kind": "c"}), model.numNodes
    ('yes', 3)
    """

    _model_type = DecisionTreeClassificationModel


class _ForestClassificationModel(ForestModel, MergingParams, ClassificationModel):
    _tree_type = DecisionTreeClassificationModel


class RandomForestClassificationModel(_ForestClassificationModel):
    """Fitted by `RandomForestClassifier`."""


class RandomForestClassifier(ForestEstimator[RandomForestClassificationModel], MergingParams):
    """Deep trees, each on a bootstrap sample of all the rows.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> RandomForestClassifier(numTrees=20).fit(frame).predict([14.5])
    1.0
    """

    _model_type = RandomForestClassificationModel


class ExtraTreesClassifierModel(_ForestClassificationModel, ExtraTreesParams):
    """Fitted by `ExtraTreesClassifier`."""


class ExtraTreesClassifier(
    ForestEstimator[ExtraTreesClassifierModel], ExtraTreesParams, MergingParams
):
    """A forest whose nodes choose among random cuts, one for each feature tried.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> ExtraTreesClassifier(numTrees=20).fit(frame).predict([14.5])
    1.0
    """

    _model_type = ExtraTreesClassifierModel


class _GBTParams(BoostingParams, ClassifierParams):
    supportedLossTypes: ClassVar[list[str]] = list(BOOSTED_CLASSIFICATION_LOSSES)
    lossType: TypedParam[str] = declare(
        default="logistic",
        check=OneOf(*BOOSTED_CLASSIFICATION_LOSSES),
        doc="logistic, which is the softmax for more than two classes, or exponential.",
    )


class GBTClassificationModel(BoostingModel, _GBTParams, ClassificationModel):
    """Fitted by `GBTClassifier`."""

    _tree_type = DecisionTreeRegressionModel


class GBTClassifier(BoostingEstimator[GBTClassificationModel], _GBTParams):
    """Gradient-boosted trees, for any number of classes.

    >>> rows = [(i * 1.0, "abc"[i % 3], i % 3 == 1 or i > 40) for i in range(60)]
    >>> frame = spark.createDataFrame(rows, ["size", "kind", "label"])
    >>> model = GBTClassifier(featureCols=["size", "kind"], maxIter=20).fit(frame)
    >>> model.predict({"size": 5, "kind": "b"}), model.predict({"size": 5, "kind": "new"})
    (True, False)
    """

    _model_type = GBTClassificationModel
