"""These are the Params of the validators, with what follows from them alone."""

from typing import Any

import numpy as np
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import Param

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.nesting import Nesting, an_estimator, value_of
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.persistence import Persistent
from sparkml_course.numerics.matrices import Array
from sparkml_course.tuning import choosing
from sparkml_course.tuning.evaluators import usual_evaluator
from sparkml_course.tuning.grids import stages_under

CRITERIA = ("aic", "bic")


def _a_grid(value: Any) -> list[dict[Any, Any]]:
    is_list = isinstance(value, list | tuple) and value
    if not (
        is_list and all(isinstance(s, dict) and all(isinstance(p, Param) for p in s) for s in value)
    ):
        raise ValueError("must be a list of dicts by Param, as ParamGridBuilder().build() gives")
    return [
        {p: v.item() if isinstance(v, np.generic) else v for p, v in own.items()} for own in value
    ]


def _an_evaluator(value: Any) -> Evaluator:
    if not isinstance(value, Evaluator):
        raise ValueError("must be an evaluator")
    return value


class ValidatorParams(Nesting, Persistent):
    estimator: TypedParam[Any] = declare(
        default=None, check=an_estimator, doc="Any estimator, or a Pipeline."
    )
    estimatorParamMaps: TypedParam[list[dict[Any, Any]] | None] = declare(
        default=None, check=_a_grid, doc="The settings to try. If unset, only the estimator's own."
    )
    evaluator: TypedParam[Any] = declare(
        default=None,
        check=_an_evaluator,
        doc="If unset, a regressor's own loss; for a classifier, cross-entropy, or accuracy where "
        "there are no probabilities.",
    )
    seed: TypedParam[int] = declare(default=0, check=Number(whole=True), doc="Seeds the folds.")
    stratify: TypedParam[bool | None] = declare(
        default=None,
        check=checks.flag,
        doc="Whether each class is shared out evenly. If unset, for a classifier.",
    )
    idCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A unique id that the folds follow. If unset, the estimator's.",
    )
    groupCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="Keeps each group in one fold. If unset, the estimator's.",
    )
    timeCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="Trains only on earlier rows. If unset, the estimator's.",
    )
    parallelism: TypedParam[int] = declare(
        default=1, check=Number(1, whole=True), doc="How many fits of another library run at once."
    )
    collectSubModels: TypedParam[bool] = declare(
        default=False, check=checks.flag, doc="Whether to keep every model, which is slower."
    )

    def _grid(self) -> list[dict[Any, Any]]:
        return self._value(self.estimatorParamMaps) or [{}]

    def _evaluator(self) -> Any:
        if evaluator := self._value(self.evaluator):
            return evaluator
        first, *others = last_stages(self)
        return usual_evaluator(first, rivals=others)

    def _metric(self) -> tuple[str, bool]:
        """Its name, and whether larger is better."""
        if (selection := value_of(self, "selection")) in CRITERIA:
            return selection, False
        return value_of(
            self._evaluator(), "metricName"
        ) or "metric", self._evaluator().isLargerBetter()

    def _choose(self, scores: Array) -> int:
        if value_of(self, "selection") == "oneStandardError":
            return choosing.within_one_error(scores, self._metric()[1], self._grid())
        return choosing.best_place(scores, self._metric()[1])


class FoldParams(ValidatorParams):
    numFolds: TypedParam[int] = declare(
        default=3, check=Number(2, 1000, whole=True), doc="How many folds."
    )
    foldCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="Each row's fold, from 0 to numFolds - 1, if it is given.",
    )
    leaveOneOut: TypedParam[bool] = declare(
        default=False,
        check=checks.flag,
        doc="Instead of folds, for ridge regression and nearest neighbours.",
    )
    selection: TypedParam[str] = declare(
        default="best",
        check=OneOf("best", "oneStandardError", *CRITERIA),
        doc="'best' mean; the simplest within 'oneStandardError' of it; or, for linear models and "
        "without folds, the least 'aic' or 'bic'.",
    )


class SplitParams(ValidatorParams):
    trainRatio: TypedParam[float] = declare(
        default=0.75, check=Number(1e-6, 1 - 1e-6), doc="The share of the rows to train on."
    )


def last_stages(validator: ValidatorParams) -> list[Any]:
    """Return the stage that predicts, under each setting of a validator's grid."""
    estimator = validator._value(validator.estimator)
    return [stages_under(estimator, setting)[-1].copy(setting) for setting in validator._grid()]
