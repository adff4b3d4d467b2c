"""The validators and their models."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import Param
from pyspark.sql import DataFrame

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.nesting import Nesting, all_within, an_estimator, value_of
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.persistence import Persistent
from sparkml_course.base.pyspark_bases import Estimator, Model
from sparkml_course.data.columns.schema import Holdout
from sparkml_course.data.folds import FoldPlan, holdout_by
from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import KEY, check_frame
from sparkml_course.engine.frames.identity import with_fixed_partitions
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array
from sparkml_course.tuning import choosing, unfolded
from sparkml_course.tuning.evaluators import is_classifier, last_stage, usual_evaluator
from sparkml_course.tuning.grids import stages_under
from sparkml_course.tuning.plan import Findings, Plan
from sparkml_course.tuning.refitted import PART, with_keys_for, with_parts
from sparkml_course.tuning.search import search

_CRITERIA = ("aic", "bic")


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


class _ValidatorParams(Nesting, Persistent):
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

    def _last_stages(self) -> list[Any]:
        """Return the stage that predicts, under each setting."""
        estimator = self._value(self.estimator)
        return [stages_under(estimator, own)[-1].copy(own) for own in self._grid()]

    def _evaluator(self) -> Any:
        if evaluator := self._value(self.evaluator):
            return evaluator
        first, *others = self._last_stages()
        return usual_evaluator(first, rivals=others)

    def _metric(self) -> tuple[str, bool]:
        """Its name, and whether larger is better."""
        if (selection := value_of(self, "selection")) in _CRITERIA:
            return selection, False
        return value_of(
            self._evaluator(), "metricName"
        ) or "metric", self._evaluator().isLargerBetter()

    def _choose(self, scores: Array) -> int:
        if value_of(self, "selection") == "oneStandardError":
            return choosing.within_one_error(scores, self._metric()[1], self._grid())
        return choosing.best_place(scores, self._metric()[1])


class _TunedModel(_ValidatorParams, Model):
    bestModel: ClassVar[Any]
    subModels: ClassVar[Any] = None

    def _evaluator(self) -> Any:
        """A model notes its evaluator, unless 0.3.0 saved it, which judged regressors by RMSE."""
        estimator = self._value(self.estimator)
        return self._value(self.evaluator) or usual_evaluator(
            estimator, None if is_classifier(estimator) else "rmse"
        )

    def _notes_to_save(self) -> dict[str, Any]:
        scores = [[None if np.isnan(s) else s for s in own] for own in self._scores.tolist()]
        return {"scores": scores, "method": self.method}

    def _restore_notes(self, notes: dict[str, Any]) -> None:
        self._scores, self.method = np.array(notes["scores"], float), notes["method"]

    def _parts_to_save(self) -> dict[str, Any]:
        return {"bestModel": self.bestModel}

    def _restore_parts(self, parts: dict[str, Any]) -> None:
        vars(self)["bestModel"] = parts["bestModel"]

    def copy(self, extra: Any = None) -> Any:
        other = super().copy(extra)
        vars(other)["bestModel"] = self.bestModel.copy(extra)
        return other

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self.bestModel.transform(dataset)

    @property
    def bestIndex(self) -> int:
        return self._choose(self._scores)

    @property
    def bestParams(self) -> dict[str, Any]:
        return self._named()[self.bestIndex]

    def _named(self) -> list[dict[str, Any]]:
        """A Param's name alone, unless several stages vary one of that name."""
        params = {param for own in self._grid() for param in own}
        names = [param.name for param in params]
        return [
            {p.name if names.count(p.name) == 1 else str(p): value for p, value in own.items()}
            for own in self._grid()
        ]

    @property
    def results(self) -> pd.DataFrame:
        """A row for each setting, in the grid's order."""
        scores, (name, is_larger_better) = self._scores, self._metric()
        table = pd.DataFrame(self._named(), range(scores.shape[1]))
        table[name] = scores.mean(axis=0)
        if len(scores) > 1:
            table["standardError"] = scores.std(axis=0, ddof=1) / np.sqrt(len(scores))
        ranks = table[name].rank(method="min", ascending=not is_larger_better, na_option="bottom")
        table["rank"], table["chosen"] = ranks.astype(int), table.index == self.bestIndex
        folds = {f"fold{number}": own for number, own in enumerate(scores) if len(scores) > 1}
        return table.assign(**folds)

    def __repr__(self) -> str:
        if "bestModel" not in vars(self):
            return super().__repr__()
        score = f"{self._metric()[0]}={self._scores.mean(axis=0)[self.bestIndex]:.6g}"
        return f"{type(self).__name__}: {score} at {self.bestParams}, by {self.bestModel!r}"


class _Validator(_ValidatorParams, Estimator[Any]):
    _model_type: ClassVar[type[_TunedModel]]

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
        lasts = list(map(last_stage, self._last_stages()))
        roles = {
            name: next(filter(None, (value_of(own, name) for own in (self, *lasts))), None)
            for name in ("idCol", "groupCol", "timeCol")
        }
        # Our estimators are told of those columns, since they may hold out rows of their own.
        grid = [
            {own.getParam(role): name for role, name in roles.items() if name} | declare
            if isinstance(own, SupervisedEstimator)
            else declare
            for own, declare in zip(lasts, self._grid(), strict=True)
        ]
        last = lasts[0]
        stratifies = self._value(self.stratify)
        folding = self._folding(holdout_by(roles["groupCol"], roles["timeCol"]))
        if stratifies and (folding.column or not is_classifier(last)):
            raise InputError("stratify needs a classifier, and no groupCol, timeCol or foldCol.")
        return Plan(
            estimator,
            grid,
            None if value_of(self, "selection") in _CRITERIA else self._evaluator(),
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
        if value_of(self, "selection") not in _CRITERIA:
            model._set(evaluator=self._evaluator())
        model._restore_notes(
            {"scores": [s.held_out for s in found.by_split], "method": found.method}
        )
        model._restore_parts({"bestModel": found.best_model})
        if self._value(self.collectSubModels):
            models = [scores.models for scores in found.by_split]
            vars(model)["subModels"] = models if self.hasParam("numFolds") else models[0]
        return model


class _FoldParams(_ValidatorParams):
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
        check=OneOf("best", "oneStandardError", *_CRITERIA),
        doc="'best' mean; the simplest within 'oneStandardError' of it; or, for linear models and "
        "without folds, the least 'aic' or 'bic'.",
    )


class CrossValidatorModel(_FoldParams, _TunedModel):
    """Fitted by `CrossValidator`."""

    @property
    def avgMetrics(self) -> list[float]:
        return self._scores.mean(axis=0).tolist()

    @property
    def stdMetrics(self) -> list[float]:
        return self._scores.std(axis=0).tolist()


class CrossValidator(_FoldParams, _Validator):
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
        if selection in _CRITERIA:
            return unfolded.search_by_criterion(dataset, plan, selection)
        return (unfolded.search_leaving_one_out if leaves_one_out else search)(dataset, plan)


class _SplitParams(_ValidatorParams):
    trainRatio: TypedParam[float] = declare(
        default=0.75, check=Number(1e-6, 1 - 1e-6), doc="The share of the rows to train on."
    )


class TrainValidationSplitModel(_SplitParams, _TunedModel):
    """Fitted by `TrainValidationSplit`."""

    @property
    def validationMetrics(self) -> list[float]:
        return self._scores[0].tolist()


class TrainValidationSplit(_SplitParams, _Validator):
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
