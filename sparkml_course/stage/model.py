"""The base of every model: `transform`, one-row prediction and what is known of the fit."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.ml import Model
from pyspark.ml.linalg import DenseVector, SparseVector, VectorUDT
from pyspark.sql import DataFrame, Row
from pyspark.sql import types as T

from sparkml_course.algorithms.fitted import FitReport, Fitted
from sparkml_course.algorithms.scoring import Decision, Scorer, Scores
from sparkml_course.engine.scoring import Output, score_frame
from sparkml_course.errors import InputError
from sparkml_course.inputs.record import record_arrays
from sparkml_course.stage.persistence import Persistent
from sparkml_course.stage.shared import ClassifierParams, SupervisedParams

_PREDICTION_TYPES: dict[str, T.DataType] = {
    "number": T.DoubleType(),
    "boolean": T.BooleanType(),
    "string": T.StringType(),
    "vector": T.ArrayType(T.DoubleType()),
}


def decision_of(stage: ClassifierParams) -> Decision:
    threshold: float | None = stage._value(stage.threshold)
    thresholds, costs = stage._value(stage.thresholds), stage._value(stage.costMatrix)
    # MLlib programs often spell out the default, whatever the number of classes.
    if threshold == stage.threshold.default:
        threshold = None
    if threshold is not None and thresholds is not None:
        if len(thresholds) != 2 or not math.isclose(threshold, thresholds[1] / sum(thresholds)):
            raise InputError("threshold and thresholds disagree. Set only one of them.")
        thresholds = None
    return Decision(threshold, thresholds, costs)


class SupervisedModel(SupervisedParams, Persistent, Model):
    def _state_to_save(self) -> Fitted:
        return self._fitted

    def _restore(self, fitted: Fitted | None) -> None:
        if not isinstance(fitted, Fitted):
            raise InputError("it has no fitted state.")
        self._fitted = fitted

    @property
    def fitReport(self) -> FitReport:
        return self._fitted.report

    @property
    def featureNames(self) -> list[str]:
        return self._fitted.state.feature_names()

    @property
    def numFeatures(self) -> int:
        return self._fitted.state.width

    def predict(self, value: Any) -> Any:
        """One row: a Vector or array, or with `featureCols` a dict, a Row or a list in order."""
        return self._score_one(value).prediction[0].tolist()

    def _score_one(self, value: Any) -> Scores:
        schema = self._fitted.state.schema
        if isinstance(value, Row):
            value = value.asDict()
        elif isinstance(value, DenseVector | SparseVector) and len(schema.features) > 1:
            value = value.toArray()
        return self._scorer()(record_arrays(schema, value))

    def _scorer(self) -> Scorer:
        return Scorer(self._fitted)

    def _outputs(self) -> list[Output]:
        data_type = _PREDICTION_TYPES[self._fitted.target.kind]
        return [Output("prediction", self._value(self.predictionCol), data_type)]

    def _transform(self, dataset: DataFrame) -> DataFrame:
        schema = self._fitted.state.schema
        names = self._value(self.featureCols) or [self._value(self.featuresCol)]
        if len(names) != len(schema.features):
            raise InputError(
                f"The model was fitted on {len(schema.features)} columns, not {len(names)}."
            )
        # Setting featuresCol or featureCols on a model points it at other columns.
        renamed = (replace(f, name=name) for f, name in zip(schema.features, names, strict=True))
        outputs = [output for output in self._outputs() if output.name]
        return score_frame(
            dataset, replace(schema, features=tuple(renamed)), self._scorer(), outputs
        )

    def __repr__(self) -> str:
        shape = f", numFeatures={self.numFeatures}" if hasattr(self, "_fitted") else ""
        return f"{type(self).__name__}: uid={self.uid}{shape}"


class ClassificationModel(ClassifierParams, SupervisedModel):
    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of `rawPrediction` and `probability`."""
        return list(self._fitted.classes)

    @property
    def numClasses(self) -> int:
        return len(self._fitted.classes)

    def predictRaw(self, value: Any) -> DenseVector:
        return DenseVector(self._score_one(value).raw[0])

    def predictProbability(self, value: Any) -> DenseVector:
        raw = np.atleast_2d(self.predictRaw(value).toArray())
        return DenseVector(self._fitted.state.probability(raw)[0])

    def _scorer(self) -> Scorer:
        decision = decision_of(self)
        decision.check(self.classes, self._fitted.state.has_probability)
        return Scorer(self._fitted, decision)

    def _outputs(self) -> list[Output]:
        sized = {"ml_attr": {"num_attrs": self.numClasses}}
        vectors = [Output("raw", self._value(self.rawPredictionCol), VectorUDT(), sized)]
        if self._fitted.state.has_probability:
            name = self._value(self.probabilityCol)
            vectors.append(Output("probability", name, VectorUDT(), sized))
        return vectors + super()._outputs()
