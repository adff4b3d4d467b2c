"""The bases of all models hold a fitted state, and score DataFrames and single rows with it."""

import reprlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector, VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkml_course.base.nesting import param_values, value_of
from sparkml_course.base.persistence import Persistent
from sparkml_course.base.pyspark_bases import Model
from sparkml_course.base.shared_params import ClassifierParams, SupervisedParams
from sparkml_course.base.summary import ClassificationSummary, RegressionSummary, Summary
from sparkml_course.core.scoring import Scorer, input_schema, score_shared
from sparkml_course.core.state import FitReport, Fitted, State
from sparkml_course.data.columns.features_from_python import read_record, values_by_name
from sparkml_course.data.columns.schema import FeatureSchema, TrainingSchema
from sparkml_course.engine.frames.columns import check_frame, check_label_order
from sparkml_course.engine.frames.scoring import OutputColumn, score_frame
from sparkml_course.engine.runtime.broadcasts import share
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array

_ALWAYS_SCORED = ("raw", "probability", "prediction")
_PREDICTION_TYPES: dict[str, T.DataType] = {
    "number": T.DoubleType(),
    "boolean": T.BooleanType(),
    "string": T.StringType(),
    "vector": T.ArrayType(T.DoubleType()),
}


def dense_matrix(array: Array) -> DenseMatrix:
    """Return a copy of a two-dimensional array as an MLlib matrix."""
    return DenseMatrix(array.shape[0], array.shape[1], array.flatten("F"))


class _SessionCache:
    """This holds what belongs to a Spark session, and so is dropped when a model is pickled."""

    summary: Summary | None = None
    estimator: Any = None  # a copy of the estimator, with the Params that it had at the fit
    broadcast: tuple[SparkSession, Callable[[], Fitted]] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _SessionCache, ()


class FittedModel[S: State = Any](Persistent, Model):
    """This is the base of the stages that hold a fitted state, of type `S`, for `transform`."""

    @property
    def _state(self) -> S:
        return cast(S, self._fitted.state)

    @abstractmethod
    def _outputs(self) -> list[OutputColumn]:
        """List the columns that the model can write. One with an empty name is left out."""

    def _values_per_row(self) -> int:
        """Return how many values scoring holds for a row beside its outputs, where that is many."""
        return 0

    def _state_to_save(self) -> Fitted:
        return self._fitted

    def _restore(self, fitted: Fitted | None) -> None:
        if not isinstance(fitted, Fitted):
            raise InputError("it has no fitted state.")
        self._fitted, self._session = fitted, _SessionCache()

    def _scorer(self) -> Scorer:
        defaults, explicit = param_values(self._defaultParamMap), param_values(self._paramMap)
        return Scorer.from_params(self._fitted, defaults, explicit)

    def _feature_schema(self) -> FeatureSchema:
        return input_schema(self._fitted, param_values(self.extractParamMap()))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        outputs = [output for output in self._outputs() if output.name]
        extras = [o.attribute for o in outputs if o.attribute not in _ALWAYS_SCORED]
        spark, cache, scorer = dataset.sparkSession, self._session, self._scorer()
        if cache.broadcast is None or cache.broadcast[0] is not spark:
            cache.broadcast = spark, share(spark, self._fitted)
        score = partial(score_shared, cache.broadcast[1], scorer.decision, extras, scorer.options)
        size = self._values_per_row() + sum(output.size or 1 for output in outputs)
        return score_frame(dataset, self._feature_schema(), score, outputs, lambda _: size)


class SupervisedModel[S: State = Any](SupervisedParams, FittedModel[S]):
    """This is the base of the models of all classifiers and regressors."""

    _summary_type: ClassVar[type[Summary]] = RegressionSummary

    def _attach_summary(self, training_rows: DataFrame, estimator: Any) -> None:
        self._session.summary = self._summary_type(self, training_rows, is_training=True)
        self._session.estimator = estimator

    @property
    def hasSummary(self) -> bool:
        """This tells whether `summary` is available. A loaded or updated model has none."""
        return self._session.summary is not None

    @property
    def summary(self) -> Any:
        """This is the summary of the training rows, which reads them again when asked for a metric.

        A loaded or updated model has none: use `evaluate`.
        """
        if self._session.summary is None:
            raise InputError("This model has no training rows to summarise. Use evaluate(rows).")
        return self._session.summary

    def evaluate(self, dataset: DataFrame) -> Any:
        """Return a summary of the model's metrics on these rows, which must have the label."""
        target = replace(self._fitted.target, name=self._value(self.labelCol))
        check_label_order(check_frame(dataset), target)
        return self._summary_type(self, dataset, is_training=False)

    @property
    def fitReport(self) -> FitReport:
        """This report says how the fit went, including its passes, time and convergence."""
        return self._fitted.report

    @property
    def featureNames(self) -> list[str]:
        """These are the features' names, in the order of any coefficients or importances."""
        return self._fitted.state.feature_names()

    @property
    def numFeatures(self) -> int:
        """This is the number of features, which is the length of `featureNames`."""
        return self._fitted.state.width

    def predict(self, value: Any) -> Any:
        """Return the prediction for one row, without running a Spark job.

        The row is a Vector or an array. If the model was fitted with `featureCols`, it is a dict, a
        Row, or a list in the order of those columns.
        """
        return self._score_one(value)["prediction"][0].tolist()

    def _score_one(self, value: Any, extras: Sequence[str] = ()) -> dict[str, Array]:
        schema = self._fitted.state.schema
        features = read_record(schema, values_by_name(schema, value))
        return replace(self._scorer(), extras=extras).score(features)

    def _outputs(self) -> list[OutputColumn]:
        name, fitted = self._value(self.predictionCol), self._fitted
        data_type = _PREDICTION_TYPES[fitted.target.kind]
        return [OutputColumn("prediction", name, data_type, classes=fitted.classes)]

    def _training_schema(self) -> TrainingSchema:
        target = replace(self._fitted.target, name=self._value(self.labelCol))
        weight = self._value(self.weightCol) or None
        return TrainingSchema(self._feature_schema(), target, weight, has_known_classes=True)

    def __repr__(self) -> str:
        facts = [f"uid={self.uid}"]
        if fitted := getattr(self, "_fitted", None):
            facts += [f"numFeatures={self.numFeatures}", f"label={fitted.target.name!r}"]
            facts += [f"classes={reprlib.repr(list(fitted.classes))}"] * bool(fitted.classes)
            facts.append(f"rows={fitted.report.rows:,}")
        for param, value in self._paramMap.items():
            if not param.name.endswith(("Col", "Cols")):
                facts.append(f"{param.name}={reprlib.repr(value)}")
        return f"{type(self).__name__}: {', '.join(facts)}"


class ExplainedModel[S: State = Any](SupervisedModel[S]):
    """This is the base of the models that can write SHAP values to `contributionsCol`."""

    @property
    @abstractmethod
    def _explained_outputs(self) -> int:
        """This is the number of sets of SHAP values that a row has."""

    @property
    def contributionNames(self) -> list[str]:
        """These name the values in `contributionsCol`: each input column, and then the baseline.

        The column repeats them for each output, or for each class if there are three or more.
        """
        return [*self._fitted.state.schema.column_names(), "(baseline)"]

    def _outputs(self) -> list[OutputColumn]:
        name = value_of(self, "contributionsCol")
        size = len(self.contributionNames) * self._explained_outputs if name else 0
        return [*super()._outputs(), OutputColumn("contributions", name, VectorUDT(), size)]


class ClassificationModel(ClassifierParams, SupervisedModel):
    """This is the base of the models of all classifiers."""

    _summary_type: ClassVar[type[Summary]] = ClassificationSummary

    @property
    def classes(self) -> list[Any]:
        """These are the labels, in the order of `rawPrediction` and `probability`."""
        return list(self._fitted.classes)

    @property
    def numClasses(self) -> int:
        """This is the number of classes."""
        return len(self._fitted.classes)

    def predictRaw(self, value: Any) -> DenseVector:
        """Return the `rawPrediction` of one row, which is given as for `predict`."""
        return DenseVector(self._score_one(value)["raw"][0])

    def predictProbability(self, value: Any) -> DenseVector:
        """Return each class's probability for one row, which is given as for `predict`."""
        raw = np.atleast_2d(self.predictRaw(value).toArray())
        return DenseVector(self._fitted.state.probability(raw)[0])

    def _outputs(self) -> list[OutputColumn]:
        size = self.numClasses
        vectors = [OutputColumn("raw", self._value(self.rawPredictionCol), VectorUDT(), size)]
        if self._fitted.state.has_probability:
            name = self._value(self.probabilityCol)
            vectors.append(OutputColumn("probability", name, VectorUDT(), size))
        return vectors + super()._outputs()
