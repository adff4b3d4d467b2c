"""Classifiers made of other classifiers."""

from typing import Any

from sparkml_course.base.checks import OneOf
from sparkml_course.base.model import ClassificationModel
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.core.state import State
from sparkml_course.models.ensemble import combiners
from sparkml_course.models.ensemble.base import EnsembleEstimator, EnsembleModel
from sparkml_course.models.ensemble.combiners import MixtureModel
from sparkml_course.models.ensemble.core.calibration import fit_calibration
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter
from sparkml_course.models.linear.classifiers import LinearSVC, LogisticRegression
from sparkml_course.models.trees.classifiers import DecisionTreeClassifier, RandomForestClassifier


class _BaggingParams(combiners.BaggingParams, ClassifierParams):
    def _usual_members(self) -> list[Any]:
        return [DecisionTreeClassifier(maxDepth=-1)]


class BaggingClassifierModel(_BaggingParams, MixtureModel, ClassificationModel):
    """Fitted by `BaggingClassifier`."""


class BaggingClassifier(_BaggingParams, combiners.BaggingEstimator[BaggingClassifierModel]):
    """The mean probability, or else the vote, of members on random rows and columns.

    >>> from sparkml_course.classification import KNNClassifier
    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> BaggingClassifier(estimator=KNNClassifier(k=1)).fit(frame).predict([14.5])
    1.0
    """

    _model_type = BaggingClassifierModel


class _MixedParams(combiners.SeveralLearnersParams, ClassifierParams):
    def _usual_members(self) -> list[Any]:
        return [LogisticRegression(regParam=1e-3), RandomForestClassifier()]


class _VotingParams(combiners.VotingParams, _MixedParams):
    voting: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", "soft", "hard"),
        doc="'soft' averages probabilities, 'hard' counts predictions; 'auto' is soft if it can.",
    )


class VotingClassifierModel(_VotingParams, MixtureModel, ClassificationModel):
    """Fitted by `VotingClassifier`."""


class VotingClassifier(_VotingParams, combiners.VotingEstimator[VotingClassifierModel]):
    """Different classifiers on the same rows, with weights that are given.

    >>> from sparkml_course.classification import KNNClassifier, LinearSVC, NaiveBayes
    >>> frame = spark.createDataFrame([(i, i > 14) for i in range(30)], ["x", "label"])
    >>> members = [KNNClassifier(), LinearSVC(regParam=0.1), NaiveBayes()]
    >>> VotingClassifier(estimators=members, featureCols=["x"]).fit(frame).predictProbability([25])
    DenseVector([0.0, 1.0])
    """

    _model_type = VotingClassifierModel

    def _rule(self) -> str:
        rule = self._value(self.voting)
        if rule == "soft":
            combiners.require_probabilities(self._members(), ", or set voting='hard'")
        if rule == "auto":
            return "soft" if all(map(combiners.gives_probabilities, self._members())) else "hard"
        return rule


class StackingClassifierModel(
    combiners.StackingParams, _MixedParams, MixtureModel, ClassificationModel
):
    """Fitted by `StackingClassifier`."""


class StackingClassifier(combiners.StackingEstimator[StackingClassifierModel], _MixedParams):
    """The mixture of its members' probabilities that has the least cross-entropy out of fold.

    >>> frame = spark.createDataFrame([(i, 30 < i < 70) for i in range(100)], ["x", "label"])
    >>> model = StackingClassifier(featureCols=["x"]).fit(frame)
    >>> [round(weight) for weight in model.memberWeights]  # the linear model, and the forest
    [0, 1]
    """

    _model_type = StackingClassifierModel


class _CalibratedParams(combiners.FoldedParams, combiners.OneLearnerParams, ClassifierParams):
    _has_one_model_each = True

    method: TypedParam[str] = declare(
        default="sigmoid",
        check=OneOf("sigmoid", "isotonic"),
        doc="Platt's sigmoid; or any rising curve, which wants a thousand rows or more.",
    )

    def _usual_members(self) -> list[Any]:
        return [LinearSVC(loss="squaredHinge", regParam=1e-3)]


class CalibratedClassifierModel(_CalibratedParams, EnsembleModel, ClassificationModel):
    """Fitted by `CalibratedClassifier`."""


class CalibratedClassifier(_CalibratedParams, EnsembleEstimator[CalibratedClassifierModel]):
    """Probabilities from any classifier's scores, by a curve that is fitted out of fold.

    >>> rows = [(i % 2, i % 8 in (1, 3, 5, 6)) for i in range(800)]
    >>> frame = spark.createDataFrame(rows, ["x", "label"])
    >>> model = CalibratedClassifier(featureCols=["x"]).fit(frame)
    >>> model.predictProbability([1]).round(2).tolist()
    [0.25, 0.75]
    """

    _model_type = CalibratedClassifierModel

    def _class_weight(self) -> None:
        """Only the member is weighted. The curve must see the classes at their real rates."""

    def _combine(self, fitter: MemberFitter) -> State:
        method, class_weight = self._value(self.method), self._value(self.classWeight)
        return fit_calibration(
            fitter, self._learners()[0], self._folding(fitter), method, class_weight
        )
