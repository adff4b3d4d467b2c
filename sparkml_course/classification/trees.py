"""Classifiers made of trees."""

from typing import ClassVar

from sparkml_course.algorithms.trees.boosting import CLASS_LOSSES
from sparkml_course.families.adaptive import AdaptiveEstimator, AdaptiveModel, AdaptiveParams
from sparkml_course.families.tree_estimators import (
    BoostingEstimator,
    ForestEstimator,
    SingleTreeEstimator,
)
from sparkml_course.families.tree_models import (
    BoostingModel,
    ForestModel,
    SingleTreeModel,
)
from sparkml_course.families.tree_params import (
    BoostingParams,
    ClassImpurityParams,
    ExtraTreesParams,
    MergingParams,
    depth_setting,
)
from sparkml_course.regression.trees import DecisionTreeRegressionModel
from sparkml_course.stage.checks import OneOf
from sparkml_course.stage.model import ClassificationModel, ExplainedModel
from sparkml_course.stage.params import Setting, setting
from sparkml_course.stage.shared import ClassifierParams, ExplainedParams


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
    supportedLossTypes: ClassVar[list[str]] = list(CLASS_LOSSES)
    lossType: Setting[str] = setting(
        default="logistic",
        check=OneOf(*CLASS_LOSSES),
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


class _AdaBoostParams(AdaptiveParams, ClassImpurityParams, ExplainedParams):
    maxDepth: Setting[int] = depth_setting(5)


class AdaBoostClassifierModel(AdaptiveModel, _AdaBoostParams, ExplainedModel, ClassificationModel):
    """Fitted by `AdaBoostClassifier`."""

    _tree_type = DecisionTreeClassificationModel


class AdaBoostClassifier(_AdaBoostParams, AdaptiveEstimator[AdaBoostClassifierModel]):
    """SAMME: small trees, or any `estimator`, that vote; each has more weight on earlier misses.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> AdaBoostClassifier(maxDepth=1).fit(frame).predict([14.5])
    1.0
    """

    _model_type = AdaBoostClassifierModel
