"""These are the Params of bagging, voting, stacking, calibration and AdaBoost."""

from typing import Any

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.nesting import Nesting, an_estimator, some_estimators
from sparkml_course.base.params import DeclaredParams, TypedParam, declare
from sparkml_course.base.shared_params import (
    ClassifierParams,
    SupervisedParams,
    declare_contributions_col,
)
from sparkml_course.models.trees.core.adaboost import R2_LOSSES
from sparkml_course.models.trees.params import (
    SHARE,
    ClassImpurityParams,
    TreeParams,
    VarianceParams,
    declare_max_depth,
    declare_rounds,
)


class OneMemberParams(Nesting, SupervisedParams):
    """These Params name the one estimator that every member is made from."""

    estimator: TypedParam[Any] = declare(
        default=None, check=an_estimator, doc="What each member is: ours, MLlib's or a Pipeline."
    )


class SeveralMembersParams(Nesting, SupervisedParams):
    """These Params name an estimator for each member."""

    estimators: TypedParam[list[Any] | None] = declare(
        default=None,
        check=some_estimators,
        doc="Ours, MLlib's or Pipelines. If unset, a linear model and a random forest.",
    )


class OutOfFoldParams(DeclaredParams):
    numFolds: TypedParam[int] = declare(
        default=5, check=Number(2, 1000, whole=True), doc="For the out-of-fold predictions."
    )


class BaggingParams(OneMemberParams):
    numEstimators: TypedParam[int] = declare(
        default=10, check=Number(1, 10_000, whole=True), doc="How many members."
    )
    subsamplingRate: TypedParam[float] = declare(
        default=1.0, check=Number(1e-6, 1), doc="The share of the rows that each member draws."
    )
    bootstrap: TypedParam[bool] = declare(
        default=True,
        check=checks.flag,
        doc="Whether rows are drawn with replacement; if not, it is pasting.",
    )
    featureFraction: TypedParam[float] = declare(
        default=1.0,
        check=SHARE,
        doc="The share of the columns, or a vector's slots, that each member sees.",
    )


class VotingParams(SeveralMembersParams):
    weights: TypedParam[list[float] | None] = declare(
        default=None, check=checks.amounts, doc="One for each estimator. If unset, they are equal."
    )


class VotingClassifierParams(VotingParams, ClassifierParams):
    voting: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", "soft", "hard"),
        doc="'soft' averages probabilities, 'hard' counts predictions; 'auto' is soft if it can.",
    )


class CalibratedParams(OneMemberParams, OutOfFoldParams, ClassifierParams):
    method: TypedParam[str] = declare(
        default="sigmoid",
        check=OneOf("sigmoid", "isotonic"),
        doc="Platt's sigmoid; or any rising curve, which wants a thousand rows or more.",
    )


class AdaBoostParams(OneMemberParams, TreeParams):
    maxIter: TypedParam[int] = declare_rounds()
    stepSize: TypedParam[float] = declare(
        default=0.2, check=SHARE, doc="The learning rate, which multiplies each member's weight."
    )


class AdaBoostClassifierParams(AdaBoostParams, ClassImpurityParams):
    maxDepth: TypedParam[int] = declare_max_depth(5)
    contributionsCol: TypedParam[str] = declare_contributions_col()


class AdaBoostRegressorParams(AdaBoostParams, VarianceParams):
    maxDepth: TypedParam[int] = declare_max_depth(8)
    lossType: TypedParam[str] = declare(
        default="linear",
        check=OneOf(*R2_LOSSES),
        doc="What a row's error, as a share of the largest, costs: linear, square or exponential.",
    )
