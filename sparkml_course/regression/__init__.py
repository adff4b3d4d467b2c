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
from sparkml_course.regression.trees import (
    AdaBoostRegressor,
    AdaBoostRegressorModel,
    DecisionTreeRegressionModel,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    ExtraTreesRegressorModel,
    GBTRegressionModel,
    GBTRegressor,
    RandomForestRegressionModel,
    RandomForestRegressor,
)

__all__ = [
    "AFTSurvivalRegression",
    "AFTSurvivalRegressionModel",
    "AdaBoostRegressor",
    "AdaBoostRegressorModel",
    "DecisionTreeRegressionModel",
    "DecisionTreeRegressor",
    "ExtraTreesRegressor",
    "ExtraTreesRegressorModel",
    "FMRegressionModel",
    "FMRegressor",
    "GBTRegressionModel",
    "GBTRegressor",
    "GeneralizedLinearRegression",
    "GeneralizedLinearRegressionModel",
    "IsotonicRegression",
    "IsotonicRegressionModel",
    "LassoRegression",
    "LassoRegressionModel",
    "LinearRegression",
    "LinearRegressionModel",
    "RandomForestRegressionModel",
    "RandomForestRegressor",
    "RidgeRegression",
    "RidgeRegressionModel",
]
