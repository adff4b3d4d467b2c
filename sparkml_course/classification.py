"""This module holds the classifiers and their models, in place of `pyspark.ml.classification`.

`FMClassifier` and `OneVsRest` are MLlib's own, and are passed through so that only the import has
to change.
"""

from pyspark.ml.classification import (
    FMClassificationModel,
    FMClassifier,
    OneVsRest,
    OneVsRestModel,
)

from sparkml_course.models.bayes.estimators import (
    LinearDiscriminantAnalysis,
    NaiveBayes,
    QuadraticDiscriminantAnalysis,
)
from sparkml_course.models.bayes.models import (
    LinearDiscriminantAnalysisModel,
    NaiveBayesModel,
    QuadraticDiscriminantAnalysisModel,
)
from sparkml_course.models.ensemble.adaboost import AdaBoostClassifier, AdaBoostClassifierModel
from sparkml_course.models.ensemble.estimators import (
    BaggingClassifier,
    CalibratedClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sparkml_course.models.ensemble.models import (
    BaggingClassifierModel,
    CalibratedClassifierModel,
    StackingClassifierModel,
    VotingClassifierModel,
)
from sparkml_course.models.kernel.estimators import KernelSVC, KernelSVCModel
from sparkml_course.models.linear.estimators import LinearClassifier, LinearSVC, LogisticRegression
from sparkml_course.models.linear.models import (
    LinearClassifierModel,
    LinearSVCModel,
    LogisticRegressionModel,
)
from sparkml_course.models.neighbors.estimators import KNNClassifier, KNNClassifierModel
from sparkml_course.models.neural.estimators import MultilayerPerceptronClassifier
from sparkml_course.models.neural.models import MultilayerPerceptronClassificationModel
from sparkml_course.models.trees.estimators import (
    DecisionTreeClassifier,
    ExtraTreesClassifier,
    GBTClassifier,
    RandomForestClassifier,
)
from sparkml_course.models.trees.models import (
    DecisionTreeClassificationModel,
    ExtraTreesClassifierModel,
    GBTClassificationModel,
    RandomForestClassificationModel,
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
