"""The Params of trees, forests and boosting."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pyspark.ml.param import TypeConverters

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import (
    ClassifierParams,
    SupervisedParams,
    ValidationParams,
    declare_contributions_col,
)
from sparkml_course.models.trees.core.boosting import (
    BOOSTED_CLASSIFICATION_LOSSES,
    BOOSTED_REGRESSION_LOSSES,
)
from sparkml_course.models.trees.core.settings import SUBSETS, UNLIMITED

SHARE = Number(0, 1, above_low=True)


def declare_max_depth(default: int, more_doc: str = "") -> Any:
    doc = "The most splits from the root to a leaf; -1 for no limit." + more_doc
    return declare(default=default, check=Number(-1, UNLIMITED, whole=True), doc=doc)


def declare_rounds() -> Any:
    """Declare `maxIter`, for gradient boosting or AdaBoost."""
    doc = "The maximum number of boosting rounds."
    return declare(default=100, check=Number(1, 1_000_000, whole=True), doc=doc)


def _declare_subsampling_rate() -> Any:
    return declare(default=1.0, check=SHARE, doc="The share of the rows that each tree draws.")


def _declare_variance_impurity() -> Any:
    doc = "The measure that a split lowers. Regression trees have only the variance."
    return declare(default="variance", check=OneOf("variance"), doc=doc)


def _declare_subset_strategy(auto: str) -> Any:
    doc = "How many features each node tries: all, sqrt, log2, onethird, a count or a share."
    return declare(default="auto", check=_subset_strategy, doc=f"{doc} 'auto' means {auto}.")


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
    """A mapping becomes pairs."""
    items = list(value.items()) if isinstance(value, Mapping) else TypeConverters.toList(value)
    sign = Number(-1, 1, whole=True)
    if items and isinstance(items[0], list | tuple):
        return [[checks.text(name), sign(direction)] for name, direction in items]
    return list(map(sign, items))


class TreeParams(SupervisedParams):
    maxDepth: TypedParam[int] = declare_max_depth(5)
    maxBins: TypedParam[int] = declare(
        default=255,
        check=Number(2, 1 << 20, whole=True),
        doc="The most bins of a numeric feature. A category always has one for each level.",
    )
    minInstancesPerNode: TypedParam[int | None] = declare(
        default=None,
        check=Number(1, UNLIMITED, whole=True),
        doc="The fewest rows in a leaf. If unset 1, but up to 20 in gradient boosting, and in a "
        "forest whatever keeps the model to about 256 MB.",
    )
    minWeightFractionPerNode: TypedParam[float] = declare(
        default=0.0, check=Number(0, 0.5), doc="The least share of all the weight in a leaf."
    )
    minInfoGain: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="The least that a split must gain, per weight in its node.",
    )
    leafCol: TypedParam[str] = declare(
        default="", check=checks.text, doc="An output column of the leaf reached in each tree."
    )
    maxMemoryInMB: TypedParam[int] = declare(
        default=256,
        check=Number(0, whole=True),
        doc="For histograms kept from one round to the next. It changes speed, never the model.",
    )
    cacheNodeIds: TypedParam[bool] = declare(
        default=False, check=checks.flag, doc="No effect: rows keep their nodes where that is free."
    )
    checkpointInterval: TypedParam[int] = declare(
        default=10, check=Number(-1, whole=True), doc="No effect: no lineage builds up."
    )


class ClassImpurityParams(TreeParams, ClassifierParams):
    supportedImpurities: ClassVar[list[str]] = ["gini", "entropy", "chiSquared"]
    impurity: TypedParam[str] = declare(
        default="gini", check=OneOf(*supportedImpurities), doc="gini, entropy or chiSquared."
    )


class VarianceParams(TreeParams):
    supportedImpurities: ClassVar[list[str]] = ["variance"]
    impurity: TypedParam[str] = _declare_variance_impurity()


class TreeClassifierParams(ClassImpurityParams):
    pruneTree: TypedParam[bool] = declare(
        default=False,
        check=checks.flag,
        doc="Whether to undo the splits whose leaves all predict one class. It flattens the "
        "probabilities.",
    )


class SingleTreeParams(TreeParams):
    contributionsCol: TypedParam[str] = declare_contributions_col()
    ccpAlpha: TypedParam[Any] = declare(
        default=0.0,
        check=_ccp_alpha,
        doc="Prune to the least impurity plus this much for each leaf; 'aic' lets AIC choose it.",
    )


class ForestParams(TreeParams):
    supportedFeatureSubsetStrategies: ClassVar[list[str]] = list(SUBSETS)
    subsamplingRate: TypedParam[float] = _declare_subsampling_rate()
    featureSubsetStrategy: TypedParam[str] = _declare_subset_strategy(
        "sqrt for classes, half for a random forest of numbers, and all for extra trees of numbers "
        "or a forest of one tree"
    )
    contributionsCol: TypedParam[str] = declare_contributions_col()
    maxDepth: TypedParam[int] = declare_max_depth(
        -1,
        " If it and minInstancesPerNode are unset, the trees are cut back to a depth of 12, 8 or 5 "
        "where that clearly lowers the out-of-bag error.",
    )
    numTrees: TypedParam[int] = declare(
        default=100, check=Number(1, 100_000, whole=True), doc="How many trees to grow."
    )
    bootstrap: TypedParam[bool] = declare(
        default=True, check=checks.flag, doc="Whether rows are drawn with replacement."
    )
    computeOutOfBag: TypedParam[bool] = declare(
        default=False, check=checks.flag, doc="Whether to take one more pass for outOfBagScore."
    )


class ExtraTreesParams(ForestParams):
    bootstrap: TypedParam[bool] = declare(
        default=False, check=checks.flag, doc="Whether rows are drawn with replacement."
    )


class BoostingParams(TreeParams, ValidationParams):
    supportedImpurities: ClassVar[list[str]] = ["variance"]
    supportedFeatureSubsetStrategies: ClassVar[list[str]] = list(SUBSETS)
    maxIter: TypedParam[int] = declare_rounds()
    subsamplingRate: TypedParam[float] = _declare_subsampling_rate()
    featureSubsetStrategy: TypedParam[str] = _declare_subset_strategy("all")
    impurity: TypedParam[str] = _declare_variance_impurity()
    contributionsCol: TypedParam[str] = declare_contributions_col()
    maxDepth: TypedParam[int] = declare_max_depth(-1)
    maxLeaves: TypedParam[int | None] = declare(
        default=None,
        check=Number(2, UNLIMITED, whole=True),
        doc="The most leaves of a tree, which takes its best splits first. If unset, 31 without a "
        "maxDepth and no limit with one.",
    )
    stepSize: TypedParam[float] = declare(
        default=0.1,
        check=SHARE,
        doc="Shrinks what each tree adds. A tree that gains far more than noise would may take "
        "twice this step, and the first tree of a short run is hardly shrunk.",
    )
    l2: TypedParam[float] = declare(
        default=1.0,
        check=Number(0, 1e15),
        doc="The L2 penalty on leaf values: added to a leaf's curvature, times the median weight, "
        "and under the Poisson loss times the label that stands for one event.",
    )
    monotoneConstraints: TypedParam[Any] = declare(
        default=None,
        check=_monotone_constraints,
        doc="1 where the margin may only rise with a feature, -1 only fall: a dict by feature "
        "name, or a list with a 1, 0 or -1 for each.",
    )
    validationTol: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="A round improves the held-out loss only if it beats the best by this share of it.",
    )


class GBTClassifierParams(BoostingParams, ClassifierParams):
    supportedLossTypes: ClassVar[list[str]] = list(BOOSTED_CLASSIFICATION_LOSSES)
    lossType: TypedParam[str] = declare(
        default="logistic",
        check=OneOf(*BOOSTED_CLASSIFICATION_LOSSES),
        doc="logistic, which is the softmax for more than two classes, or exponential.",
    )


class GBTRegressorParams(BoostingParams):
    supportedLossTypes: ClassVar[list[str]] = list(BOOSTED_REGRESSION_LOSSES)
    lossType: TypedParam[str] = declare(
        default="squared",
        check=OneOf(*BOOSTED_REGRESSION_LOSSES),
        doc=f"One of {', '.join(BOOSTED_REGRESSION_LOSSES)}.",
    )
    quantile: TypedParam[float] = declare(
        default=0.5,
        check=Number(1e-6, 1 - 1e-6),
        doc="For the quantile loss, the share of the labels to lie below the prediction.",
    )
    huberDelta: TypedParam[float | None] = declare(
        default=None,
        check=Number(0, above_low=True),
        doc="The error at which the huber loss turns straight. If unset, twice the label's median "
        "absolute deviation.",
    )


class DecisionTreeRegressorParams(SingleTreeParams, VarianceParams):
    varianceCol: TypedParam[str] = declare(
        default="", check=checks.text, doc="An output column of the label's variance in the leaf."
    )
