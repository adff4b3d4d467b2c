"""The estimators of bagging, voting, stacking and calibration turn their Params into algorithms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pyspark.ml import Pipeline

from sparkml_course.base.nesting import gives_probabilities, stages_of
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble.base import EnsembleEstimator
from sparkml_course.models.ensemble.core.bagging import BagSettings, fit_bagging
from sparkml_course.models.ensemble.core.calibration import fit_calibration
from sparkml_course.models.ensemble.core.member_fitter import EnsembleAlgorithm
from sparkml_course.models.ensemble.core.stacking import fit_stacking, fit_voting
from sparkml_course.models.ensemble.members import members_of
from sparkml_course.models.ensemble.models import (
    BaggingClassifierModel,
    BaggingRegressorModel,
    CalibratedClassifierModel,
    StackingClassifierModel,
    StackingRegressorModel,
    VotingClassifierModel,
    VotingRegressorModel,
)
from sparkml_course.models.ensemble.params import (
    BaggingParams,
    CalibratedParams,
    OutOfFoldParams,
    SeveralMembersParams,
    VotingClassifierParams,
    VotingParams,
)


class BaggingClassifier(BaggingParams, ClassifierParams, EnsembleEstimator[BaggingClassifierModel]):
    """The mean probability, or else the vote, of members on random rows and columns.

    >>> from sparkml_course.classification import KNNClassifier
    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> BaggingClassifier(estimator=KNNClassifier(k=1)).fit(frame).predict([14.5])
    1.0
    """

    _model_type = BaggingClassifierModel

    def _algorithm(self) -> EnsembleAlgorithm:
        return _bagging(self)


class BaggingRegressor(BaggingParams, EnsembleEstimator[BaggingRegressorModel]):
    """The mean of members on random rows and columns.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> round(BaggingRegressor().fit(frame).predict([14.5]), 6)
    1.0
    """

    _model_type = BaggingRegressorModel

    def _algorithm(self) -> EnsembleAlgorithm:
        return _bagging(self)


class VotingClassifier(VotingClassifierParams, EnsembleEstimator[VotingClassifierModel]):
    """Different classifiers on the same rows, with weights that are given.

    >>> from sparkml_course.classification import KNNClassifier, LinearSVC, NaiveBayes
    >>> frame = spark.createDataFrame([(i, i > 14) for i in range(30)], ["x", "label"])
    >>> members = [KNNClassifier(), LinearSVC(regParam=0.1), NaiveBayes()]
    >>> VotingClassifier(estimators=members, featureCols=["x"]).fit(frame).predictProbability([25])
    DenseVector([0.0, 1.0])
    """

    _model_type = VotingClassifierModel

    def _algorithm(self) -> EnsembleAlgorithm:
        rule = self._value(self.voting)
        if rule == "soft":
            _require_probabilities(members_of(self), ", or set voting='hard'")
        if rule == "auto":
            rule = "soft" if all(map(gives_probabilities, members_of(self))) else "hard"
        return _voting(self, rule)


class VotingRegressor(VotingParams, EnsembleEstimator[VotingRegressorModel]):
    """The mean of different regressors, with weights that are given.

    >>> from sparkml_course.regression import KNNRegressor, LinearRegression
    >>> frame = spark.createDataFrame([([0.0], 0.0), ([1.0], 1.0)], ["features", "label"])
    >>> members = [KNNRegressor(k=1), LinearRegression()]
    >>> round(VotingRegressor(estimators=members, weights=[3, 1]).fit(frame).predict([5.0]), 6)
    2.0
    """

    _model_type = VotingRegressorModel

    def _algorithm(self) -> EnsembleAlgorithm:
        return _voting(self, "mean")


class StackingClassifier(
    SeveralMembersParams,
    OutOfFoldParams,
    ClassifierParams,
    EnsembleEstimator[StackingClassifierModel],
):
    """The mixture of its members' probabilities that has the least cross-entropy out of fold.

    >>> frame = spark.createDataFrame([(i, 30 < i < 70) for i in range(100)], ["x", "label"])
    >>> model = StackingClassifier(featureCols=["x"]).fit(frame)
    >>> [round(weight) for weight in model.memberWeights]  # the linear model, and the forest
    [0, 1]
    """

    _model_type = StackingClassifierModel

    def _algorithm(self) -> EnsembleAlgorithm:
        _require_probabilities(members_of(self))
        return partial(fit_stacking, self._fold_plan())


class StackingRegressor(
    SeveralMembersParams, OutOfFoldParams, EnsembleEstimator[StackingRegressorModel]
):
    """The mixture of its members that has the least squared error out of fold.

    >>> frame = spark.createDataFrame([(i, 2.0 * i) for i in range(100)], ["x", "label"])
    >>> model = StackingRegressor(featureCols=["x"]).fit(frame)
    >>> [round(weight) for weight in model.memberWeights]  # the linear model, and the forest
    [1, 0]
    """

    _model_type = StackingRegressorModel

    def _algorithm(self) -> EnsembleAlgorithm:
        return partial(fit_stacking, self._fold_plan())


class CalibratedClassifier(CalibratedParams, EnsembleEstimator[CalibratedClassifierModel]):
    """Probabilities from any classifier's scores, by a curve that is fitted out of fold.

    >>> rows = [(i % 2, i % 8 in (1, 3, 5, 6)) for i in range(800)]
    >>> frame = spark.createDataFrame(rows, ["x", "label"])
    >>> model = CalibratedClassifier(featureCols=["x"]).fit(frame)
    >>> model.predictProbability([1]).round(2).tolist()
    [0.25, 0.75]
    """

    _model_type = CalibratedClassifierModel

    # Only the member is weighted, since the curve must see the classes at their real rates.
    _applies_class_weight = False

    def _algorithm(self) -> EnsembleAlgorithm:
        method, class_weight = self._value(self.method), self._value(self.classWeight)
        return partial(fit_calibration, self._fold_plan(), method, class_weight)


def _bagging(stage: BaggingParams) -> EnsembleAlgorithm:
    settings = BagSettings(
        members=stage._value(stage.numEstimators),
        row_share=stage._value(stage.subsamplingRate),
        bootstrap=stage._value(stage.bootstrap),
        column_share=stage._value(stage.featureFraction),
    )
    if settings.column_share < 1 and isinstance(stage._value(stage.estimator), Pipeline):
        raise InputError(
            "featureFraction cannot reach into a Pipeline. Bag its last stage instead."
        )
    return partial(fit_bagging, settings)


def _voting(stage: VotingParams, rule: str) -> EnsembleAlgorithm:
    count = len(members_of(stage))
    weights = np.array(stage._value(stage.weights) or [1.0] * count)
    if len(weights) != count or not weights.any():
        raise InputError(f"weights must hold {count} numbers, not all zero.")
    return partial(fit_voting, weights, rule)


def _require_probabilities(members: Sequence[Any], remedy: str = "") -> None:
    for member in members:
        if not gives_probabilities(member):
            name = type(stages_of(member)[-1]).__name__
            raise InputError(
                f"{name} gives no probabilities. Wrap it in a CalibratedClassifier{remedy}."
            )
