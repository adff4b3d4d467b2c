"""Bagging, voting and stacking, for classes and for numbers alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.ml import Pipeline

from sparkml_course.base import checks
from sparkml_course.base.checks import Number
from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.nesting import (
    an_estimator,
    gives_probabilities,
    some_estimators,
    stages_of,
)
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.core.state import State
from sparkml_course.data.columns.schema import Holdout
from sparkml_course.data.folds import FoldPlan, holdout_by
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble.base import EnsembleEstimator, EnsembleModel, EnsembleParams
from sparkml_course.models.ensemble.core.bagging import BagSettings, fit_bagging
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter
from sparkml_course.models.ensemble.core.stacking import fit_stacking, fit_voting

_SHARE = Number(0, 1, above_low=True)
_NESTED_SALT = 0x0FF01D  # these folds may lie inside a validator's


def require_probabilities(learners: Sequence[Any], remedy: str = "") -> None:
    for learner in learners:
        if not gives_probabilities(learner):
            name = type(stages_of(learner)[-1]).__name__
            raise InputError(
                f"{name} gives no probabilities. Wrap it in a CalibratedClassifier{remedy}."
            )


class OneLearnerParams(EnsembleParams):
    estimator: TypedParam[Any] = declare(
        default=None, check=an_estimator, doc="What each member is: ours, MLlib's or a Pipeline."
    )

    def _usual_members(self) -> list[Any]:
        return []

    def _members(self) -> list[Any]:
        given = self._value(self.estimator)
        return [given] if given else self._usual_members()


class SeveralLearnersParams(EnsembleParams):
    _has_one_model_each = True

    estimators: TypedParam[list[Any] | None] = declare(
        default=None,
        check=some_estimators,
        doc="Ours, MLlib's or Pipelines. If unset, a linear model and a random forest.",
    )

    def _usual_members(self) -> list[Any]:
        return []

    def _members(self) -> list[Any]:
        return self._value(self.estimators) or self._usual_members()


class FoldedParams(EnsembleParams):
    numFolds: TypedParam[int] = declare(
        default=5, check=Number(2, 1000, whole=True), doc="For the out-of-fold predictions."
    )

    def _folds_column(self) -> Holdout | None:
        shared = self._shared()
        return holdout_by(shared.get("groupCol"), shared.get("timeCol"))

    def _folding(self, fitter: MemberFitter) -> FoldPlan:
        seed = self._value(self.seed) + _NESTED_SALT
        return FoldPlan(self._value(self.numFolds), seed, self._folds_column(), fitter.classes)


class MixtureModel(EnsembleModel):
    @property
    def memberWeights(self) -> list[float]:
        """Each member's say, in the order of `models`."""
        return self._fitted.state.weights.tolist()  # type: ignore[attr-defined]


class BaggingParams(OneLearnerParams):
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
        check=_SHARE,
        doc="The share of the columns, or a vector's slots, that each member sees.",
    )


class BaggingEstimator[M: SupervisedModel](BaggingParams, EnsembleEstimator[M]):
    def _combine(self, fitter: MemberFitter) -> State:
        params = (
            self.numEstimators,
            self.subsamplingRate,
            self.bootstrap,
            self.featureFraction,
            self.seed,
        )
        settings = BagSettings(*(self.getOrDefault(p.name) for p in params))
        (learner,) = self._learners()
        if settings.column_share < 1 and isinstance(learner, Pipeline):
            raise InputError(
                "featureFraction cannot reach into a Pipeline. Bag its last stage instead."
            )
        return fit_bagging(fitter, learner, settings)


class VotingParams(SeveralLearnersParams):
    weights: TypedParam[list[float] | None] = declare(
        default=None, check=checks.amounts, doc="One for each estimator. If unset, they are equal."
    )


class VotingEstimator[M: SupervisedModel](VotingParams, EnsembleEstimator[M]):
    def _rule(self) -> str:
        return "mean"

    def _combine(self, fitter: MemberFitter) -> State:
        learners = self._learners()
        weights = np.array(self._value(self.weights) or [1.0] * len(learners))
        if len(weights) != len(learners) or not weights.any():
            raise InputError(f"weights must hold {len(learners)} numbers, not all zero.")
        return fit_voting(fitter, learners, weights, self._rule())


class StackingParams(FoldedParams, SeveralLearnersParams):
    pass


class StackingEstimator[M: SupervisedModel](StackingParams, EnsembleEstimator[M]):
    def _combine(self, fitter: MemberFitter) -> State:
        if fitter.classes:
            require_probabilities(self._members())
        return fit_stacking(fitter, self._learners(), self._folding(fitter))
