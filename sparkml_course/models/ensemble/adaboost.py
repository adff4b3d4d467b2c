"""AdaBoost grows its own trees, which is quickest, unless it is given an estimator to boost."""

from collections.abc import Sequence
from typing import Any

from pyspark.ml.param import Param
from pyspark.sql import DataFrame

from sparkml_course.base.checks import OneOf
from sparkml_course.base.model import ClassificationModel, ExplainedModel, SupervisedModel
from sparkml_course.base.nesting import value_of
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import ExplainedParams
from sparkml_course.core.state import FitResult, State
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble.base import EnsembleEstimator
from sparkml_course.models.ensemble.combiners import MixtureModel, OneLearnerParams
from sparkml_course.models.ensemble.core.adaboost import fit_adaptive
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter
from sparkml_course.models.trees import models
from sparkml_course.models.trees.classifiers import DecisionTreeClassificationModel
from sparkml_course.models.trees.core.adaboost import R2_LOSSES, fit_adaboost
from sparkml_course.models.trees.estimators import (
    TreeEstimator,
)
from sparkml_course.models.trees.params import (
    ClassImpurityParams,
    RoundsParams,
    TreeParams,
    VarianceParams,
    declare_max_depth,
)
from sparkml_course.models.trees.regressors import DecisionTreeRegressionModel

_OF_TREES = (
    *(name for name, value in vars(TreeParams).items() if isinstance(value, Param)),
    "impurity",
    "contributionsCol",
)


class AdaptiveParams(OneLearnerParams, RoundsParams):
    pass


class AdaptiveEstimator[M: SupervisedModel](AdaptiveParams, EnsembleEstimator[M], TreeEstimator[M]):
    def _learners(self) -> list[Any]:
        ignored = [name for name in _OF_TREES if self.hasParam(name) and self.isSet(name)]
        if ignored and self._members():
            raise InputError(
                f"{ignored[0]} is for AdaBoost's own trees. Set it on the estimator instead."
            )
        return super()._learners()

    def _reads_once(self) -> bool:
        return not self._members() or super()._reads_once()

    def _resolved(self) -> Any:
        return super()._resolved() if self._members() else self

    def _schema(self, dataset: DataFrame) -> TrainingSchema:
        return (EnsembleEstimator if self._members() else TreeEstimator)._schema(self, dataset)

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        if self._members():
            return super()._learn(training, classes)
        return fit_adaboost(
            training, classes, self._settings(), value_of(self, "lossType") or "linear"
        )

    def _combine(self, fitter: MemberFitter) -> State:
        rounds = self._value(self.maxIter)
        step = self._value(self.stepSize)
        loss = value_of(self, "lossType")
        return fit_adaptive(fitter, self._learners()[0], rounds, step, loss or "linear")


class AdaptiveModel(AdaptiveParams, MixtureModel, models.EnsembleModel):
    @property
    def _state(self) -> Any:
        if self._members():
            raise InputError(
                "This model boosts an estimator, not trees. See models and memberWeights."
            )
        return self._fitted.state

    @property
    def models(self) -> list[Any]:
        return super().models if self._members() else self.trees

    @property
    def _explained_outputs(self) -> int:
        return 0 if self._members() else super()._explained_outputs

    def _values_per_row(self) -> int:
        return len(self.memberWeights) * (not self._fitted.classes)

    def _outputs(self) -> list[Any]:
        if self._members():
            return super(models.EnsembleModel, self)._outputs()
        return super()._outputs()


class _AdaBoostClassifierParams(AdaptiveParams, ClassImpurityParams, ExplainedParams):
    maxDepth: TypedParam[int] = declare_max_depth(5)


class AdaBoostClassifierModel(
    AdaptiveModel, _AdaBoostClassifierParams, ExplainedModel, ClassificationModel
):
    """Fitted by `AdaBoostClassifier`."""

    _tree_type = DecisionTreeClassificationModel


class AdaBoostClassifier(_AdaBoostClassifierParams, AdaptiveEstimator[AdaBoostClassifierModel]):
    """SAMME: small trees, or any `estimator`, that vote; each has more weight on earlier misses.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> AdaBoostClassifier(maxDepth=1).fit(frame).predict([14.5])
    1.0
    """

    _model_type = AdaBoostClassifierModel


class _AdaBoostRegressorParams(AdaptiveParams, VarianceParams):
    maxDepth: TypedParam[int] = declare_max_depth(8)
    lossType: TypedParam[str] = declare(
        default="linear",
        check=OneOf(*R2_LOSSES),
        doc="What a row's error, as a share of the largest, costs: linear, square or exponential.",
    )


class AdaBoostRegressorModel(AdaptiveModel, _AdaBoostRegressorParams):
    """Fitted by `AdaBoostRegressor`."""

    _tree_type = DecisionTreeRegressionModel


class AdaBoostRegressor(_AdaBoostRegressorParams, AdaptiveEstimator[AdaBoostRegressorModel]):
    """AdaBoost.R2: the weighted median of trees, or of any `estimator`, that stress large errors.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> AdaBoostRegressor().fit(frame).predict([14.5])
    1.0
    """

    _model_type = AdaBoostRegressorModel
