"""Classifiers. The MLlib stages that are not replaced here are passed through."""

from pyspark.ml.classification import (
    FMClassificationModel,
    FMClassifier,
    OneVsRest,
    OneVsRestModel,
)

from sparkml_course.classification.bayes import (
    LinearDiscriminantAnalysis,
    LinearDiscriminantAnalysisModel,
    NaiveBayes,
    NaiveBayesModel,
    QuadraticDiscriminantAnalysis,
    QuadraticDiscriminantAnalysisModel,
)
from sparkml_course.classification.linear import (
    LinearClassifier,
    LinearClassifierModel,
    LinearSVC,
    LinearSVCModel,
    LogisticRegression,
    LogisticRegressionModel,
)

__all__ = [
    "FMClassificationModel",
    "FMClassifier",
    "LinearClassifier",
    "LinearClassifierModel",
    "LinearDiscriminantAnalysis",
    "LinearDiscriminantAnalysisModel",
    "LinearSVC",
    "LinearSVCModel",
    "LogisticRegression",
    "LogisticRegressionModel",
    "NaiveBayes",
    "NaiveBayesModel",
    "OneVsRest",
    "OneVsRestModel",
    "QuadraticDiscriminantAnalysis",
    "QuadraticDiscriminantAnalysisModel",
]
