"""Linear regressors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparkml_course.algorithms.fitted import Outcome
from sparkml_course.algorithms.linear.fit import fit_regressor
from sparkml_course.algorithms.linear.least_squares import streamed_moments
from sparkml_course.inputs.training import Streamed, Training
from sparkml_course.numerics.moments import ColumnMoments
from sparkml_course.stage.checks import Number, OneOf
from sparkml_course.stage.estimator import M, SupervisedEstimator
from sparkml_course.stage.linear import LinearModel, LinearParams
from sparkml_course.stage.params import Setting, setting


class _RegressionParams(LinearParams):
    solver: Setting[str] = setting(
        default="auto",
        check=OneOf("auto", "normal", "newton", "l-bfgs", "sgd"),
        doc="'auto' is 'normal', a single pass, up to 2,048 features and 'l-bfgs' beyond.",
    )
    loss: Setting[str] = setting(
        default="squaredError", check=OneOf("squaredError"), doc="Half the squared error."
    )
    epsilon: Setting[float] = setting(
        default=1.35, check=Number(1, above_low=True), doc="No effect under squared error."
    )


class _LinearRegressor(_RegressionParams, SupervisedEstimator[M]):
    def _streamed(self) -> Streamed | None:
        return streamed_moments if self._value(self.solver) in ("auto", "normal") else None

    def _learn(self, training: Training, classes: Sequence[Any]) -> Outcome:
        return fit_regressor(training, self._settings())


class LinearRegressionModel(_RegressionParams, LinearModel):
    """Fitted by `LinearRegression`."""

    @property
    def scale(self) -> float:
        return 1.0


class LinearRegression(_LinearRegressor[LinearRegressionModel]):
    """Least squares. As in MLlib, the L2 penalty is divided by the label's standard deviation.

    >>> frame = spark.createDataFrame([(1, 3.0), (2, 5.0), (3, 7.0)], "x int, label double")
    >>> model = LinearRegression(featureCols=["x"]).fit(frame)
    >>> round(model.intercept, 6), model.coefficients.round(6).tolist()
    (1.0, [2.0])
    """

    _model_type = LinearRegressionModel

    def _learn(self, training: Training, classes: Sequence[Any]) -> Outcome:
        label, settings = training.survey.label, self._settings()
        assert isinstance(label, ColumnMoments)
        spread = float(np.sqrt(label.variance.mean()) or np.abs(label.mean).mean() or 1)
        return fit_regressor(training, replace(settings, l2=settings.l2 / spread))


class _RidgeParams(_RegressionParams):
    regParam: Setting[float] = setting(default=1e-3, check=Number(0), doc="The penalty's strength.")


class RidgeRegressionModel(_RidgeParams, LinearModel):
    """Fitted by `RidgeRegression`."""


class RidgeRegression(_RidgeParams, _LinearRegressor[RidgeRegressionModel]):
    """Minimises `mean(error**2) / 2 + regParam * |coefficients|**2 / 2`.

    >>> frame = spark.createDataFrame([(1, 3.0), (2, 5.0), (3, 7.0)], "x int, label double")
    >>> RidgeRegression(featureCols=["x"], regParam=1.0).fit(frame).coefficients.round(6).tolist()
    [1.0]
    """

    _model_type = RidgeRegressionModel
