"""Linear regressors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.fit_multiple import lanes_for_small_models
from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.running import run_learner
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.statistics import DataStatistics
from sparkml_course.data.training import AccumulatorFactory, TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.linear.base import LinearModel, LinearParams
from sparkml_course.models.linear.core import least_squares, regressor
from sparkml_course.models.linear.core.settings import LinearSettings
from sparkml_course.models.linear.path import RegularizationPath
from sparkml_course.models.linear.summary import LinearRegressionSummary
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.optim import losses


class _RegressionParams(LinearParams):
    loss: TypedParam[str] = declare(
        default="squaredError",
        check=OneOf.keys_of(losses.REGRESSION_LOSSES),
        doc=f"One of {', '.join(losses.REGRESSION_LOSSES)}.",
    )
    epsilon: TypedParam[float] = declare(
        default=1.35,
        check=Number(0),
        doc="The error at which huber turns straight, or up to which epsilonInsensitive is zero. "
        "In the label's units, but for LinearRegression's huber in units of the learnt scale.",
    )

    def _loss(self, classes: Sequence[Any] = ()) -> losses.Loss:
        name, epsilon = self._value(self.loss), self._value(self.epsilon)
        if name == "huber" and not epsilon:
            raise InputError("loss='huber' needs an epsilon above zero; or use 'absolute'.")
        return losses.REGRESSION_LOSSES[name](epsilon)


class _LinearRegressor[M: SupervisedModel](_RegressionParams, SupervisedEstimator[M]):
    def _streamed(self, schema: TrainingSchema) -> AccumulatorFactory | None:
        return _moments(schema, regressor.widest_in_one_pass(self._loss(), self._settings()))

    def _settings_for(self, training: TrainingData) -> LinearSettings:
        return self._settings()

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        return regressor.fit_regressor(training, self._loss(), self._settings_for(training))

    def _lanes(self, data_stats: DataStatistics) -> int:
        return lanes_for_small_models(data_stats)

    def fitPath(
        self, dataset: DataFrame, regParams: Sequence[float] | None = None, numValues: int = 100
    ) -> RegularizationPath[M]:
        """A model for each of many values of `regParam`, from one pass. Squared error only.

        By default they run from where the coefficients vanish to where the penalty hardly counts.
        """
        wanted = (
            checks.amounts(regParams) if regParams is not None else Number(1, whole=True)(numValues)
        )
        regressor.widest_in_one_pass(self._loss(), replace(self._settings(), solver="normal"))
        strengths: list[float] = []

        def learn(training: TrainingData, classes: Sequence[Any]) -> list[FitResult]:
            settings = self.copy({self.regParam: 1.0})._settings_for(training)
            path = regressor.fit_path(training, settings, wanted)
            strengths[:] = [strength for strength, _ in path]
            return [outcome for _, outcome in path]

        schema = self._schema(dataset)
        fits = run_learner(self, dataset, schema, learn, _moments(schema, least_squares.WIDEST))
        return RegularizationPath(self.copy(), dataset, strengths, fits)


def _moments(schema: TrainingSchema, widest: int) -> AccumulatorFactory | None:
    streams = widest and schema.features.is_plain
    return partial(least_squares.MomentsAccumulator, widest) if streams else None


class _LinearRegressionModel(_RegressionParams, LinearModel):
    _summary_type = LinearRegressionSummary


class LinearRegressionModel(_LinearRegressionModel):
    """Fitted by `LinearRegression`."""

    @property
    def scale(self) -> float:
        """That of the errors, as Huber's loss learnt it; otherwise one."""
        return self._linear.scale


class LinearRegression(_LinearRegressor[LinearRegressionModel]):
    """Least squares. As in MLlib, the L2 penalty is divided by the label's standard deviation.

    >>> frame = spark.createDataFrame([(1, 3.0), (2, 5.0), (3, 7.0)], "x int, label double")
    >>> model = LinearRegression(featureCols=["x"]).fit(frame)
    >>> round(model.intercept, 6), model.coefficients.round(6).tolist()
    (1.0, [2.0])
    """

    _model_type = LinearRegressionModel

    def _settings_for(self, training: TrainingData) -> LinearSettings:
        label, settings = training.data_stats.label, self._settings()
        assert isinstance(label, ColumnMoments)
        if self._value(self.loss) != "squaredError":
            return settings
        spread = float(np.sqrt(label.variance.mean()) or np.abs(label.mean).mean() or 1)
        return replace(settings, l2=settings.l2 / spread)

    def _learn(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        if self._value(self.loss) != "huber":
            return super()._learn(training, classes)
        if not (epsilon := self._value(self.epsilon)) > 1:
            raise InputError("LinearRegression's huber loss needs an epsilon above 1.")
        return regressor.fit_scaled_huber(training, epsilon, self._settings())


class _RidgeParams(_RegressionParams):
    regParam: TypedParam[float] = declare(
        default=1e-3, check=Number(0), doc="The penalty's strength."
    )


class RidgeRegressionModel(_RidgeParams, _LinearRegressionModel):
    """Fitted by `RidgeRegression`."""


class RidgeRegression(_RidgeParams, _LinearRegressor[RidgeRegressionModel]):
    """Minimises `mean(error**2) / 2 + regParam * |coefficients|**2 / 2`.

    >>> frame = spark.createDataFrame([(1, 3.0), (2, 5.0), (3, 7.0)], "x int, label double")
    >>> RidgeRegression(featureCols=["x"], regParam=1.0).fit(frame).coefficients.round(6).tolist()
    [1.0]
    """

    _model_type = RidgeRegressionModel


class _LassoParams(_RidgeParams):
    elasticNetParam: TypedParam[float] = declare(
        default=1.0, check=Number(0, 1), doc="The share of the penalty that is L1; the rest is L2."
    )


class LassoRegressionModel(_LassoParams, _LinearRegressionModel):
    """Fitted by `LassoRegression`."""


class LassoRegression(_LassoParams, _LinearRegressor[LassoRegressionModel]):
    """Minimises `mean(error**2) / 2 + regParam * sum(|coefficients|)`.

    >>> rows = [(-1, -1, -3.1), (-1, 1, -2.9), (1, -1, 2.9), (1, 1, 3.1)]
    >>> frame = spark.createDataFrame(rows, ["a", "b", "label"])
    >>> path = LassoRegression(featureCols=["a", "b"]).fitPath(frame, regParams=[4, 1, 0.05])
    >>> path.coefficients.round(6).tolist()
    [[0.0, 0.0], [2.0, 0.0], [2.95, 0.05]]
    """

    _model_type = LassoRegressionModel
