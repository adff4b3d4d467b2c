"""Regressors made of other regressors."""

from typing import Any

from sparkml_course.models.ensemble import combiners
from sparkml_course.models.ensemble.combiners import MixtureModel
from sparkml_course.models.linear.regressors import RidgeRegression
from sparkml_course.models.trees.regressors import DecisionTreeRegressor, RandomForestRegressor


class _BaggingParams(combiners.BaggingParams):
    def _usual_members(self) -> list[Any]:
        return [DecisionTreeRegressor(maxDepth=-1)]


class BaggingRegressorModel(_BaggingParams, MixtureModel):
    """Fitted by `BaggingRegressor`."""


class BaggingRegressor(_BaggingParams, combiners.BaggingEstimator[BaggingRegressorModel]):
    """The mean of members on random rows and columns.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> round(BaggingRegressor().fit(frame).predict([14.5]), 6)
    1.0
    """

    _model_type = BaggingRegressorModel


class _MixedParams(combiners.SeveralLearnersParams):
    def _usual_members(self) -> list[Any]:
        return [RidgeRegression(), RandomForestRegressor()]


class VotingRegressorModel(combiners.VotingParams, _MixedParams, MixtureModel):
    """Fitted by `VotingRegressor`."""


class VotingRegressor(combiners.VotingEstimator[VotingRegressorModel], _MixedParams):
    """The mean of different regressors, with weights that are given.

    >>> from sparkml_course.regression import KNNRegressor, LinearRegression
    >>> frame = spark.createDataFrame([([0.0], 0.0), ([1.0], 1.0)], ["features", "label"])
    >>> members = [KNNRegressor(k=1), LinearRegression()]
    >>> round(VotingRegressor(estimators=members, weights=[3, 1]).fit(frame).predict([5.0]), 6)
    2.0
    """

    _model_type = VotingRegressorModel


class StackingRegressorModel(combiners.StackingParams, _MixedParams, MixtureModel):
    """Fitted by `StackingRegressor`."""


class StackingRegressor(combiners.StackingEstimator[StackingRegressorModel], _MixedParams):
    """The mixture of its members that has the least squared error out of fold.

    >>> frame = spark.createDataFrame([(i, 2.0 * i) for i in range(100)], ["x", "label"])
    >>> model = StackingRegressor(featureCols=["x"]).fit(frame)
    >>> [round(weight) for weight in model.memberWeights]  # the linear model, and the forest
    [1, 0]
    """

    _model_type = StackingRegressorModel
