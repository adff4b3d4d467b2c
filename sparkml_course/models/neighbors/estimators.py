"""These are the nearest-neighbour classifier and regressor, and their models."""

from pyspark.sql import types as T

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.base.nesting import param_values
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.core.learner import Learner
from sparkml_course.engine.frames.scoring import OutputColumn
from sparkml_course.models.neighbors.core.learners import NeighborLearner
from sparkml_course.models.neighbors.core.state import NeighborState, Vote
from sparkml_course.models.neighbors.params import NeighborParams


class NeighborModel(NeighborParams, SupervisedModel[NeighborState]):
    """This is the base of the nearest-neighbour models, which hold the training rows."""

    def _outputs(self) -> list[OutputColumn]:
        id_type = T.StringType() if self._state.has_text_ids else T.LongType()
        pair = T.StructType().add("id", id_type).add("distance", T.DoubleType())
        neighbors = OutputColumn("neighbors", self._value(self.neighborsCol), T.ArrayType(pair))
        return [*super()._outputs(), neighbors]

    def _values_per_row(self) -> int:
        return self._value(self.k) * (2 + (1 if self._fitted.classes else self._state.outputs))


class KNNClassifierModel(NeighborModel, ClassificationModel):
    """This model is fitted by `KNNClassifier`."""


class KNNRegressorModel(NeighborModel):
    """This model is fitted by `KNNRegressor`."""


class KNNClassifier(NeighborParams, ClassifierParams, SupervisedEstimator[KNNClassifierModel]):
    """This classifier predicts by a vote of the k nearest training rows, which it finds exactly.

    The model holds all the training rows. Its `k`, `weighting` and `bandwidth` can be changed after
    the fit.

    >>> rows = [("ann", [0.0, 0.0], "no"), ("bo", [3.0, 4.0], "yes"), ("cy", [3.0, 5.0], "yes")]
    >>> frame = spark.createDataFrame(rows, ["name", "features", "label"])
    >>> model = KNNClassifier(k=2, idCol="name", neighborsCol="near").fit(frame)
    >>> model.transform(frame).first().near
    [Row(id='ann', distance=0.0), Row(id='bo', distance=5.0)]
    """

    def _make_learner(self) -> Learner:
        return _neighbor_learner(self)


class KNNRegressor(NeighborParams, SupervisedEstimator[KNNRegressorModel]):
    """This regressor predicts the mean label of the k nearest training rows, found exactly.

    The model holds all the training rows. Its `k`, `weighting` and `bandwidth` can be changed after
    the fit.

    >>> frame = spark.createDataFrame([(0, 1.0), (4, 5.0), (9, 0.0)], "x int, label double")
    >>> KNNRegressor(featureCols=["x"], k=2, weighting="distance").fit(frame).predict([1])
    2.0
    """

    def _make_learner(self) -> Learner:
        return _neighbor_learner(self)


def _neighbor_learner(stage: NeighborParams) -> Learner:
    vote = Vote.from_params(param_values(stage.extractParamMap()))
    return NeighborLearner(stage._value(stage.metric), stage._value(stage.standardization), vote)
