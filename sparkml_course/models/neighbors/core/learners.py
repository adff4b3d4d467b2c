"""This is the learner of the nearest-neighbour classifier and regressor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkml_course.core.learner import Learner, Submodel
from sparkml_course.core.state import FitResult
from sparkml_course.data.training import TrainingData
from sparkml_course.models.neighbors.core.fit import fit_neighbors
from sparkml_course.models.neighbors.core.state import Vote


@dataclass(frozen=True)
class NeighborLearner(Learner):
    """This learner gathers the training rows, which are the model."""

    keeps_ids = True

    metric: str
    standardizes: bool | None
    vote: Vote

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return fit_neighbors(training, classes, self.metric, self.standardizes, self.vote)

    def submodel(self) -> Submodel:
        """A search for the largest k serves every other vote too."""
        return Submodel(replace(self, vote=Vote(1, "uniform", None)), self.vote.k, self.vote)
