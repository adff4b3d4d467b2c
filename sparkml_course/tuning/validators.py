"""The validators and their models."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from pyspark.sql import DataFrame

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.nesting import all_within, value_of
from sparkml_course.base.pyspark_bases import Estimator
from sparkml_course.data.columns.schema import Holdout
from sparkml_course.data.folds import FoldPlan, holdout_by
from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import KEY, check_frame
from sparkml_course.engine.frames.identity import with_fixed_partitions
from sparkml_course.errors import InputError
from sparkml_course.tuning import CrossValidatorModel, TrainValidationSplitModel, unfolded
from sparkml_course.tuning.evaluators import is_classifier, last_stage
from sparkml_course.tuning.models import TunedModel
from sparkml_course.tuning.params import (
    CRITERIA,
    FoldParams,
    SplitParams,
    ValidatorParams,
    last_stages,
)
from sparkml_course.tuning.plan import Findings, Plan
from sparkml_course.tuning.refitted import PART, with_keys_for, with_parts
from sparkml_course.tuning.search import search


class _Validator(ValidatorParams, Estimator[Any]):
    _model_type: ClassVar[type[TunedModel]]

    @abstractmethod
    def _folding(self, column: Holdout | None) -> FoldPlan: ...

    def _search(self, dataset: DataFrame, plan: Plan) -> Findings:
        return search(dataset, plan)

    def _plan(self) -> Plan:
        if (estimator := self._value(self.estimator)) is None:
            raise InputError(f"{type(self).__name__} needs an estimator.")
        known = {inner.uid for inner in all_within(estimator)}
        for own in self._grid():
            inner = (
                v for value in own.values() for v in (value if isinstance(value, list) else [value])
            )
            known |= {stage.uid for v in inner if hasattr(v, "uid") for stage in all_within(v)}
            if stray := next((param for param in own if param.parent not in known), None):
                raise InputError(
                    f"The grid's {stray.name} is not a Param of this estimator or its stages."
                )
        lasts = list(map(last_stage, last_stages(self)))
        roles = {
            name: next(filter(None, (value_of(own, name) for own in (self, *lasts))), None)
            for name in ("idCol", "groupCol", "timeCol")
        }
        # Our estimators are told of those columns, since they may hold out rows of their own.
        grid = [
            {own.getParam(role): name for role, name in roles.items() if name} | setting
            if isinstance(own, SupervisedEstimator)
            else setting
            for own, setting in zip(lasts, self._grid(), strict=True)
        ]
        last = lasts[0]
        stratifies = self._value(self.stratify)
        folding = self._folding(holdout_by(roles["groupCol"], roles["timeCol"]))
        if stratifies and (folding.column or not is_classifier(last)):
            raise InputError("stratify needs a classifier, and no groupCol, timeCol or foldCol.")
        return Plan(
            estimator,
            grid,
            None if value_of(self, "selection") in CRITERIA else self._evaluator(),
            folding,
            is_classifier(last) and not folding.column if stratifies is None else stratifies,
            roles["idCol"],
            self._choose,
            parallelism=self._value(self.parallelism),
            keeps_models=self._value(self.collectSubModels),
        )

    def assignFolds(self, dataset: DataFrame, outputCol: str = "fold") -> DataFrame:
        """Add the number of the fold that judges each row, or -1 where none does.

        A row keeps its fold however the result is read again.
        """
        check_frame(dataset)
        plan = self._plan()
        parted, folds = with_parts(with_keys_for(dataset, plan, is_snapshot=False), plan)
        number = parted[PART].cast("int") - folds.splits[0].judged
        assigned = parted.withColumn(outputCol, number).drop(PART, KEY, derived_columns.NOTHING)
        return assigned if plan.id_name or plan.folding.column else with_fixed_partitions(assigned)

    def _fit(self, dataset: DataFrame) -> Any:
        return self._model_of(self._search(dataset, self._plan()))

    def _model_of(self, found: Findings) -> Any:
        model: Any = self._copyValues(self._model_type()._resetUid(self.uid))
        if value_of(self, "selection") not in CRITERIA:
            model._set(evaluator=self._evaluator())
        model._restore_notes(
            {"scores": [s.held_out for s in found.by_split], "method": found.method}
        )
        model._restore_parts({"bestModel": found.best_model})
        if self._value(self.collectSubModels):
            models = [scores.models for scores in found.by_split]
            vars(model)["subModels"] = models if self.hasParam("numFolds") else models[0]
        return model


class CrossValidator(FoldParams, _Validator):
    """Scores each setting on every fold, and fits the best on all the rows.

    >>> from sparkml_course.classification import KNNClassifier
    >>> from sparkml_course.tuning import ParamGridBuilder
    >>> frame = spark.createDataFrame([(i, i // 20 % 2) for i in range(200)], ["x", "label"])
    >>> knn = KNNClassifier(featureCols=["x"])
    >>> grid = ParamGridBuilder().addGrid(knn.k, [5, 99]).build()
    >>> CrossValidator(estimator=knn, estimatorParamMaps=grid).fit(frame).bestParams
    {'k': 5}
    """

    _model_type = CrossValidatorModel

    def _folding(self, column: Holdout | None) -> FoldPlan:
        if name := self._value(self.foldCol):
            column = Holdout(name, "number")
        return FoldPlan(self._value(self.numFolds), self._value(self.seed), column)

    def _search(self, dataset: DataFrame, plan: Plan) -> Findings:
        selection, leaves_one_out = self._value(self.selection), self._value(self.leaveOneOut)
        if leaves_one_out and (selection != "best" or plan.folding.column):
            raise InputError(
                "leaveOneOut takes selection='best', and no groupCol, timeCol or foldCol."
            )
        if selection in CRITERIA:
            return unfolded.search_by_criterion(dataset, plan, selection)
        return (unfolded.search_leaving_one_out if leaves_one_out else search)(dataset, plan)


class TrainValidationSplit(SplitParams, _Validator):
    """Scores each setting on one held-out part, and fits the best on all the rows.

    >>> from sparkml_course.regression import RidgeRegression
    >>> frame = spark.createDataFrame([(i, 2.0 * i) for i in range(40)], ["x", "label"])
    >>> ridge = RidgeRegression(featureCols=["x"])
    >>> grid = [{ridge.regParam: strength} for strength in (1.0, 0.01)]
    >>> TrainValidationSplit(estimator=ridge, estimatorParamMaps=grid).fit(frame).bestParams
    {'regParam': 0.01}
    """

    _model_type = TrainValidationSplitModel

    def _folding(self, column: Holdout | None) -> FoldPlan:
        return FoldPlan(2, self._value(self.seed), column, train_share=self._value(self.trainRatio))


def score_settings(
    validator: _Validator, dataset: DataFrame, shares: Sequence[float] = ()
) -> Findings:
    """Score a validator's settings, on these shares of the training rows, and refit none."""
    return search(dataset, replace(validator._plan(), choose=None, shares=shares))


def fit_without_refit(validator: _Validator, dataset: DataFrame) -> TunedModel:
    """Return a validator's model with its results, and without a `bestModel`."""
    return validator._model_of(score_settings(validator, dataset))
