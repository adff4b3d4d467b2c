"""The linear classifiers and regressors turn their Params into learners."""

from collections.abc import Sequence
from typing import ClassVar

from pyspark.sql import DataFrame

from sparkml_course.base import checks
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.running import FitRun
from sparkml_course.core.learner import Learner
from sparkml_course.core.state import Fitted
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.errors import InputError
from sparkml_course.models.linear import models, params
from sparkml_course.models.linear.core import learners
from sparkml_course.models.linear.core.regressor import fit_path
from sparkml_course.models.linear.core.settings import Bounds, LinearSettings
from sparkml_course.models.linear.path import RegularizationPath


class LogisticRegression(
    params.LogisticParams, SupervisedEstimator[models.LogisticRegressionModel]
):
    """This classifier fits binomial or multinomial logistic regression.

    It minimises the mean cross-entropy plus a penalty, which is the elastic net unless `penalty`
    names another.

    >>> rows = [(1.0, "a", "no"), (2.0, "b", "no"), (3.0, "a", "yes"), (4.0, None, "yes")]
    >>> frame = spark.createDataFrame(rows, "size double, kind string, label string")
    >>> model = LogisticRegression(featureCols=["size", "kind"], regParam=0.1).fit(frame)
    >>> model.predict({"size": 3.5, "kind": "a"})
    'yes'
    """

    def _make_learner(self) -> Learner:
        family = self._value(self.family)
        loss = "softmax" if family == "multinomial" else "logistic"
        return learners.LinearClassifierLearner(_linear_settings(self), loss, family == "binomial")


class LinearSVC(params.SVCParams, SupervisedEstimator[models.LinearSVCModel]):
    """This classifier fits a linear support vector machine, which gives no probabilities.

    With more than two classes, it fits each class against the rest.

    >>> rows = [([0.0, 0.0], 2), ([4.0, 0.0], 5), ([0.0, 4.0], 9)]
    >>> frame = spark.createDataFrame(rows, "features array<double>, label int")
    >>> LinearSVC(regParam=0.01).fit(frame).predict([3.0, 0.5])
    5.0
    """

    def _make_learner(self) -> Learner:
        return learners.LinearClassifierLearner(_linear_settings(self), self._value(self.loss))


class LinearClassifier(
    params.LinearClassifierParams, SupervisedEstimator[models.LinearClassifierModel]
):
    """This classifier fits a linear model under any of the classification losses and penalties.

    >>> rows = [([0.0, 0.0], "a"), ([4.0, 0.0], "b"), ([0.0, 4.0], "c")]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> classifier = LinearClassifier(loss="westonWatkins", penalty="lasso", regParam=0.01)
    >>> classifier.fit(frame).predict([0.5, 3.0])
    'c'
    """

    def _make_learner(self) -> Learner:
        return learners.LinearClassifierLearner(_linear_settings(self), self._value(self.loss))


class _LinearRegressor[M: SupervisedModel](params.LinearRegressorParams, SupervisedEstimator[M]):
    """This is the base of the linear regressors, which can also fit a regularisation path."""

    _learner_type: ClassVar[type[learners.LinearRegressorLearner]] = learners.LinearRegressorLearner

    def _make_learner(self) -> learners.LinearRegressorLearner:
        loss, epsilon = self._value(self.loss), self._value(self.epsilon)
        return self._learner_type(_linear_settings(self), loss, epsilon)

    def fitPath(
        self, dataset: DataFrame, regParams: Sequence[float] | None = None, numValues: int = 100
    ) -> RegularizationPath[M]:
        """Fit a model for each of many values of `regParam`, at about the cost of one fit.

        The loss must be the squared error. Without `regParams`, the `numValues` values run from the
        one at which all coefficients vanish down to one at which the penalty hardly counts.
        """
        check_count = checks.Number(1, whole=True)
        strengths = check_count(numValues) if regParams is None else checks.amounts(regParams)
        # A path always solves the normal equations, and scales the penalty of strength one.
        stage = self.copy({self.solver: "normal", self.regParam: 1.0})
        learner, schema = stage._make_learner(), stage._schema(dataset)

        def fit(training: TrainingData) -> list[tuple[float, Fitted]]:
            path = fit_path(training, learner.settings_for(training), strengths)
            stats, execution = training.data_stats, training.rows.execution
            return [(value, run.fitted(result, stats, (), execution)) for value, result in path]

        execution, accumulator = self._value(self.execution), learner.accumulator(schema)
        with FitRun(self) as run:
            path = fit_frame(dataset, schema, fit, execution, run.progress, accumulator)
        return RegularizationPath(self.copy(), dataset, path)


class LinearRegression(_LinearRegressor[models.LinearRegressionModel]):
    """This regressor fits a linear model, by least squares unless `loss` names another loss.

    As in MLlib, the L2 penalty under the squared error is divided by the label's standard
    deviation, and the Huber loss also learns the scale of the errors.

    >>> frame = spark.createDataFrame([(1, 3.0), (2, 5.0), (3, 7.0)], "x int, label double")
    >>> model = LinearRegression(featureCols=["x"]).fit(frame)
    >>> round(model.intercept, 6), model.coefficients.round(6).tolist()
    (1.0, [2.0])
    """

    _learner_type = learners.MLlibRegressorLearner


class RidgeRegression(params.RidgeParams, _LinearRegressor[models.RidgeRegressionModel]):
    """This regressor fits least squares with an L2 penalty.

    By default it minimises `mean(error**2) / 2 + regParam * sum(coefficients**2) / 2`.

    >>> frame = spark.createDataFrame([(1, 3.0), (2, 5.0), (3, 7.0)], "x int, label double")
    >>> RidgeRegression(featureCols=["x"], regParam=1.0).fit(frame).coefficients.round(6).tolist()
    [1.0]
    """


class LassoRegression(params.LassoParams, _LinearRegressor[models.LassoRegressionModel]):
    """This regressor fits least squares with an L1 penalty, which makes some coefficients zero.

    By default it minimises `mean(error**2) / 2 + regParam * sum(abs(coefficients))`.

    >>> rows = [(-1, -1, -3.1), (-1, 1, -2.9), (1, -1, 2.9), (1, 1, 3.1)]
    >>> frame = spark.createDataFrame(rows, ["a", "b", "label"])
    >>> path = LassoRegression(featureCols=["a", "b"]).fitPath(frame, regParams=[4, 1, 0.05])
    >>> path.coefficients.round(6).tolist()
    [[0.0, 0.0], [2.0, 0.0], [2.95, 0.05]]
    """


def _linear_settings(stage: params.LinearParams) -> LinearSettings:
    """Return a stage's settings, where ridge and lasso become cases of the elastic net."""
    strength, penalty = stage._value(stage.regParam), stage._value(stage.penalty)
    if penalty != "elasticNet" and stage.isSet(stage.elasticNetParam):
        raise InputError(f"elasticNetParam belongs to penalty='elasticNet', not '{penalty}'.")
    l1_ratios = {"elasticNet": stage._value(stage.elasticNetParam), "ridge": 0, "lasso": 1}
    elastic, l1_ratio = strength * (penalty in l1_ratios), l1_ratios.get(penalty, 0)
    return LinearSettings(
        l1=elastic * l1_ratio,
        l2=elastic * (1 - l1_ratio),
        penalty="elasticNet" if penalty in l1_ratios else penalty,
        strength=strength - elastic,
        groups=stage._value(stage.groups),
        concavity=stage._value(stage.concavity),
        matrix=stage._value(stage.penaltyMatrix),
        bounds=Bounds(
            stage._value(stage.lowerBoundsOnCoefficients),
            stage._value(stage.upperBoundsOnCoefficients),
            stage._value(stage.lowerBoundsOnIntercepts),
            stage._value(stage.upperBoundsOnIntercepts),
        ),
        optimizer=stage._value(stage.optimizer),
        fit_intercept=stage._value(stage.fitIntercept),
        standardization=stage._value(stage.standardization),
        solver=stage._value(stage.solver),
        max_iter=stage._value(stage.maxIter),
        tol=stage._value(stage.tol),
    )
