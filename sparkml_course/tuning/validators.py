"""The validators turn their Params into a search plan, and its result into a model."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.nesting import nested_stages, value_of
from sparkml_course.base.pyspark_bases import Estimator
from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.data.folds import FoldPlan, group_or_time_column
from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import KEY, check_frame
from sparkml_course.engine.frames.row_keys import with_fixed_partitions
from sparkml_course.errors import InputError
from sparkml_course.tuning import params, without_folds
from sparkml_course.tuning.evaluators import is_classifier, last_stage
from sparkml_course.tuning.models import CrossValidatorModel, TrainValidationSplitModel, TunedModel
from sparkml_course.tuning.plan import SearchPlan, SearchResult
from sparkml_course.tuning.refit_search import FOLD, with_folds, with_keys_for
from sparkml_course.tuning.search import search


def _check_grid(estimator: Any, grid: Sequence[dict[Any, Any]]) -> None:
    """Refuse a Param of some other stage, which PySpark would silently ignore."""
    uids = {stage.uid for stage in nested_stages(estimator)}
    for setting in grid:
        items = (x for v in setting.values() for x in (v if isinstance(v, list) else [v]))
        new_stages = (item for item in items if hasattr(item, "uid"))
        uids |= {inner.uid for stage in new_stages for inner in nested_stages(stage)}
        if stray := next((param for param in setting if param.parent not in uids), None):
            raise InputError(
                f"The grid's {stray.name} is not a Param of this estimator or its stages."
            )


class _Validator[M: TunedModel](params.ValidatorParams, Estimator[M]):
    """This is the base of the validators. A subclass says how the rows are split."""

    @abstractmethod
    def _fold_plan(self, column: AuxiliaryColumn | None) -> FoldPlan:
        """Return the plan of the folds, which follow the group or time column if there is one."""

    def _search(self, dataset: DataFrame, plan: SearchPlan) -> SearchResult:
        return search(dataset, plan)

    def _plan(self) -> SearchPlan:
        """Check the Params, and return the search that they describe."""
        if (estimator := self._value(self.estimator)) is None:
            raise InputError(f"{type(self).__name__} needs an estimator.")
        _check_grid(estimator, self._grid())
        stages = list(map(last_stage, params.last_stages(self)))
        names = {
            param: next(filter(None, (value_of(stage, param) for stage in (self, *stages))), None)
            for param in ("idCol", "groupCol", "timeCol")
        }
        # Our estimators are given those columns, since they may hold out rows for early stopping.
        grid = [
            {stage.getParam(param): name for param, name in names.items() if name} | setting
            if isinstance(stage, SupervisedEstimator)
            else setting
            for stage, setting in zip(stages, self._grid(), strict=True)
        ]
        fold_plan = self._fold_plan(group_or_time_column(names["groupCol"], names["timeCol"]))
        can_stratify = is_classifier(stages[0]) and not fold_plan.column
        if (stratify := self._value(self.stratify)) and not can_stratify:
            raise InputError("stratify needs a classifier, and no groupCol, timeCol or foldCol.")
        return SearchPlan(
            estimator,
            grid,
            None if value_of(self, "selection") in params.CRITERIA else self._evaluator(),
            fold_plan,
            can_stratify and stratify is not False,
            names["idCol"],
            self._choose,
            parallelism=self._value(self.parallelism),
            keeps_models=self._value(self.collectSubModels),
        )

    def assignFolds(self, dataset: DataFrame, outputCol: str = "fold") -> DataFrame:
        """Return the rows with a column that gives the fold in which each is held out.

        Rows that are only ever trained on get -1. Those are the training rows of a
        `TrainValidationSplit`, or the earliest period if there is a `timeCol`. A row keeps its fold
        however the result is read again.
        """
        check_frame(dataset)
        plan = self._plan()
        rows, folds = with_folds(with_keys_for(dataset, plan, is_snapshot=False), plan)
        number = rows[FOLD].cast("int") - folds.splits[0].test_fold
        assigned = rows.withColumn(outputCol, number).drop(FOLD, KEY, derived_columns.PLACEHOLDER)
        follows_column = plan.id_name or plan.fold_plan.column
        return assigned if follows_column else with_fixed_partitions(assigned)

    def _fit(self, dataset: DataFrame) -> Any:
        return self._model_of(self._search(dataset, self._plan()))

    def _model_of(self, result: SearchResult) -> Any:
        model: Any = self._new_model()
        if value_of(self, "selection") not in params.CRITERIA:
            model._set(evaluator=self._evaluator())
        scores = [split.held_out for split in result.by_split]
        model._restore_notes({"scores": scores, "method": result.method})
        model._restore_parts({"bestModel": result.best_model})
        if self._value(self.collectSubModels):
            models = [list(split.models) for split in result.by_split]
            vars(model)["subModels"] = models if self.hasParam("numFolds") else models[0]
        return model


class CrossValidator(params.FoldParams, _Validator[CrossValidatorModel]):
    """This validator scores each setting by k-fold cross-validation, and refits the best.

    It replaces PySpark's `CrossValidator`, and takes any estimator or Pipeline. This library's
    estimators share one reading of the rows among all the folds and settings. The folds can be
    stratified, keep groups together or follow time.

    >>> from sparkml_course.classification import KNNClassifier
    >>> from sparkml_course.tuning import ParamGridBuilder
    >>> frame = spark.createDataFrame([(i, i // 20 % 2) for i in range(200)], ["x", "label"])
    >>> knn = KNNClassifier(featureCols=["x"])
    >>> grid = ParamGridBuilder().addGrid(knn.k, [5, 99]).build()
    >>> CrossValidator(estimator=knn, estimatorParamMaps=grid).fit(frame).bestParams
    {'k': 5}
    """

    def _fold_plan(self, column: AuxiliaryColumn | None) -> FoldPlan:
        if name := self._value(self.foldCol):
            column = AuxiliaryColumn(name, "number")
        return FoldPlan(self._value(self.numFolds), self._value(self.seed), column)

    def _search(self, dataset: DataFrame, plan: SearchPlan) -> SearchResult:
        selection, leaves_one_out = self._value(self.selection), self._value(self.leaveOneOut)
        if leaves_one_out and (selection != "best" or plan.fold_plan.column):
            raise InputError(
                "leaveOneOut takes selection='best', and no groupCol, timeCol or foldCol."
            )
        if selection in params.CRITERIA:
            return without_folds.search_by_criterion(dataset, plan, selection)
        return (without_folds.search_leaving_one_out if leaves_one_out else search)(dataset, plan)


class TrainValidationSplit(params.SplitParams, _Validator[TrainValidationSplitModel]):
    """This validator scores each setting on one held-out split, and refits the best.

    It replaces PySpark's `TrainValidationSplit`, and takes any estimator or Pipeline. It is quicker
    than `CrossValidator`, but its scores are noisier on small data.

    >>> from sparkml_course.regression import RidgeRegression
    >>> frame = spark.createDataFrame([(i, 2.0 * i) for i in range(40)], ["x", "label"])
    >>> ridge = RidgeRegression(featureCols=["x"])
    >>> grid = [{ridge.regParam: strength} for strength in (1.0, 0.01)]
    >>> TrainValidationSplit(estimator=ridge, estimatorParamMaps=grid).fit(frame).bestParams
    {'regParam': 0.01}
    """

    def _fold_plan(self, column: AuxiliaryColumn | None) -> FoldPlan:
        return FoldPlan(2, self._value(self.seed), column, train_ratio=self._value(self.trainRatio))


def score_settings(
    validator: _Validator, dataset: DataFrame, fractions: Sequence[float] = ()
) -> SearchResult:
    """Score a validator's settings and refit none. `fractions` are those of a learning curve."""
    return search(dataset, replace(validator._plan(), choose=None, fractions=fractions))


def fit_without_refit(validator: _Validator, dataset: DataFrame) -> TunedModel:
    """Return a validator's model with its results, and without a `bestModel`."""
    return validator._model_of(score_settings(validator, dataset))
