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

from sparkml_course.models.ensemble.adaboost import AdaBoostRegressor, AdaBoostRegressorModel
from sparkml_course.models.ensemble.regressors import (
    BaggingRegressor,
    BaggingRegressorModel,
    StackingRegressor,
    StackingRegressorModel,
    VotingRegressor,
    VotingRegressorModel,
)
from sparkml_course.models.kernel.estimators import (
    KernelRidge,
    KernelRidgeModel,
    KernelSVR,
    KernelSVRModel,
)
from sparkml_course.models.linear.regressors import (
    LassoRegression,
    LassoRegressionModel,
    LinearRegression,
    LinearRegressionModel,
    RidgeRegression,
    RidgeRegressionModel,
)
from sparkml_course.models.neighbors.estimators import KNNRegressor, KNNRegressorModel
from sparkml_course.models.neural.perceptron import (
    MultilayerPerceptronRegressor,
    MultilayerPerceptronRegressorModel,
)
from sparkml_course.models.trees.regressors import (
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
    "BaggingRegressor",
    "BaggingRegressorModel",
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
    "KNNRegressor",
    "KNNRegressorModel",
    "KernelRidge",
    "KernelRidgeModel",
    "KernelSVR",
    "KernelSVRModel",
    "LassoRegression",
    "LassoRegressionModel",
    "LinearRegression",
    "LinearRegressionModel",
    "MultilayerPerceptronRegressor",
    "MultilayerPerceptronRegressorModel",
    "RandomForestRegressionModel",
    "RandomForestRegressor",
    "RidgeRegression",
    "RidgeRegressionModel",
    "StackingRegressor",
    "StackingRegressorModel",
    "VotingRegressor",
    "VotingRegressorModel",
]
