"""The models of the Bayes classifiers give their parameters, and can take more rows later."""

from dataclasses import replace
from typing import Self

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector, VectorUDT
from pyspark.sql import DataFrame

from sparkml_course.base.model import ClassificationModel, dense_matrix
from sparkml_course.base.running import fit_learners, with_shared_params
from sparkml_course.engine.frames import columns
from sparkml_course.engine.frames.scoring import OutputColumn
from sparkml_course.errors import InputError
from sparkml_course.models.bayes import params
from sparkml_course.models.bayes.core.learners import BayesLearner
from sparkml_course.models.bayes.core.likelihoods import Gaussian, Linear
from sparkml_course.numerics.matrices import Array


class _BayesModel(params.BayesParams, ClassificationModel):
    """This is the base of the models that keep their sufficient statistics, for `update`."""

    @property
    def pi(self) -> DenseVector:
        """This is the logarithm of each class's prior probability."""
        return DenseVector(self._state.log_prior.copy())

    def update(self, dataset: DataFrame) -> Self:
        """Return a new model of the earlier rows and these, without reading the earlier ones.

        The new rows may bring new classes and levels.
        """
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


class NaiveBayesModel(params.NaiveBayesParams, _BayesModel):
    """This model is fitted by `NaiveBayes`."""

    @property
    def modelTypes(self) -> dict[str, str]:
        """This maps each column's name to the distribution that it was given."""
        numeric = self._state.numeric_types
        return {f.name: numeric.get(f.name, "categorical") for f in self._state.schema.features}

    def _only_model(self) -> Linear | Gaussian:
        groups, categories = self._state.groups, self._state.schema.category_names
        if len(groups) != 1 or isinstance(groups[0].model, list) or categories:
            raise InputError("theta and sigma need one Gaussian or count model for all features.")
        return groups[0].model

    @property
    def theta(self) -> DenseMatrix:
        """This matrix of classes x features has a Gaussian model's means, or log probabilities.

        It needs one Gaussian or count model for all the features, as in MLlib.
        """
        model = self._only_model()
        theta = model.means if isinstance(model, Gaussian) else model.weights + model.offsets
        return dense_matrix(theta)

    @property
    def sigma(self) -> DenseMatrix:
        """This matrix of classes x features has a Gaussian model's variances, or else is empty."""
        model = self._only_model()
        return dense_matrix(model.variances if isinstance(model, Gaussian) else np.empty((0, 0)))


class _DiscriminantModel(_BayesModel):
    """This is the base of the models of linear and quadratic discriminant analysis."""

    @property
    def means(self) -> DenseMatrix:
        """This matrix of classes x features has the means, or NaN for a class without rows."""
        scatters, absent = self._state.scatters, np.full(self.numFeatures, np.nan)
        means = {label: s.mean for label, s in zip(scatters.labels, scatters.classes, strict=True)}
        return dense_matrix(np.array([means.get(label, absent) for label in self.classes]))

    @property
    def shrinkages(self) -> list[float]:
        """This lists the shrinkage that was used: one if linear, and one a class if quadratic."""
        return self._state.shrinkages.tolist()


class LinearDiscriminantAnalysisModel(params.LinearDiscriminantParams, _DiscriminantModel):
    """This model is fitted by `LinearDiscriminantAnalysis`."""

    @property
    def _coefficients(self) -> Array:
        return self._state.centroids @ self._state.whitening.T

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """This matrix of classes x features has the coefficients of each class's linear score."""
        return dense_matrix(self._coefficients)

    @property
    def interceptVector(self) -> DenseVector:
        """This vector has the intercept of each class's linear score, including its log prior."""
        state = self._state
        at_center = state.log_prior - (state.centroids**2).sum(axis=1) / 2
        return DenseVector(at_center - self._coefficients @ state.center)

    def _outputs(self) -> list[OutputColumn]:
        name, size = self._value(self.projectionCol), self._state.whitening.shape[1]
        return [*super()._outputs(), OutputColumn("projection", name, VectorUDT(), size)]


class QuadraticDiscriminantAnalysisModel(params.DiscriminantParams, _DiscriminantModel):
    """This model is fitted by `QuadraticDiscriminantAnalysis`."""
