"""AdaBoost is an ensemble of any `estimator`, or without one grows its own trees, which is quicker.

The two are separate learners, `EnsembleLearner` and `AdaBoostTreesLearner`.
"""

from functools import partial
from typing import Any

from pyspark.ml.param import Param

from sparkml_course.base.model import ClassificationModel, ExplainedModel, SupervisedModel
from sparkml_course.base.nesting import value_of
from sparkml_course.core.learner import Learner
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble import params
from sparkml_course.models.ensemble.base import EnsembleEstimator
from sparkml_course.models.ensemble.core.adaboost import fit_member_adaboost
from sparkml_course.models.ensemble.core.member_fitter import EnsembleAlgorithm
from sparkml_course.models.ensemble.members import members_of, set_values
from sparkml_course.models.ensemble.models import MixtureModel
from sparkml_course.models.trees.core.learners import AdaBoostTreesLearner
from sparkml_course.models.trees.estimators import tree_settings
from sparkml_course.models.trees.models import TreeEnsembleModel
from sparkml_course.models.trees.params import TreeParams

_TREE_PARAMS = [name for name, value in vars(TreeParams).items() if isinstance(value, Param)]
_TREE_PARAMS += ["impurity", "contributionsCol"]


class _AdaBoostModel(MixtureModel, TreeEnsembleModel):
    """This is the base of the fitted AdaBoost models. Tree attributes need its own trees."""

    @property
    def models(self) -> list[Any]:
        """These are the fitted members, in the order of the rounds."""
        return super().models if members_of(self) else self.trees

    def _values_per_row(self) -> int:
        return 0 if self._fitted.classes else len(self.memberWeights)  # for the weighted median


class AdaBoostClassifierModel(
    params.AdaBoostClassifierParams, _AdaBoostModel, ExplainedModel, ClassificationModel
):
    """This model, fitted by `AdaBoostClassifier`, predicts by a weighted vote of its members.

    If an `estimator` was boosted, use `models` and `memberWeights`. The attributes that describe
    trees then raise an error.
    """


class AdaBoostRegressorModel(params.AdaBoostRegressorParams, _AdaBoostModel):
    """This model, fitted by `AdaBoostRegressor`, predicts the weighted median of its members.

    If an `estimator` was boosted, use `models` and `memberWeights`. The attributes that describe
    trees then raise an error.
    """


class _AdaBoost[M: SupervisedModel](params.AdaBoostParams, EnsembleEstimator[M]):
    """This is the base of the AdaBoost estimators."""

    def _make_learner(self) -> Learner | None:
        if members_of(self):
            return super()._make_learner()
        rounds, step = self._value(self.maxIter), self._value(self.stepSize)
        settings = tree_settings(self, trees=rounds, step_size=step)
        return AdaBoostTreesLearner(settings, value_of(self, "lossType") or "linear")

    def _algorithm(self) -> EnsembleAlgorithm:
        if names := list(set_values(self, _TREE_PARAMS)):
            remedy = "Set it on the estimator instead."
            raise InputError(f"{names[0]} is for AdaBoost's own trees. {remedy}")
        rounds, step = self._value(self.maxIter), self._value(self.stepSize)
        return partial(fit_member_adaboost, rounds, step, value_of(self, "lossType") or "linear")


class AdaBoostClassifier(params.AdaBoostClassifierParams, _AdaBoost[AdaBoostClassifierModel]):
    """This classifier boosts small trees, or any `estimator`, with the SAMME algorithm.

    Each round fits a member with more weight on the rows that earlier members got wrong, and the
    members then take a weighted vote. The tree Params apply only if `estimator` is unset.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> AdaBoostClassifier(maxDepth=1).fit(frame).predict([14.5])
    1.0
    """


class AdaBoostRegressor(params.AdaBoostRegressorParams, _AdaBoost[AdaBoostRegressorModel]):
    """This regressor boosts trees, or any `estimator`, with the AdaBoost.R2 algorithm.

    Each round fits a member with more weight on the rows that had large errors. The prediction is
    the members' weighted median. The tree Params apply only if `estimator` is unset.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> AdaBoostRegressor().fit(frame).predict([14.5])
    1.0
    """
