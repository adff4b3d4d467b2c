"""The Params that every estimator takes, and those that cut across families."""

from typing import Any, ClassVar

from pyspark.ml.param.shared import HasWeightCol

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import DeclaredParams, TypedParam, declare


class SupervisedParams(DeclaredParams):
    _is_classifier: ClassVar[bool] = False
    _applies_class_weight: ClassVar[bool] = True  # to all the rows that its learner is given

    featuresCol: TypedParam[str] = declare(
        default="features", check=checks.text, doc="A column of Vectors or of arrays of numbers."
    )
    featureCols: TypedParam[list[str] | None] = declare(
        default=None,
        check=checks.names,
        doc="Instead of featuresCol: raw columns of any type, with missing values.",
    )
    labelCol: TypedParam[str] = declare(
        default="label", check=checks.text, doc="The column to predict."
    )
    weightCol: TypedParam[str | None] = declare(
        default=None, check=checks.text, doc="Non-negative weights that multiply each row's loss."
    )
    predictionCol: TypedParam[str] = declare(
        default="prediction",
        check=checks.text,
        doc="The output column of predictions; '' leaves it out.",
    )
    seed: TypedParam[int] = declare(default=0, check=Number(whole=True), doc="Seeds random draws.")
    idCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A unique id that random draws follow, instead of a row's position.",
    )
    groupCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="Where rows are held out, those of one group stay together.",
    )
    timeCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="Where rows are held out, they are the latest by this column.",
    )
    execution: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", "local", "jobs", "barrier"),
        doc="'jobs' runs on the executors, 'local' on the driver (small data only), and 'auto' "
        "is local only for a few megabytes. In 'barrier', the tasks of boosting or a network "
        "speak to each other "
        "instead of ending a job every round; 'auto' takes it where it can run.",
    )


# OneVsRest passes weights only to what it knows for a HasWeightCol.
HasWeightCol.register(SupervisedParams)


class ValidationParams(DeclaredParams):
    validationIndicatorCol: TypedParam[str | None] = declare(
        default=None, check=checks.text, doc="True in the rows to hold out for early stopping."
    )
    validationFraction: TypedParam[float] = declare(
        default=0.0,
        check=Number(0, 0.9),
        doc="Instead, the share of the rows to hold out: of the groups given groupCol, and the "
        "latest given timeCol.",
    )
    patience: TypedParam[int] = declare(
        default=10,
        check=Number(1, whole=True),
        doc="How many rounds or epochs may pass without improvement before training ends.",
    )


class DistanceParams(DeclaredParams):
    standardization: TypedParam[bool | None] = declare(
        default=None,
        check=checks.flag,
        doc="Whether numbers are scaled to unit variance. If unset, only where there are also "
        "categories or dates.",
    )


class ClassifierParams(SupervisedParams):
    _is_classifier = True

    rawPredictionCol: TypedParam[str] = declare(
        default="rawPrediction",
        check=checks.text,
        doc="The output column of scores by class; '' leaves it out.",
    )
    probabilityCol: TypedParam[str] = declare(
        default="probability",
        check=checks.text,
        doc="The output column of probabilities, where the model has them; '' leaves it out.",
    )
    threshold: TypedParam[float] = declare(
        default=0.5,
        check=Number(0, 1),
        doc="With two classes, predict the second when its probability is above this.",
    )
    thresholds: TypedParam[list[float] | None] = declare(
        default=None,
        check=checks.thresholds,
        doc="One for each class: predict the class with the largest probability / threshold.",
    )
    costMatrix: TypedParam[list[list[float]] | None] = declare(
        default=None,
        check=checks.square_matrix,
        doc="[i][j] is the cost of predicting class j when the truth is class i. The prediction "
        "has the least expected cost.",
    )
    classWeight: TypedParam[Any] = declare(
        default=None,
        check=checks.class_weights,
        doc="Multiplies the weights: 'balanced', a list in the order of the classes, or a dict.",
    )

    def setThreshold(self, value: float) -> Any:
        return self._set(threshold=value, thresholds=None)

    def setThresholds(self, value: list[float]) -> Any:
        return self._set(thresholds=value, threshold=None)

    def getThreshold(self) -> float:
        if self.isSet(self.threshold):
            return self._value(self.threshold)
        pair = self._value(self.thresholds)
        if pair is not None and len(pair) == 2:
            return pair[1] / sum(pair)
        return 0.5 * self._gives_probabilities()

    def getThresholds(self) -> list[float] | None:
        if self.isSet(self.threshold) and not self.isSet(self.thresholds):
            return [1 - self.getThreshold(), self.getThreshold()]
        return self._value(self.thresholds)

    def _gives_probabilities(self) -> bool:
        return True


class MarginParams(ClassifierParams):
    threshold: TypedParam[float] = declare(
        default=0.0,
        check=Number(may_be_infinite=True),
        doc="With two classes, predict the second when its margin is above this; where the"
        " loss gives probabilities, when its probability is (by default 0.5).",
    )


def declare_contributions_col() -> Any:
    """Declare `contributionsCol`, for the Params of a model that has SHAP values."""
    doc = "The output column of SHAP values: one for each input column, and then the baseline."
    return declare(default="", check=checks.text, doc=doc)
