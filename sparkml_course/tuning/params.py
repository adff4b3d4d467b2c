"""These are the Params of the validators, with what follows from them alone."""

from typing import Any

import numpy as np
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import Param

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.nesting import NestedStageParams, check_estimator, value_of
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.persistence import Persistent
from sparkml_course.numerics.matrices import Array
from sparkml_course.tuning import selection
from sparkml_course.tuning.evaluators import default_evaluator
from sparkml_course.tuning.grids import stages_under

CRITERIA = ("aic", "bic")


def _check_param_maps(value: Any) -> list[dict[Any, Any]]:
    is_dicts = isinstance(value, list | tuple) and all(isinstance(s, dict) for s in value)
    if not (is_dicts and value and all(isinstance(p, Param) for s in value for p in s)):
        raise ValueError("must be a list of dicts by Param, as ParamGridBuilder().build() gives")
    return [{p: v.item() if isinstance(v, np.generic) else v for p, v in s.items()} for s in value]


def _check_evaluator(value: Any) -> Evaluator:
    if not isinstance(value, Evaluator):
        raise ValueError("must be an evaluator")
    return value


class ValidatorParams(NestedStageParams, Persistent):
    """These are the Params that both validators and their models share."""

    estimator: TypedParam[Any] = declare(
        default=None,
        check=check_estimator,
        doc="The estimator or Pipeline to tune, from any library. It must be set.",
    )
    estimatorParamMaps: TypedParam[list[dict[Any, Any]] | None] = declare(
        default=None,
        check=_check_param_maps,
        doc="The settings to try, as ParamGridBuilder().build() returns them. If unset, the "
        "estimator is scored once, as it is.",
    )
    evaluator: TypedParam[Any] = declare(
        default=None,
        check=_check_evaluator,
        doc="The evaluator that scores each setting on the held-out rows. If unset, a regressor "
        "is scored by the metric that matches its loss. A classifier is scored by "
        "cross-entropy, or by accuracy if it gives no probabilities.",
    )
    seed: TypedParam[int] = declare(
        default=0,
        check=Number(whole=True),
        doc="The random seed that assigns rows or groups to folds.",
    )
    stratify: TypedParam[bool | None] = declare(
        default=None,
        check=checks.flag,
        doc="Whether every fold gets the same proportions of the classes. If unset, folds are "
        "stratified for a classifier, unless groupCol, timeCol or foldCol decides them.",
    )
    idCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A column of unique ids. A row's fold then depends on its id, and not on how the "
        "DataFrame is partitioned. If unset, the estimator's idCol is used, if it has one.",
    )
    groupCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A column of groups, such as customers. All the rows of a group are put in the same "
        "fold. If unset, the estimator's groupCol is used, if it has one.",
    )
    timeCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A column of times. Each split then trains on earlier rows and is scored on the "
        "period that follows. If unset, the estimator's timeCol is used, if it has one.",
    )
    parallelism: TypedParam[int] = declare(
        default=1,
        check=Number(1, whole=True),
        doc="The number of settings to fit and score at once, where each needs a DataFrame, as "
        "MLlib's estimators do. Fits that share one reading of the rows ignore it.",
    )
    collectSubModels: TypedParam[bool] = declare(
        default=False,
        check=checks.flag,
        doc="Whether to keep the model of every setting on every split, in subModels. This makes "
        "the search slower, and the models are not saved.",
    )

    def _grid(self) -> list[dict[Any, Any]]:
        return self._value(self.estimatorParamMaps) or [{}]

    def _evaluator(self) -> Any:
        if evaluator := self._value(self.evaluator):
            return evaluator
        first, *others = last_stages(self)
        return default_evaluator(first, others=others)

    def _metric(self) -> tuple[str, bool]:
        """Return the metric's name, and whether a larger value is better."""
        if (criterion := value_of(self, "selection")) in CRITERIA:
            return criterion, False
        evaluator = self._evaluator()
        return value_of(evaluator, "metricName") or "metric", evaluator.isLargerBetter()

    def _choose(self, scores: Array) -> int:
        """Return the index of the winning setting, given the (splits, settings) scores."""
        if value_of(self, "selection") == "oneStandardError":
            return selection.within_one_error(scores, self._metric()[1], self._grid())
        return selection.best_index(scores, self._metric()[1])


class FoldParams(ValidatorParams):
    """These are the Params of `CrossValidator` and its model."""

    numFolds: TypedParam[int] = declare(
        default=3,
        check=Number(2, 1000, whole=True),
        doc="The number of folds. Each setting is scored once on each fold.",
    )
    foldCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="A column that gives each row's fold, as a whole number from 0 to numFolds - 1. If it "
        "is empty, the validator assigns the folds.",
    )
    leaveOneOut: TypedParam[bool] = declare(
        default=False,
        check=checks.flag,
        doc="Whether to score each row by a model of all the other rows, instead of using folds. "
        "This takes one fit for each setting, and works only for ridge regression and nearest "
        "neighbours.",
    )
    selection: TypedParam[str] = declare(
        default="best",
        check=OneOf("best", "oneStandardError", *CRITERIA),
        doc="How the winning setting is chosen. 'best' takes the best mean score. "
        "'oneStandardError' takes the simplest setting whose mean is within one standard "
        "error of the best. 'aic' and 'bic' take the lowest information criterion; they use "
        "no folds, and work only for linear models.",
    )


class SplitParams(ValidatorParams):
    """These are the Params of `TrainValidationSplit` and its model."""

    trainRatio: TypedParam[float] = declare(
        default=0.75,
        check=Number(1e-6, 1 - 1e-6),
        doc="The fraction of the rows to train on. The other rows are held out to score the "
        "settings.",
    )


def last_stages(validator: ValidatorParams) -> list[Any]:
    """Return the stage that predicts, under each setting of a validator's grid."""
    estimator = validator._value(validator.estimator)
    return [stages_under(estimator, setting)[-1].copy(setting) for setting in validator._grid()]
