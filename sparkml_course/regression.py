"""This module holds the regressors and their models, in place of `pyspark.ml.regression`.

`AFTSurvivalRegression`, `FMRegressor`, `GeneralizedLinearRegression` and `IsotonicRegression` are
MLlib's own, and are passed through so that only the import has to change.
"""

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
from sparkml_course.models.ensemble.estimators import (
    BaggingRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sparkml_course.models.ensemble.models import (
    BaggingRegressorModel,
    StackingRegressorModel,
    VotingRegressorModel,
)
from sparkml_course.models.kernel.estimators import (
    KernelRidge,
    KernelRidgeModel,
    KernelSVR,
    KernelSVRModel,
)
from sparkml_course.models.linear.estimators import (
    LassoRegression,
    LinearRegression,
    RidgeRegression,
)
from sparkml_course.models.linear.models import (
    LassoRegressionModel,
    LinearRegressionModel,
    RidgeRegressionModel,
)
from sparkml_course.models.neighbors.estimators import KNNRegressor, KNNRegressorModel
from sparkml_course.models.neural.estimators import MultilayerPerceptronRegressor
from sparkml_course.models.neural.models import MultilayerPerceptronRegressorModel
from sparkml_course.models.trees.estimators import (
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GBTRegressor,
    RandomForestRegressor,
)
from sparkml_course.models.trees.models import (
    DecisionTreeRegressionModel,
    ExtraTreesRegressorModel,
    GBTRegressionModel,
    RandomForestRegressionModel,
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
