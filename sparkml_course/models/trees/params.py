"""These are the Params of trees, forests and gradient boosting."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pyspark.ml.param import TypeConverters

from sparkml_course.base import checks, shared_params
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.models.trees.core.boosting import losses
from sparkml_course.models.trees.core.settings import SUBSETS, UNLIMITED

FRACTION = Number(0, 1, above_low=True)


def declare_max_depth(default: int, more_doc: str = "") -> Any:
    """Declare `maxDepth`, with a default that depends on the estimator."""
    doc = "The maximum number of splits from the root to a leaf, or -1 for no limit." + more_doc
    return declare(default=default, check=Number(-1, UNLIMITED, whole=True), doc=doc)


def declare_rounds() -> Any:
    """Declare `maxIter`, for gradient boosting or AdaBoost."""
    doc = "The maximum number of boosting rounds."
    return declare(default=100, check=Number(1, 1_000_000, whole=True), doc=doc)


def _declare_subsampling_rate() -> Any:
    return declare(default=1.0, check=FRACTION, doc="The fraction of the rows drawn for each tree.")


def _declare_variance_impurity() -> Any:
    doc = "The measure that a split lowers. Regression trees have only the variance."
    return declare(default="variance", check=OneOf("variance"), doc=doc)


def _declare_subset_strategy(auto: str) -> Any:
    return declare(
        default="auto",
        check=_subset_strategy,
        doc="How many features each node draws at random to choose its split from: 'all', 'sqrt', "
        f"'log2', 'onethird', a count or a fraction. 'auto' means {auto}.",
    )


def _subset_strategy(value: Any) -> str:
    text = str(value).lower()
    if text in SUBSETS or (text.isdigit() and int(text)):
        return text
    if text.replace(".", "", 1).isdigit() and 0 < float(text) <= 1:
        return text
    raise ValueError(f"must be one of {', '.join(SUBSETS)}, a count, or a share in (0, 1]")


def _ccp_alpha(value: Any) -> Any:
    return OneOf("aic")(value) if isinstance(value, str) else Number(0)(value)


def _monotone_constraints(value: Any) -> Any:
    """Check a list or a dict of directions. A dict becomes pairs, for JSON's sake."""
    items = list(value.items()) if isinstance(value, Mapping) else TypeConverters.toList(value)
    sign = Number(-1, 1, whole=True)
    if items and isinstance(items[0], list | tuple):
        return [[checks.text(name), sign(direction)] for name, direction in items]
    return list(map(sign, items))


class TreeParams(shared_params.SupervisedParams):
    """These are the Params of every estimator that grows trees."""

    maxDepth: TypedParam[int] = declare_max_depth(5)
    maxBins: TypedParam[int] = declare(
        default=255,
        check=Number(2, 1 << 20, whole=True),
        doc="The maximum number of bins that a numeric feature is divided into. A category always "
        "has a bin for each level.",
    )
    minInstancesPerNode: TypedParam[int | None] = declare(
        default=None,
        check=Number(1, UNLIMITED, whole=True),
        doc="The minimum number of rows in a leaf. If unset, it is 20 in gradient boosting (or "
        "fewer on very small data), and otherwise 1. A forest raises that default if the model "
        "would exceed about 256 MB.",
    )
    minWeightFractionPerNode: TypedParam[float] = declare(
        default=0.0,
        check=Number(0, 0.5),
        doc="The minimum fraction of the total training weight that a leaf must hold.",
    )
    minInfoGain: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="The minimum gain that a split must bring, per unit of weight in its node.",
    )
    leafCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="The output column with the index of the leaf that a row reaches in each tree. An "
        "empty name leaves it out.",
    )
    maxMemoryInMB: TypedParam[int] = declare(
        default=256,
        check=Number(0, whole=True),
        doc="The memory for histograms that are kept from one pass to the next. It affects the "
        "speed, and never the model.",
    )
    cacheNodeIds: TypedParam[bool] = declare(
        default=False,
        check=checks.flag,
        doc="This MLlib Param has no effect, since each row's node is cached wherever that costs "
        "nothing.",
    )
    checkpointInterval: TypedParam[int] = declare(
        default=10,
        check=Number(-1, whole=True),
        doc="This MLlib Param has no effect, since training builds up no RDD lineage.",
    )


class ClassImpurityParams(TreeParams, shared_params.ClassifierParams):
    """These Params add the impurities of classification to those of trees."""

    supportedImpurities: ClassVar[list[str]] = ["gini", "entropy", "chiSquared"]
    impurity: TypedParam[str] = declare(
        default="gini",
        check=OneOf(*supportedImpurities),
        doc="The measure that chooses each split: the Gini impurity, the entropy in bits, or "
        "Pearson's chi-squared statistic.",
    )


class VarianceParams(TreeParams):
    """These Params add the impurity of regression to those of trees."""

    supportedImpurities: ClassVar[list[str]] = ["variance"]
    impurity: TypedParam[str] = _declare_variance_impurity()


class TreeClassifierParams(ClassImpurityParams):
    """These are the Params of classification trees and forests."""

    pruneTree: TypedParam[bool] = declare(
        default=False,
        check=checks.flag,
        doc="Whether to undo the splits whose leaves all predict the same class. This makes the "
        "probabilities coarser.",
    )


class SingleTreeParams(TreeParams):
    """These are the Params of a single decision tree."""

    contributionsCol: TypedParam[str] = shared_params.declare_contributions_col()
    ccpAlpha: TypedParam[Any] = declare(
        default=0.0,
        check=_ccp_alpha,
        doc="The cost of a leaf in cost-complexity pruning, which keeps the subtree with the "
        "lowest sum of mean impurity and leaf costs. Zero prunes nothing, and 'aic' chooses "
        "the cost by AIC.",
    )


class ForestParams(TreeParams):
    """These are the Params of random forests."""

    supportedFeatureSubsetStrategies: ClassVar[list[str]] = list(SUBSETS)
    subsamplingRate: TypedParam[float] = _declare_subsampling_rate()
    featureSubsetStrategy: TypedParam[str] = _declare_subset_strategy(
        "'sqrt' for a classifier, 0.5 for RandomForestRegressor, and 'all' for ExtraTreesRegressor "
        "or a forest of one tree"
    )
    contributionsCol: TypedParam[str] = shared_params.declare_contributions_col()
    maxDepth: TypedParam[int] = declare_max_depth(
        -1,
        " If this and minInstancesPerNode are both unset, the trees are cut back to a depth of 12, "
        "8 or 5 where that clearly lowers the out-of-bag error.",
    )
    numTrees: TypedParam[int] = declare(
        default=100, check=Number(1, 100_000, whole=True), doc="The number of trees to grow."
    )
    bootstrap: TypedParam[bool] = declare(
        default=True, check=checks.flag, doc="Whether each tree's rows are drawn with replacement."
    )
    computeOutOfBag: TypedParam[bool] = declare(
        default=False,
        check=checks.flag,
        doc="Whether to compute the model's outOfBagScore, which takes one more pass over the "
        "rows.",
    )


class ExtraTreesParams(ForestParams):
    """These are the Params of extra trees, which by default grow every tree on all the rows."""

    bootstrap: TypedParam[bool] = declare(
        default=False, check=checks.flag, doc="Whether each tree's rows are drawn with replacement."
    )


class BoostingParams(TreeParams, shared_params.ValidationParams):
    """These are the Params of gradient boosting."""

    supportedImpurities: ClassVar[list[str]] = ["variance"]
    supportedFeatureSubsetStrategies: ClassVar[list[str]] = list(SUBSETS)
    maxIter: TypedParam[int] = declare_rounds()
    subsamplingRate: TypedParam[float] = _declare_subsampling_rate()
    featureSubsetStrategy: TypedParam[str] = _declare_subset_strategy("'all'")
    impurity: TypedParam[str] = _declare_variance_impurity()
    contributionsCol: TypedParam[str] = shared_params.declare_contributions_col()
    maxDepth: TypedParam[int] = declare_max_depth(-1)
    maxLeaves: TypedParam[int | None] = declare(
        default=None,
        check=Number(2, UNLIMITED, whole=True),
        doc="The maximum number of leaves in a tree, which makes its best splits first. If unset, "
        "it is 31 where maxDepth is -1, and otherwise unlimited.",
    )
    stepSize: TypedParam[float] = declare(
        default=0.1,
        check=FRACTION,
        doc="The learning rate, which shrinks what each tree adds. A tree that gains far more than "
        "it would on noise may take twice this step, and the first tree of a short run is "
        "hardly shrunk. The model's treeWeights lists the steps taken.",
    )
    l2: TypedParam[float] = declare(
        default=1.0,
        check=Number(0, 1e15),
        doc="The L2 penalty on leaf values, like XGBoost's lambda. It is multiplied by the median "
        "row weight and added to each leaf's sum of hessians. Under the Poisson loss it is "
        "also multiplied by the tenth percentile of the positive labels.",
    )
    monotoneConstraints: TypedParam[Any] = declare(
        default=None,
        check=_monotone_constraints,
        doc="The direction in which the margin may move as each feature grows: 1 for only up, -1 "
        "for only down, or 0 for either. Give a dict by feature name, or a list with a value "
        "for each feature. If unset, no feature is constrained.",
    )
    rowSampling: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", "none"),
        doc="With 'auto', the trees of a large data set are grown on samples of its rows, and kept "
        "only if they do about as well on all the rows. With 'none', every tree is grown on "
        "every row.",
    )
    maxSampleMemoryInMB: TypedParam[int] = declare(
        default=256,
        check=Number(0, whole=True),
        doc="The driver's memory for the rows that it grows trees on, which are a sample or a "
        "small data set. Rows that need more stay on the executors. It affects the speed, and "
        "never the model.",
    )
    validationTol: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="For early stopping, a round counts as an improvement only if it lowers the best "
        "held-out loss by this fraction of it.",
    )


class GBTClassifierParams(BoostingParams, shared_params.ClassifierParams):
    """These are the Params of `GBTClassifier`."""

    supportedLossTypes: ClassVar[list[str]] = list(losses.CLASSIFICATION_LOSSES)
    lossType: TypedParam[str] = declare(
        default="logistic",
        check=OneOf(*losses.CLASSIFICATION_LOSSES),
        doc="The loss to minimise. 'logistic' is the cross-entropy, which is 'softmax' for more "
        "than two classes, and 'exponential' is AdaBoost's loss.",
    )


class GBTRegressorParams(BoostingParams):
    """These are the Params of `GBTRegressor`."""

    supportedLossTypes: ClassVar[list[str]] = list(losses.REGRESSION_LOSSES)
    lossType: TypedParam[str] = declare(
        default="squared",
        check=OneOf(*losses.REGRESSION_LOSSES),
        doc="The loss to minimise. 'squared' predicts the mean, 'absolute' the median, 'quantile' "
        "any quantile and 'poisson' a mean count. 'huber' and 'logCosh' predict a mean that "
        "resists outliers.",
    )
    quantile: TypedParam[float] = declare(
        default=0.5,
        check=Number(1e-6, 1 - 1e-6),
        doc="For lossType='quantile', the fraction of the labels that should lie below the "
        "prediction.",
    )
    huberDelta: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="For lossType='huber', the error at which the loss turns from quadratic to linear. If "
        "unset, it is twice the label's median absolute deviation.",
    )


class DecisionTreeRegressorParams(SingleTreeParams, VarianceParams):
    """These are the Params of `DecisionTreeRegressor`."""

    varianceCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="The output column with the variance of the training labels in the row's leaf. An "
        "empty name leaves it out.",
    )
