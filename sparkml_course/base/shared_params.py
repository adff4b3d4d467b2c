"""These are the Params that every estimator takes, and those that several families share."""

from typing import Any, ClassVar

from pyspark.ml.param.shared import HasWeightCol

from sparkml_course.base import checks
from sparkml_course.base.checks import Number, OneOf
from sparkml_course.base.params import DeclaredParams, TypedParam, declare


class SupervisedParams(DeclaredParams):
    """These are the Params of every classifier and regressor."""

    _is_classifier: ClassVar[bool] = False
    _applies_class_weight: ClassVar[bool] = True  # False where a stage applies classWeight itself

    featuresCol: TypedParam[str] = declare(
        default="features",
        check=checks.text,
        doc="The column of features, which holds Vectors or arrays of numbers. To use raw columns, "
        "set featureCols instead.",
    )
    featureCols: TypedParam[list[str] | None] = declare(
        default=None,
        check=checks.names,
        doc="The raw columns to use as features: numbers, booleans, strings, dates, timestamps or "
        "vectors, with or without missing values. If unset, featuresCol is used.",
    )
    labelCol: TypedParam[str] = declare(
        default="label",
        check=checks.text,
        doc="The column to predict. It holds numbers, booleans or strings for a classifier, and "
        "numbers or arrays of numbers for a regressor.",
    )
    weightCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="The column of non-negative weights that multiply each row's loss. If unset, every row "
        "has a weight of 1.",
    )
    predictionCol: TypedParam[str] = declare(
        default="prediction",
        check=checks.text,
        doc="The output column of predictions. An empty name leaves it out.",
    )
    seed: TypedParam[int] = declare(
        default=0, check=Number(whole=True), doc="The seed of all random draws."
    )
    idCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A column of unique ids that each row's random draws follow, so that they do not "
        "depend on the partitioning. If unset, they follow the row's position.",
    )
    groupCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A column of groups. Wherever rows are held out, as for early stopping, the rows of a "
        "group stay together. If unset, rows are held out one by one.",
    )
    timeCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A column of times. Wherever rows are held out, as for early stopping, they are the "
        "latest ones. If unset, they are drawn at random.",
    )
    execution: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", "local", "jobs", "barrier"),
        doc="Where the fit runs. 'jobs' runs a Spark job for each pass, and 'local' runs on the "
        "driver, for up to 256 MB of rows. 'barrier' keeps the tasks of boosting or a neural "
        "network running, and they exchange results directly. 'auto' is local for a few "
        "megabytes, and otherwise whichever of the others suits the work and the cluster.",
    )


# OneVsRest passes weights only to a classifier that is a HasWeightCol.
HasWeightCol.register(SupervisedParams)


class ValidationParams(DeclaredParams):
    """These are the Params of early stopping."""

    validationIndicatorCol: TypedParam[str | None] = declare(
        default=None,
        check=checks.text,
        doc="A boolean column that is true in the rows to hold out for early stopping. If unset, "
        "validationFraction decides which rows are held out.",
    )
    validationFraction: TypedParam[float] = declare(
        default=0.0,
        check=Number(0, 0.9),
        doc="The fraction of the rows to hold out for early stopping, instead of setting "
        "validationIndicatorCol. They are drawn at random, or are whole groups if groupCol is "
        "set, or the latest rows if timeCol is set.",
    )
    patience: TypedParam[int] = declare(
        default=10,
        check=Number(1, whole=True),
        doc="The number of boosting rounds or epochs without improvement after which training "
        "stops, like XGBoost's early_stopping_rounds.",
    )


class DistanceParams(DeclaredParams):
    """These are the Params of the stages that measure distances between rows."""

    standardization: TypedParam[bool | None] = declare(
        default=None,
        check=checks.flag,
        doc="Whether to scale numeric features to unit variance before distances are measured. If "
        "unset, they are scaled only if there are also categories or dates.",
    )


class ClassifierParams(SupervisedParams):
    """These are the Params of every classifier."""

    _is_classifier = True

    rawPredictionCol: TypedParam[str] = declare(
        default="rawPrediction",
        check=checks.text,
        doc="The output column of raw scores, with one for each class. An empty name leaves it "
        "out.",
    )
    probabilityCol: TypedParam[str] = declare(
        default="probability",
        check=checks.text,
        doc="The output column of class probabilities, if the model gives any. An empty name "
        "leaves it out.",
    )
    threshold: TypedParam[float] = declare(
        default=0.5,
        check=Number(0, 1),
        doc="With two classes, the second is predicted where its probability is above this.",
    )
    thresholds: TypedParam[list[float] | None] = declare(
        default=None,
        check=checks.thresholds,
        doc="A threshold for each class. The prediction is the class with the largest ratio of "
        "probability to threshold. If unset, it is the most probable class.",
    )
    costMatrix: TypedParam[list[list[float]] | None] = declare(
        default=None,
        check=checks.square_matrix,
        doc="A matrix whose entry [i][j] is the cost of predicting class j when the truth is class "
        "i. The prediction is then the class of the least expected cost. If unset, all errors "
        "cost the same.",
    )
    classWeight: TypedParam[Any] = declare(
        default=None,
        check=checks.class_weights,
        doc="A factor on the weights of each class's rows: a list in the order of the classes, a "
        "dict by label, or 'balanced' to give all classes the same total weight. If unset, the "
        "weights stay as they are.",
    )

    def setThreshold(self, value: float) -> Any:
        """Set `threshold`, and clear `thresholds`."""
        return self._set(threshold=value, thresholds=None)

    def setThresholds(self, value: list[float]) -> Any:
        """Set `thresholds`, and clear `threshold`."""
        return self._set(thresholds=value, threshold=None)

    def getThreshold(self) -> float:
        """Return `threshold` if it is set, or else the equivalent of a pair of `thresholds`.

        The default is 0.5 for a model with probabilities, and 0 for one with only margins.
        """
        if self.isSet(self.threshold):
            return self._value(self.threshold)
        pair = self._value(self.thresholds)
        if pair is not None and len(pair) == 2:
            return pair[1] / sum(pair)
        return 0.5 * self._gives_probabilities()

    def getThresholds(self) -> list[float] | None:
        """Return `thresholds`, or the equivalent pair if only `threshold` is set."""
        if self.isSet(self.threshold) and not self.isSet(self.thresholds):
            return [1 - self.getThreshold(), self.getThreshold()]
        return self._value(self.thresholds)

    def _gives_probabilities(self) -> bool:
        return True


class MarginParams(ClassifierParams):
    """These are the Params of a classifier that may give margins and no probabilities."""

    threshold: TypedParam[float] = declare(
        default=0.0,
        check=Number(may_be_infinite=True),
        doc="With two classes, the second is predicted where its margin is above this. If the loss "
        "gives probabilities, this applies to the probability instead, and is 0.5 by default.",
    )


def declare_contributions_col() -> Any:
    """Declare `contributionsCol`, for the Params of a model that has SHAP values."""
    return declare(
        default="",
        check=checks.text,
        doc="The output column of SHAP values: one for each input column, and then the baseline. "
        "An empty name leaves it out.",
    )
