"""Regressors. The MLlib stages that are not replaced here are passed through."""

from pyspark.ml.regression import (
    AFTSurvivalRegression,
    AFTSurvivalRegressionModel,
    FMRegressionModel,
    FMRegressor,
    GeneralizedLinearRegression,
    GeneralizedLinearRegressionModel,
    IsotonicRegression,
    IsotonicRegressionModel,
)

from sparkml_course.regression.linear import (
    LassoRegression,
    LassoRegressionModel,
    LinearRegression,
    LinearRegressionModel,
    RidgeRegression,
    RidgeRegressionModel,
)

__all__ = [
    "AFTSurvivalRegression",
    "AFTSurvivalRegressionModel",
    "FMRegressionModel",
    "FMRegressor",
    "GeneralizedLinearRegression",
    "GeneralizedLinearRegressionModel",
    "IsotonicRegression",
    "IsotonicRegressionModel",
    "LassoRegression",
    "LassoRegressionModel",
    "LinearRegression",
    "LinearRegressionModel",
    "RidgeRegression",
    "RidgeRegressionModel",
]
