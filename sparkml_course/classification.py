"""Classifiers. The MLlib stages that are not replaced here are passed through."""

from pyspark.ml.classification import (
    FMClassificationModel,
    FMClassifier,
    OneVsRest,
    OneVsRestModel,
)

from sparkml_course.models.bayes.classifiers import (
    LinearDiscriminantAnalysis,
    LinearDiscriminantAnalysisModel,
    NaiveBayes,
    NaiveBayesModel,
    QuadraticDiscriminantAnalysis,
    QuadraticDiscriminantAnalysisModel,
)
from sparkml_course.models.ensemble.adaboost import AdaBoostClassifier, AdaBoostClassifierModel
from sparkml_course.models.ensemble.classifiers import (
    BaggingClassifier,
    BaggingClassifierModel,
    CalibratedClassifier,
    CalibratedClassifierModel,
    StackingClassifier,
    StackingClassifierModel,
    VotingClassifier,
    VotingClassifierModel,
)
from sparkml_course.models.kernel.estimators import KernelSVC, KernelSVCModel
from sparkml_course.models.linear.classifiers import (
    LinearClassifier,
    LinearClassifierModel,
    LinearSVC,
    LinearSVCModel,
    LogisticRegression,
    LogisticRegressionModel,
)
from sparkml_course.models.neighbors.estimators import KNNClassifier, KNNClassifierModel
from sparkml_course.models.neural.perceptron import (
    MultilayerPerceptronClassificationModel,
    MultilayerPerceptronClassifier,
)
from sparkml_course.models.trees.classifiers import (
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
    "BaggingClassifier",
    "BaggingClassifierModel",
    "CalibratedClassifier",
    "CalibratedClassifierModel",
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
    "StackingClassifier",
    "StackingClassifierModel",
    "VotingClassifier",
    "VotingClassifierModel",
]
