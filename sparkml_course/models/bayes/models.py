"""The models of the Bayes classifiers give their parameters, and can take more rows later."""

from dataclasses import replace
from typing import Self

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector, VectorUDT
from pyspark.sql import DataFrame

from sparkml_course.base.model import ClassificationModel, dense_matrix
from sparkml_course.base.running import fit_learners, with_shared_params
from sparkml_course.engine.frames import columns
from sparkml_course.engine.frames.scoring import Output
from sparkml_course.errors import InputError
from sparkml_course.models.bayes.core.learners import BayesLearner
from sparkml_course.models.bayes.core.likelihoods import Gaussian, Linear
from sparkml_course.models.bayes.params import (
    BayesParams,
    DiscriminantParams,
    LinearDiscriminantParams,
    NaiveBayesParams,
)
from sparkml_course.numerics.matrices import Array


class _BayesModel(BayesParams, ClassificationModel):
    @property
    def pi(self) -> DenseVector:
        """The logarithm of each class's prior."""
        return DenseVector(self._state.log_prior.copy())

    def update(self, dataset: DataFrame) -> Self:
        """A new model, of the rows so far and these. They may bring new classes and levels."""
        if self._value(self.classWeight) == "balanced":
            raise InputError("update cannot rebalance the old rows. Give priors instead.")
        columns.check_frame(dataset)
        schema, old = self._training_schema(), self._state
        if columns.target_of(dataset, schema.target.name, True).kind != schema.target.kind:
            raise InputError(f"The label must be a {schema.target.kind}, as it was in training.")
        learner = with_shared_params(self, BayesLearner(old.settings, old))
        (fitted,) = fit_learners(self, dataset, schema, [learner], self.classes)
        report = replace(fitted.report, rows=self.fitReport.rows + fitted.report.rows)
        updated = self.copy()
        updated._restore(replace(fitted, report=report))
        return updated


class NaiveBayesModel(NaiveBayesParams, _BayesModel):
    """Fitted by `NaiveBayes`."""

    @property
    def modelTypes(self) -> dict[str, str]:
        """The model that each column was given."""
        numeric = self._state.numeric_types
        return {f.name: numeric.get(f.name, "categorical") for f in self._state.schema.features}

    def _only_model(self) -> Linear | Gaussian:
        parts = self._state.parts
        if len(parts) != 1 or isinstance(parts[0].model, list) or self._state.schema.category_names:
            raise InputError("theta and sigma need one Gaussian or count model for all features.")
        return parts[0].model

    @property
    def theta(self) -> DenseMatrix:
        """Classes x features: the means of a Gaussian model, else the log probabilities."""
        model = self._only_model()
        return dense_matrix(
            model.means if isinstance(model, Gaussian) else model.slopes + model.offsets
        )

    @property
    def sigma(self) -> DenseMatrix:
        """The variances of a Gaussian model, else empty."""
        model = self._only_model()
        return dense_matrix(model.variances if isinstance(model, Gaussian) else np.empty((0, 0)))


class _DiscriminantModel(_BayesModel):
    @property
    def means(self) -> DenseMatrix:
        """Classes x features; NaN for a class without rows."""
        scatters, absent = self._state.scatters, np.full(self.numFeatures, np.nan)
        means = {label: s.mean for label, s in zip(scatters.labels, scatters.classes, strict=True)}
        return dense_matrix(np.array([means.get(label, absent) for label in self.classes]))

    @property
    def shrinkages(self) -> list[float]:
        """As used: one for the linear model, one for each class for the quadratic."""
        return self._state.shrinkages.tolist()


class LinearDiscriminantAnalysisModel(LinearDiscriminantParams, _DiscriminantModel):
    """Fitted by `LinearDiscriminantAnalysis`."""

    @property
    def _coefficients(self) -> Array:
        return self._state.centroids @ self._state.whitening.T

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        return dense_matrix(self._coefficients)

    @property
    def interceptVector(self) -> DenseVector:
        state = self._state
        at_center = state.log_prior - (state.centroids**2).sum(axis=1) / 2
        return DenseVector(at_center - self._coefficients @ state.center)

    def _outputs(self) -> list[Output]:
        name, size = self._value(self.projectionCol), self._state.whitening.shape[1]
        return [*super()._outputs(), Output("projection", name, VectorUDT(), size)]


class QuadraticDiscriminantAnalysisModel(DiscriminantParams, _DiscriminantModel):
    """Fitted by `QuadraticDiscriminantAnalysis`."""
