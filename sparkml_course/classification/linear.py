"""Linear classifiers."""

from collections.abc import Sequence
from typing import Any

from sparkml_course.algorithms.fitted import Outcome
from sparkml_course.algorithms.linear.fit import fit_classifier
from sparkml_course.errors import InputError
from sparkml_course.inputs.training import Training
from sparkml_course.numerics.losses import Hinge, Logistic, Softmax, SquaredHinge
from sparkml_course.stage.checks import OneOf, refused
from sparkml_course.stage.estimator import Classifier
from sparkml_course.stage.linear import LinearModel, LinearParams
from sparkml_course.stage.model import ClassificationModel
from sparkml_course.stage.params import Setting, setting
from sparkml_course.stage.shared import ClassifierParams, MarginParams


def _bound() -> Any:
    return setting(default=None, check=refused("coefficients cannot be bounded"), doc="Refused.")


class _LogisticParams(LinearParams, ClassifierParams):
    family: Setting[str] = setting(
        default="auto",
        check=OneOf("auto", "binomial", "multinomial"),
        doc="'auto' is binomial for two classes and multinomial (softmax) for more.",
    )
    lowerBoundsOnCoefficients = _bound()
    upperBoundsOnCoefficients = _bound()
    lowerBoundsOnIntercepts = _bound()
    upperBoundsOnIntercepts = _bound()


class LogisticRegressionModel(_LogisticParams, LinearModel, ClassificationModel):
    """Fitted by `LogisticRegression`."""


class LogisticRegression(_LogisticParams, Classifier[LogisticRegressionModel]):
    """Binary and multinomial logistic regression, with an L2, L1 or elastic-net penalty.

    >>> rows = [(1.0, "a", "no"), (2.0, "b", "no"), (3.0, "a", "yes"), (4.0, None, "yes")]
    >>> frame = spark.createDataFrame(rows, "size double, kind string, label string")
    >>> model = LogisticRegression(featureCols=["size", "kind"], regParam=0.1).fit(frame)
    >>> model.predict({"size": 3.5, "kind": "a"})
    'yes'
    """

    _model_type = LogisticRegressionModel

    def _gives_probabilities(self) -> bool:
        return True

    def _learn(self, training: Training, classes: Sequence[Any]) -> Outcome:
        family = self._value(self.family)
        if family == "binomial" and len(classes) > 2:
            raise InputError(f"family='binomial' needs two classes, and there are {len(classes)}.")
        loss = Softmax() if family == "multinomial" or len(classes) > 2 else Logistic()
        return fit_classifier(training, classes, loss, self._settings())


class _SVCParams(LinearParams, MarginParams):
    loss: Setting[str] = setting(
        default="hinge", check=OneOf("hinge", "squaredHinge"), doc="'hinge' or 'squaredHinge'."
    )


class LinearSVCModel(_SVCParams, LinearModel, ClassificationModel):
    """Fitted by `LinearSVC`."""


class LinearSVC(_SVCParams, Classifier[LinearSVCModel]):
    """A linear support vector machine; with several classes, each against the rest.

    >>> rows = [([0.0, 0.0], 2), ([4.0, 0.0], 5), ([0.0, 4.0], 9)]
    >>> frame = spark.createDataFrame(rows, "features array<double>, label int")
    >>> LinearSVC(regParam=0.01).fit(frame).predict([3.0, 0.5])
    5.0
    """

    _model_type = LinearSVCModel

    def _gives_probabilities(self) -> bool:
        return False

    def _learn(self, training: Training, classes: Sequence[Any]) -> Outcome:
        loss = Hinge() if self._value(self.loss) == "hinge" else SquaredHinge()
        return fit_classifier(training, classes, loss, self._settings())
