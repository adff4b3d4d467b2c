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
from sparkml_course.classification.nonlinear import (
    KernelSVC,
    KernelSVCModel,
    KNNClassifier,
    KNNClassifierModel,
    MultilayerPerceptronClassificationModel,
    MultilayerPerceptronClassifier,
)
from sparkml_course.classification.trees import (
    AdaBoostClassifier,
    AdaBoostClassifierModel,
    DecisionTreeClassificationModel,
    DecisionTreeClassifier,
    ExtraTreesClassifier,
    ExtraTreesClassifierModel,
    GBTClassificationModel,
    GBTClassifier,
    RandomForestClassificationModel,
    RandomForestClassifier,
)

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostClassifierModel",
    "DecisionTreeClassificationModel",
    "DecisionTreeClassifier",
    "ExtraTreesClassifier",
    "ExtraTreesClassifierModel",
    "FMClassificationModel",
    "FMClassifier",
    "GBTClassificationModel",
    "GBTClassifier",
    "KNNClassifier",
    "KNNClassifierModel",
    "KernelSVC",
    "KernelSVCModel",
    "LinearClassifier",
    "LinearClassifierModel",
    "LinearDiscriminantAnalysis",
    "LinearDiscriminantAnalysisModel",
    "LinearSVC",
    "LinearSVCModel",
    "LogisticRegression",
    "LogisticRegressionModel",
    "MultilayerPerceptronClassificationModel",
    "MultilayerPerceptronClassifier",
    "NaiveBayes",
    "NaiveBayesModel",
    "OneVsRest",
    "OneVsRestModel",
    "QuadraticDiscriminantAnalysis",
    "QuadraticDiscriminantAnalysisModel",
    "RandomForestClassificationModel",
    "RandomForestClassifier",
]
