"""The estimators of bagging, voting, stacking and calibration turn their Params into algorithms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pyspark.ml import Pipeline

from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.nesting import gives_probabilities, stages_of
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble import models, params
from sparkml_course.models.ensemble.base import EnsembleEstimator
from sparkml_course.models.ensemble.core.bagging import BagSettings, fit_bagging
from sparkml_course.models.ensemble.core.calibration import fit_calibration
from sparkml_course.models.ensemble.core.member_fitter import EnsembleAlgorithm
from sparkml_course.models.ensemble.core.stacking import fit_stacking, fit_voting
from sparkml_course.models.ensemble.members import members_of


class _Bagging[M: SupervisedModel](params.BaggingParams, EnsembleEstimator[M]):
    """This is the base of the bagging estimators."""

    def _algorithm(self) -> EnsembleAlgorithm:
        settings = BagSettings(
            member_count=self._value(self.numEstimators),
            row_fraction=self._value(self.subsamplingRate),
            bootstrap=self._value(self.bootstrap),
            column_fraction=self._value(self.featureFraction),
        )
        if settings.column_fraction < 1 and isinstance(self._value(self.estimator), Pipeline):
            raise InputError(
                "featureFraction cannot reach into a Pipeline. Bag its last stage instead."
            )
        return partial(fit_bagging, settings)


class _Voting[M: SupervisedModel](params.VotingParams, EnsembleEstimator[M]):
    """This is the base of the voting estimators."""

    def _rule(self) -> str:
        """Return the rule of the `MixtureState`."""
        return "mean"

    def _algorithm(self) -> EnsembleAlgorithm:
        count = len(members_of(self))
        weights = np.array(self._value(self.weights) or [1.0] * count)
        if len(weights) != count or not weights.any():
            raise InputError(f"weights must hold {count} numbers, not all zero.")
        return partial(fit_voting, weights, self._rule())


class _Stacking[M: SupervisedModel](params.StackingParams, EnsembleEstimator[M]):
    """This is the base of the stacking estimators."""

    def _algorithm(self) -> EnsembleAlgorithm:
        if self._is_classifier:
            _require_probabilities(members_of(self))
        return partial(fit_stacking, self._fold_plan())


class BaggingClassifier(ClassifierParams, _Bagging[models.BaggingClassifierModel]):
    """This classifier averages members that are each fitted on random rows and columns.

    It averages their probabilities, or counts their votes if they give none. If `estimator` is
    unset, the members are decision trees of unlimited depth.

    >>> from sparkml_course.classification import KNNClassifier
    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> BaggingClassifier(estimator=KNNClassifier(k=1)).fit(frame).predict([14.5])
    1.0
    """


class BaggingRegressor(_Bagging[models.BaggingRegressorModel]):
    """This regressor averages members that are each fitted on random rows and columns.

    If `estimator` is unset, the members are decision trees of unlimited depth.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> round(BaggingRegressor().fit(frame).predict([14.5]), 6)
    1.0
    """


class VotingClassifier(params.VotingClassifierParams, _Voting[models.VotingClassifierModel]):
    """This classifier fits several classifiers on the same rows, and lets them vote.

    The `weights` are given, where `StackingClassifier` learns them. If `estimators` is unset, the
    members are a logistic regression and a random forest.

    >>> from sparkml_course.classification import KNNClassifier, LinearSVC, NaiveBayes
    >>> frame = spark.createDataFrame([(i, i > 14) for i in range(30)], ["x", "label"])
    >>> members = [KNNClassifier(), LinearSVC(regParam=0.1), NaiveBayes()]
    >>> VotingClassifier(estimators=members, featureCols=["x"]).fit(frame).predictProbability([25])
    DenseVector([0.0, 1.0])
    """

    def _rule(self) -> str:
        rule = self._value(self.voting)
        if rule == "soft":
            _require_probabilities(members_of(self), ", or set voting='hard'")
        if rule == "auto":
            return "soft" if all(map(gives_probabilities, members_of(self))) else "hard"
        return rule


class VotingRegressor(_Voting[models.VotingRegressorModel]):
    """This regressor predicts a weighted mean of several regressors, fitted on the same rows.

    The `weights` are given, where `StackingRegressor` learns them. If `estimators` is unset, the
    members are a ridge regression and a random forest.

    >>> from sparkml_course.regression import KNNRegressor, LinearRegression
    >>> frame = spark.createDataFrame([([0.0], 0.0), ([1.0], 1.0)], ["features", "label"])
    >>> members = [KNNRegressor(k=1), LinearRegression()]
    >>> round(VotingRegressor(estimators=members, weights=[3, 1]).fit(frame).predict([5.0]), 6)
    2.0
    """


class StackingClassifier(ClassifierParams, _Stacking[models.StackingClassifierModel]):
    """This classifier learns a weighted mean of several classifiers' probabilities.

    The weights are non-negative, sum to one, and minimise the cross-entropy of out-of-fold
    predictions. Unlike scikit-learn's, it takes no final estimator. If `estimators` is unset, the
    members are a logistic regression and a random forest.

    >>> frame = spark.createDataFrame([(i, 30 < i < 70) for i in range(100)], ["x", "label"])
    >>> model = StackingClassifier(featureCols=["x"]).fit(frame)
    >>> [round(weight) for weight in model.memberWeights]  # the linear model, and the forest
    [0, 1]
    """


class StackingRegressor(_Stacking[models.StackingRegressorModel]):
    """This regressor learns a weighted mean of several regressors' predictions.

    The weights are non-negative, sum to one, and minimise the squared error of out-of-fold
    predictions. Unlike scikit-learn's, it takes no final estimator. If `estimators` is unset, the
    members are a ridge regression and a random forest.

    >>> frame = spark.createDataFrame([(i, 2.0 * i) for i in range(100)], ["x", "label"])
    >>> model = StackingRegressor(featureCols=["x"]).fit(frame)
    >>> [round(weight) for weight in model.memberWeights]  # the linear model, and the forest
    [1, 0]
    """


class CalibratedClassifier(
    params.CalibratedParams, EnsembleEstimator[models.CalibratedClassifierModel]
):
    """This classifier turns another classifier's scores into calibrated probabilities.

    It fits a curve to out-of-fold scores and applies it to one member that is fitted on all the
    rows, as scikit-learn's `CalibratedClassifierCV(ensemble=False)` does. If `estimator` is unset,
    the member is a `LinearSVC` with the squared hinge loss.

    >>> rows = [(i % 2, i % 8 in (1, 3, 5, 6)) for i in range(800)]
    >>> frame = spark.createDataFrame(rows, ["x", "label"])
    >>> model = CalibratedClassifier(featureCols=["x"]).fit(frame)
    >>> model.predictProbability([1]).round(2).tolist()
    [0.25, 0.75]
    """

    # Only the member is weighted, since the curve must see the classes at their real rates.
    _applies_class_weight = False

    def _algorithm(self) -> EnsembleAlgorithm:
        method, class_weight = self._value(self.method), self._value(self.classWeight)
        return partial(fit_calibration, self._fold_plan(), method, class_weight)


def _require_probabilities(members: Sequence[Any], remedy: str = "") -> None:
    for member in members:
        if not gives_probabilities(member):
            name = type(stages_of(member)[-1]).__name__
            raise InputError(
                f"{name} gives no probabilities. Wrap it in a CalibratedClassifier{remedy}."
            )
