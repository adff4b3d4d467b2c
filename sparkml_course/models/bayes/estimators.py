"""The Bayes classifiers model the distribution of each class's rows, usually in one pass."""

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.nesting import value_of
from sparkml_course.core.learner import Learner
from sparkml_course.models.bayes import models, params
from sparkml_course.models.bayes.core.discriminant import DiscriminantSettings
from sparkml_course.models.bayes.core.learners import BayesLearner
from sparkml_course.models.bayes.core.naive import NaiveBayesSettings


class NaiveBayes(params.NaiveBayesParams, SupervisedEstimator[models.NaiveBayesModel]):
    """This classifier fits naive Bayes, which treats the columns as independent within a class.

    By default, each column gets the distribution that suits its values.

    >>> rows = [(1.0, "a", "no"), (2.0, "a", "no"), (5.0, "b", "yes"), (6.0, "a", "yes")]
    >>> frame = spark.createDataFrame(rows, "size double, kind string, label string")
    >>> model = NaiveBayes(featureCols=["size", "kind"]).fit(frame)
    >>> model.modelTypes, model.predict({"size": 4.0, "kind": "b"})
    ({'size': 'gaussian', 'kind': 'categorical'}, 'yes')
    """

    def _make_learner(self) -> Learner:
        model_type, smoothing = self._value(self.modelType), self._value(self.smoothing)
        bandwidth = self._value(self.bandwidth)
        return BayesLearner(NaiveBayesSettings(model_type, smoothing, _priors(self), bandwidth))


class LinearDiscriminantAnalysis(
    params.LinearDiscriminantParams, SupervisedEstimator[models.LinearDiscriminantAnalysisModel]
):
    """This classifier fits a Gaussian to each class, with one covariance matrix for them all.

    >>> rows = [([0.0], "a"), ([2.0], "a"), ([4.0], "b"), ([6.0], "b")]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> model = LinearDiscriminantAnalysis().fit(frame)
    >>> model.update(spark.createDataFrame([([20.0], "c")], frame.schema)).predict([15.0])
    'c'
    """

    def _make_learner(self) -> Learner:
        return BayesLearner(DiscriminantSettings(False, self._value(self.shrinkage), _priors(self)))


class QuadraticDiscriminantAnalysis(
    params.DiscriminantParams, SupervisedEstimator[models.QuadraticDiscriminantAnalysisModel]
):
    """This classifier fits a Gaussian to each class, each with its own covariance matrix.

    >>> rows = [([-1.0], "tight"), ([1.0], "tight"), ([-9.0], "loose"), ([9.0], "loose")]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> model = QuadraticDiscriminantAnalysis().fit(frame)
    >>> model.predict([0.5]), model.predict([-6.0])
    ('tight', 'loose')
    """

    def _make_learner(self) -> Learner:
        return BayesLearner(DiscriminantSettings(True, self._value(self.shrinkage), _priors(self)))


def _priors(stage: params.BayesParams) -> tuple[float, ...] | None:
    return tuple(value_of(stage, "priors") or ()) or None
