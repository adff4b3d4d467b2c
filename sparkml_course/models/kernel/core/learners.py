"""This is the learner of the kernel machines, with the defaults that depend on the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkml_course.core.learner import Learner
from sparkml_course.core.state import FitResult
from sparkml_course.data.outliers import robust_label_moments
from sparkml_course.data.training import TrainingData
from sparkml_course.models.kernel.core.machines import fit_machine
from sparkml_course.models.kernel.core.maps import FeatureMapSettings
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.optim import losses
from sparkml_course.optim.losses import Loss


@dataclass(frozen=True)
class KernelMachineLearner(Learner):
    """This learner fits a linear model on Nystroem features. The rows decide any field of None."""

    map_settings: FeatureMapSettings
    loss: str  # squaredError, epsilonInsensitive, or a classification loss
    strength: float | None
    fit_intercept: bool
    max_iter: int
    tol: float | None
    l1_ratio: float = 0.0
    epsilon: float | None = None

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        data_stats, landmarks = training.data_stats, self.map_settings.components
        effective_rows = data_stats.weight**2 / data_stats.squared_weight
        # Few landmarks restrain the fit too, so the penalty weakens as the rows outnumber them.
        default_strength = 1 / (effective_rows * min(max(effective_rows / landmarks, 1), 4))
        loss: Loss = losses.Squared()
        if classes:
            loss = losses.classification_loss(self.loss, len(classes))
        elif self.loss == "epsilonInsensitive":  # whose values are in the label's units
            spread = float(np.sqrt(robust_label_moments(training).variance.mean())) or 1.0
            default_strength /= spread
            epsilon = spread / 10 if self.epsilon is None else self.epsilon
            loss = losses.EpsilonInsensitive(epsilon=epsilon)
        strength = self.strength or default_strength
        settings = LinearSettings(
            l1=strength * self.l1_ratio,
            l2=strength * (1 - self.l1_ratio),
            fit_intercept=self.fit_intercept,
            standardization=False,
            max_iter=self.max_iter,
            tol=self.tol or (1e-6 if data_stats.rows <= landmarks else 3e-5),
        )
        map_settings = replace(self.map_settings, seed=self.seed)
        return fit_machine(training, classes, loss, map_settings, settings)
