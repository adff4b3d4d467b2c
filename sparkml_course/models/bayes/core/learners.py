"""This is the learner of naive Bayes and of discriminant analysis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparkml_course.core.learner import Learner, concurrent_fits_of_small_models
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import AccumulatorFactory, TrainingData
from sparkml_course.models.bayes.core.discriminant import DiscriminantSettings, fit_discriminant
from sparkml_course.models.bayes.core.naive import NaiveBayesSettings, fit_naive_bayes


@dataclass(frozen=True)
class BayesLearner(Learner):
    """This learner fits naive Bayes or a discriminant from sufficient statistics."""

    settings: NaiveBayesSettings | DiscriminantSettings
    previous: Any = None  # for `update`: the state to whose statistics the new rows are added

    def accumulator(self, schema: TrainingSchema) -> AccumulatorFactory | None:
        if isinstance(self.settings, DiscriminantSettings) and not schema.features.is_all_numeric:
            return None  # its rows must be encoded, which needs the first pass's statistics
        return self.settings.accumulator_factory()

    def max_concurrent_fits(self, data_stats: DataStatistics) -> int:
        return concurrent_fits_of_small_models(data_stats)

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        if isinstance(self.settings, NaiveBayesSettings):
            return fit_naive_bayes(training, classes, self.settings, self.previous)
        return fit_discriminant(training, classes, self.settings, self.previous)
