"""The Params of trees, forests and boosting."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from pyspark.ml.param import TypeConverters

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import (
    ClassifierParams,
    ExplainedParams,
    SupervisedParams,
    ValidationParams,
)
from sparkml_course.models.trees.core.settings import SUBSETS, UNLIMITED, TreeSettings

_DEFAULT_LEAVES = 31
_SHARE = Number(0, 1, above_low=True)


def declare_max_depth(default: int, more_doc: str = "") -> Any:
    doc = "The most splits from the root to a leaf; -1 for no limit." + more_doc
    return declare(default=default, check=Number(-1, UNLIMITED, whole=True), doc=doc)


def _subset_strategy(value: Any) -> str:
    text = str(value).lower()
    if text in SUBSETS or (text.isdigit() and int(text)):
        return text
    if text.replace(".", "", 1).isdigit() and 0 < float(text) <= 1:
        return text
    raise ValueError(f"must be one of {', '.join(SUBSETS)}, a count, or a share in (0, 1]")


def _penalty(value: Any) -> Any:
    return OneOf("aic")(value) if isinstance(value, str) else Number(0)(value)


def _signs(value: Any) -> Any:
    """A mapping becomes pairs."""
    listed = list(value.items()) if isinstance(value, Mapping) else TypeConverters.toList(value)
    sign = Number(-1, 1, whole=True)
    if listed and isinstance(listed[0], list | tuple):
        return [[checks.text(name), sign(given)] for name, given in listed]
    return list(map(sign, listed))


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

    def _settings(self) -> TreeSettings:
        depth = self._value(self.maxDepth)
        return TreeSettings(
            impurity=self.getOrDefault("impurity"),
            max_depth=UNLIMITED if depth < 0 else depth,
            max_bins=self._value(self.maxBins),
            min_rows=self._value(self.minInstancesPerNode),
            min_weight_share=self._value(self.minWeightFractionPerNode),
            min_gain=self._value(self.minInfoGain),
            seed=self._value(self.seed),
            memory_bytes=self._value(self.maxMemoryInMB) << 20,
        )


class ClassImpurityParams(TreeParams, ClassifierParams):
    supportedImpurities: ClassVar[list[str]] = ["gini", "entropy", "chiSquared"]
    impurity: TypedParam[str] = declare(
        default="gini", check=OneOf(*supportedImpurities), doc="gini, entropy or chiSquared."
    )


class VarianceParams(TreeParams):
    supportedImpurities: ClassVar[list[str]] = ["variance"]
    impurity: TypedParam[str] = declare(
        default="variance", check=OneOf("variance"), doc="Only variance."
    )


class MergingParams(ClassImpurityParams):
    pruneTree: TypedParam[bool] = declare(
        default=False,
        check=checks.flag,
        doc="Whether to undo the splits whose leaves all predict one class. It flattens the "
        "probabilities.",
    )


class SingleTreeParams(TreeParams, ExplainedParams):
    ccpAlpha: TypedParam[Any] = declare(
        default=0.0,
        check=_penalty,
        doc="Prune to the least impurity plus this much for each leaf; 'aic' lets AIC choose it.",
    )

    def _alpha(self) -> float | None:
        return None if (alpha := self._value(self.ccpAlpha)) == "aic" else alpha


class SampledParams(TreeParams, ExplainedParams):
    supportedFeatureSubsetStrategies: ClassVar[list[str]] = list(SUBSETS)
    subsamplingRate: TypedParam[float] = declare(
        default=1.0, check=_SHARE, doc="The share of the rows that is drawn for each tree."
    )
    featureSubsetStrategy: TypedParam[str] = declare(
        default="auto",
        check=_subset_strategy,
        doc="How many features a node tries: all, sqrt, log2, onethird, a count or a share. 'auto' "
        "is sqrt in a forest of classes, half in a random forest of numbers, and else all.",
    )

    def _usual_subset(self) -> str:
        return "all"

    def _settings(self) -> TreeSettings:
        subset = self._value(self.featureSubsetStrategy)
        subset = self._usual_subset() if subset == "auto" else subset
        return replace(super()._settings(), subset=subset, rate=self._value(self.subsamplingRate))


class ForestParams(SampledParams):
    _is_random: ClassVar[bool] = False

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

    def _usual_subset(self) -> str:
        if self._value(self.numTrees) == 1:
            return "all"
        if isinstance(self, ClassifierParams):
            return "sqrt"
        return "all" if self._is_random else "0.5"

    def _settings(self) -> TreeSettings:
        settings = super()._settings()
        return replace(
            settings,
            trees=self._value(self.numTrees),
            bootstrap=self._value(self.bootstrap),
            is_random=self._is_random,
            chooses_depth=not (self.isSet(self.maxDepth) or settings.min_rows),
        )


class ExtraTreesParams(ForestParams):
    _is_random = True

    bootstrap: TypedParam[bool] = declare(
        default=False, check=checks.flag, doc="Whether rows are drawn with replacement."
    )


class RoundsParams(TreeParams):
    maxIter: TypedParam[int] = declare(
        default=100, check=Number(1, 1_000_000, whole=True), doc="The most rounds of boosting."
    )
    stepSize: TypedParam[float] = declare(
        default=0.2, check=_SHARE, doc="Shrinks what each tree adds."
    )

    def _settings(self) -> TreeSettings:
        rounds, step = self._value(self.maxIter), self._value(self.stepSize)
        return replace(super()._settings(), trees=rounds, step_size=step)


class BoostingParams(RoundsParams, SampledParams, VarianceParams, ValidationParams):
    maxDepth: TypedParam[int] = declare_max_depth(-1)
    maxLeaves: TypedParam[int | None] = declare(
        default=None,
        check=Number(2, UNLIMITED, whole=True),
        doc="The most leaves of a tree, which takes its best splits first. If unset, 31 without a "
        "maxDepth and no limit with one.",
    )
    stepSize: TypedParam[float] = declare(
        default=0.1,
        check=_SHARE,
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
        check=_signs,
        doc="1 where the margin may only rise with a feature, -1 only fall: a dict by feature "
        "name, or a list with a 1, 0 or -1 for each.",
    )
    validationTol: TypedParam[float] = declare(
        default=0.0,
        check=Number(0),
        doc="A round improves the held-out loss only if it beats the best by this share of it.",
    )

    def _settings(self) -> TreeSettings:
        usual_leaves = _DEFAULT_LEAVES if self._value(self.maxDepth) < 0 else UNLIMITED
        return replace(
            super()._settings(),
            max_leaves=self._value(self.maxLeaves) or usual_leaves,
            l2=self._value(self.l2),
            monotone=self._value(self.monotoneConstraints) or (),
            held_out_fraction=self._value(self.validationFraction),
            patience=self._value(self.patience),
            tolerance=self._value(self.validationTol),
        )
