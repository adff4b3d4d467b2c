"""Classifiers that model each class's rows, in one pass, and can take more rows later."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector, VectorUDT
from pyspark.sql import DataFrame

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.fit_multiple import lanes_for_small_models
from sparkml_course.base.model import ClassificationModel, SupervisedModel, dense_matrix
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.running import run_learner
from sparkml_course.base.shared_params import ClassifierParams
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import AccumulatorFactory, TrainingData
from sparkml_course.engine.frames import columns
from sparkml_course.engine.frames.scoring import Output
from sparkml_course.errors import InputError
from sparkml_course.models.bayes.core.discriminant import (
    LEDOIT_WOLF,
    DiscriminantSettings,
    fit_discriminant,
)
from sparkml_course.models.bayes.core.likelihoods import Gaussian, Linear
from sparkml_course.models.bayes.core.naive import MODEL_TYPES, NaiveBayesSettings, fit_naive_bayes
from sparkml_course.numerics.matrices import Array


def _shrinkage(value: Any) -> float:
    return LEDOIT_WOLF if value == LEDOIT_WOLF else Number(0, 1)(value)


class _BayesParams(ClassifierParams):
    priors: TypedParam[list[float] | None] = declare(
        default=None,
        check=checks.amounts,
        doc="One for each class, in order, instead of its share of the rows.",
    )

    def _priors(self) -> tuple[float, ...] | None:
        priors = self._value(self.priors)
        return tuple(priors) if priors else None


def _learn(
    settings: Any, training: TrainingData, classes: Sequence[Any], old: Any = None
) -> FitResult:
    fit: Any = fit_naive_bayes if isinstance(settings, NaiveBayesSettings) else fit_discriminant
    return fit(training, classes, settings, old)


def _streamed(settings: Any, schema: TrainingSchema) -> AccumulatorFactory | None:
    plain = isinstance(settings, NaiveBayesSettings) or schema.features.is_plain
    return settings.accumulator_factory() if plain else None


class _BayesEstimator[M: SupervisedModel](_BayesParams, SupervisedEstimator[M]):
    def _settings(self) -> Any:
        raise NotImplementedError

    def _streamed(self, schema: TrainingSchema) -> AccumulatorFactory | None:
        return _streamed(self._settings(), schema)

    def _lanes(self, data_stats: DataStatistics) -> int:
        return lanes_for_small_models(data_stats)

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return _learn(self._settings(), training, classes)


class _BayesModel(_BayesParams, ClassificationModel):
    @property
    def _state(self) -> Any:
        return self._fitted.state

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

        def learn(training: TrainingData, classes: Sequence[Any]) -> list[FitResult]:
            return [_learn(old.settings, training, classes, old)]

        streamed, updated = _streamed(old.settings, schema), self.copy()
        updated._restore(run_learner(self, dataset, schema, learn, streamed, self._fitted)[0])
        return updated


class _NaiveParams(_BayesParams):
    modelType: TypedParam[str] = declare(
        default="auto",
        check=OneOf(*MODEL_TYPES),
        doc="The model of the numeric columns. 'auto': multinomial for a vector without negative "
        "values, Bernoulli for a column of 0 and 1, else Gaussian. Strings are categorical.",
    )
    smoothing: TypedParam[float] = declare(
        default=1.0, check=Number(0), doc="Added to every count."
    )
    bandwidth: TypedParam[float] = declare(
        default=1.0,
        check=Number(0, above_low=True),
        doc="For 'kde', a factor on the kernels' width by Silverman's rule.",
    )


class NaiveBayesModel(_NaiveParams, _BayesModel):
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


class NaiveBayes(_NaiveParams, _BayesEstimator[NaiveBayesModel]):
    """Takes the columns as independent given the class, each under the model that suits it.

    >>> rows = [(1.0, "a", "no"), (2.0, "a", "no"), (5.0, "b", "yes"), (6.0, "a", "yes")]
    >>> frame = spark.createDataFrame(rows, "size double, kind string, label string")
    >>> model = NaiveBayes(featureCols=["size", "kind"]).fit(frame)
    >>> model.modelTypes, model.predict({"size": 4.0, "kind": "b"})
    ({'size': 'gaussian', 'kind': 'categorical'}, 'yes')
    """

    _model_type = NaiveBayesModel

    def _settings(self) -> NaiveBayesSettings:
        kind, smoothing = self._value(self.modelType), self._value(self.smoothing)
        return NaiveBayesSettings(kind, smoothing, self._priors(), self._value(self.bandwidth))


class _DiscriminantParams(_BayesParams):
    shrinkage: TypedParam[float] = declare(
        default=0.0,
        check=_shrinkage,
        doc="How far, from 0 to 1, a covariance is pulled towards its diagonal; -1 lets Ledoit "
        "and Wolf's rule choose.",
    )


class _LinearDiscriminantParams(_DiscriminantParams):
    projectionCol: TypedParam[str] = declare(
        default="",
        check=checks.text,
        doc="An output column of the discriminant coordinates, at most one fewer than the classes.",
    )


class _DiscriminantModel(_BayesModel):
    @property
    def means(self) -> DenseMatrix:
        """Classes x features; NaN for a class without rows."""
        scatters, absent = self._state.scatters, np.full(self.numFeatures, np.nan)
        found = {label: s.mean for label, s in zip(scatters.labels, scatters.classes, strict=True)}
        return dense_matrix(np.array([found.get(label, absent) for label in self.classes]))

    @property
    def shrinkages(self) -> list[float]:
        """As used: one for the linear model, one for each class for the quadratic."""
        return self._state.shrinkages.tolist()


class LinearDiscriminantAnalysisModel(_LinearDiscriminantParams, _DiscriminantModel):
    """Fitted by `LinearDiscriminantAnalysis`."""

    @property
    def _slopes(self) -> Array:
        return self._state.centroids @ self._state.whitening.T

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        return dense_matrix(self._slopes)

    @property
    def interceptVector(self) -> DenseVector:
        state = self._state
        at_centre = state.log_prior - (state.centroids**2).sum(axis=1) / 2
        return DenseVector(at_centre - self._slopes @ state.center)

    def _outputs(self) -> list[Output]:
        name, size = self._value(self.projectionCol), self._state.whitening.shape[1]
        return [*super()._outputs(), Output("projection", name, VectorUDT(), size)]


class LinearDiscriminantAnalysis(
    _LinearDiscriminantParams, _BayesEstimator[LinearDiscriminantAnalysisModel]
):
    """A Gaussian for each class, all with one covariance.

    >>> rows = [([0.0], "a"), ([2.0], "a"), ([4.0], "b"), ([6.0], "b")]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> model = LinearDiscriminantAnalysis().fit(frame)
    >>> model.update(spark.createDataFrame([([20.0], "c")], frame.schema)).predict([15.0])
    'c'
    """

    _model_type = LinearDiscriminantAnalysisModel

    def _settings(self) -> DiscriminantSettings:
        return DiscriminantSettings(False, self._value(self.shrinkage), self._priors())


class QuadraticDiscriminantAnalysisModel(_DiscriminantParams, _DiscriminantModel):
    """Fitted by `QuadraticDiscriminantAnalysis`."""


class QuadraticDiscriminantAnalysis(
    _DiscriminantParams, _BayesEstimator[QuadraticDiscriminantAnalysisModel]
):
    """A Gaussian for each class, each with its own covariance.

    >>> rows = [([-1.0], "tight"), ([1.0], "tight"), ([-9.0], "loose"), ([9.0], "loose")]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> model = QuadraticDiscriminantAnalysis().fit(frame)
    >>> model.predict([0.5]), model.predict([-6.0])
    ('tight', 'loose')
    """

    _model_type = QuadraticDiscriminantAnalysisModel

    def _settings(self) -> DiscriminantSettings:
        return DiscriminantSettings(True, self._value(self.shrinkage), self._priors())
