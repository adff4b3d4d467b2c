"""These are the Params of bagging, voting, stacking, calibration and AdaBoost."""

from typing import Any

from sparkml_course.base import checks, shared_params
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.nesting import NestedStageParams, check_estimator, check_estimators
from sparkml_course.base.params import DeclaredParams, TypedParam, declare
from sparkml_course.models.trees import params as tree_params
from sparkml_course.models.trees.core.adaboost import R2_LOSSES


class OneMemberParams(NestedStageParams, shared_params.SupervisedParams):
    """These Params name the one estimator that every member is made from."""

    estimator: TypedParam[Any] = declare(
        default=None,
        check=check_estimator,
        doc="The estimator that each member is fitted with. It may be from this library or MLlib, "
        "or a Pipeline. If unset, bagging and AdaBoost use decision trees, and calibration "
        "uses a LinearSVC.",
    )


class SeveralMembersParams(NestedStageParams, shared_params.SupervisedParams):
    """These Params name an estimator for each member."""

    estimators: TypedParam[list[Any] | None] = declare(
        default=None,
        check=check_estimators,
        doc="The estimators to combine, one for each member. They may be from this library or "
        "MLlib, or Pipelines. If unset, they are a linear model and a random forest.",
    )


class OutOfFoldParams(DeclaredParams):
    """These are the Params of the ensembles that learn from out-of-fold predictions."""

    numFolds: TypedParam[int] = declare(
        default=5,
        check=Number(2, 1000, whole=True),
        doc="The number of folds for the out-of-fold predictions. Each estimator is fitted once "
        "for each fold, and once more on all the rows. The folds follow groupCol or timeCol "
        "if one is set.",
    )


class BaggingParams(OneMemberParams):
    """These are the Params of bagging."""

    numEstimators: TypedParam[int] = declare(
        default=10,
        check=Number(1, 10_000, whole=True),
        doc="The number of members to fit and average.",
    )
    subsamplingRate: TypedParam[float] = declare(
        default=1.0,
        check=Number(1e-6, 1),
        doc="The expected number of rows that each member draws, as a fraction of all the rows.",
    )
    bootstrap: TypedParam[bool] = declare(
        default=True,
        check=checks.flag,
        doc="Whether each member draws its rows with replacement. Drawing without replacement is "
        "known as pasting.",
    )
    featureFraction: TypedParam[float] = declare(
        default=1.0,
        check=tree_params.FRACTION,
        doc="The fraction of the feature columns, or of a feature vector's slots, that each "
        "member is fitted on. It must be 1 if the estimator is a Pipeline.",
    )


class VotingParams(SeveralMembersParams):
    """These are the Params of voting."""

    weights: TypedParam[list[float] | None] = declare(
        default=None,
        check=checks.amounts,
        doc="A non-negative weight for each estimator, in the same order. The weights are scaled "
        "to sum to one. If unset, they are equal.",
    )


class StackingParams(SeveralMembersParams, OutOfFoldParams):
    """These are the Params of stacking."""


class VotingClassifierParams(VotingParams, shared_params.ClassifierParams):
    """These are the Params of `VotingClassifier` and its model."""

    voting: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", "soft", "hard"),
        doc="How the members are combined. 'soft' averages their probabilities, and 'hard' counts "
        "their predicted classes. 'auto' is soft if every member gives probabilities, and "
        "otherwise hard.",
    )


class CalibratedParams(OneMemberParams, OutOfFoldParams, shared_params.ClassifierParams):
    """These are the Params of `CalibratedClassifier` and its model."""

    method: TypedParam[str] = declare(
        default="sigmoid",
        check=OneOf("sigmoid", "isotonic"),
        doc="The curve that maps scores to probabilities. 'sigmoid' is Platt scaling. 'isotonic' "
        "fits any non-decreasing curve, and needs about a thousand rows or more.",
    )


class AdaBoostParams(OneMemberParams, tree_params.TreeParams):
    """These are the Params of both kinds of AdaBoost."""

    maxIter: TypedParam[int] = tree_params.declare_rounds()
    stepSize: TypedParam[float] = declare(
        default=0.2,
        check=tree_params.FRACTION,
        doc="The learning rate, which multiplies each member's weight. A smaller rate needs more "
        "rounds.",
    )


class AdaBoostClassifierParams(AdaBoostParams, tree_params.ClassImpurityParams):
    """These are the Params of `AdaBoostClassifier` and its model."""

    maxDepth: TypedParam[int] = tree_params.declare_max_depth(5)
    contributionsCol: TypedParam[str] = shared_params.declare_contributions_col()


class AdaBoostRegressorParams(AdaBoostParams, tree_params.VarianceParams):
    """These are the Params of `AdaBoostRegressor` and its model."""

    maxDepth: TypedParam[int] = tree_params.declare_max_depth(8)
    lossType: TypedParam[str] = declare(
        default="linear",
        check=OneOf(*R2_LOSSES),
        doc="The loss that decides how much weight a row gains in a round. It is a function of "
        "the row's absolute error, divided by the largest such error.",
    )
