"""This is the learner of perceptrons and deep networks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkml_course.core.learner import Learner
from sparkml_course.core.state import FitResult
from sparkml_course.data.training import TrainingData
from sparkml_course.models.neural.core.deep.fit import fit_deep
from sparkml_course.models.neural.core.deep.network import ModuleConfig
from sparkml_course.models.neural.core.fit import PerceptronConfig, fit_perceptron
from sparkml_course.models.neural.core.training import NetworkSettings
from sparkml_course.optim import losses

NETWORK_LOSSES = {
    "squaredError": losses.Squared(),
    "absolute": losses.EpsilonInsensitive(width=1e-3),
    "huber": losses.Huber(),
    "logCosh": losses.LogCosh(),
}


@dataclass(frozen=True)
class NetworkLearner(Learner):
    """This learner trains a perceptron or a PyTorch module by mini-batch gradient descent."""

    uses_barrier = True

    architecture: PerceptronConfig | ModuleConfig
    regression_loss: str | None  # None for a classifier, whose loss is the softmax cross-entropy
    settings: NetworkSettings

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        loss = NETWORK_LOSSES[self.regression_loss] if self.regression_loss else losses.Softmax()
        settings = replace(self.settings, seed=self.seed)
        if isinstance(self.architecture, ModuleConfig):
            return fit_deep(training, classes, loss, self.architecture, settings)
        return fit_perceptron(training, classes, loss, self.architecture, settings)
