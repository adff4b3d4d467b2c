"""A regularisation path holds the linear models for a range of penalty strengths."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from sparkml_course.base.model import SupervisedModel
from sparkml_course.core.state import Fitted
from sparkml_course.numerics.matrices import Array


class RegularizationPath[M: SupervisedModel]:
    """A regularisation path holds the models of `fitPath`, from the strongest penalty down.

    `path[i]` is the model that was fitted with `path.regParams[i]`.
    """

    def __init__(
        self, estimator: Any, rows: DataFrame, path: Sequence[tuple[float, Fitted]]
    ) -> None:
        self._estimator, self._rows, self._fits = estimator, rows, [fit for _, fit in path]
        self.regParams = [strength for strength, _ in path]

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, index: int) -> M:
        estimator = self._estimator.copy().setRegParam(self.regParams[index])
        return estimator._model(self._fits[index], self._rows)

    @property
    def featureNames(self) -> list[str]:
        """These are the features' names, in the order of the last axis of `coefficients`."""
        return self._fits[0].state.feature_names()

    @property
    def coefficients(self) -> Array:
        """This array is regParams x features, with outputs in between for an array label."""
        return self._stacked("weights")

    @property
    def intercepts(self) -> Array:
        """This array has an intercept for each of `regParams`, or a row for an array label."""
        return self._stacked("intercepts")

    def _stacked(self, name: str) -> Array:
        arrays = np.array([getattr(fit.state, name).T for fit in self._fits])
        return arrays if self._fits[0].target.kind == "vector" else arrays[:, 0]
