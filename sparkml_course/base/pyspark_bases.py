"""These are PySpark's base classes, with a check that they are given a Spark DataFrame."""

from collections.abc import Sequence
from itertools import chain
from types import get_original_bases
from typing import Any, ClassVar, get_args, overload

from pyspark import ml
from pyspark.ml import evaluation
from pyspark.sql import DataFrame

from sparkml_course.engine.frames.columns import check_frame


class Estimator[M: ml.Transformer](ml.Estimator[M]):
    """This estimator refuses anything but a Spark DataFrame. `M` is the class of its model."""

    _model_type: ClassVar[type]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for argument in chain.from_iterable(map(get_args, get_original_bases(cls))):
            if isinstance(argument, type) and issubclass(argument, ml.Model):
                cls._model_type = argument

    def _new_model(self) -> M:
        """Return an empty model with this estimator's Params, and the uid that they belong to."""
        return self._copyValues(self._model_type()._resetUid(self.uid))

    @overload
    def fit(self, dataset: DataFrame, params: dict[Any, Any] | None = None) -> M: ...

    @overload
    def fit(self, dataset: DataFrame, params: Sequence[dict[Any, Any]]) -> list[M]: ...

    def fit(self, dataset: DataFrame, params: Any = None) -> Any:
        """Fit a model to the DataFrame, or one model for each of a list of Param maps."""
        return super().fit(check_frame(dataset), params)


class Transformer(ml.Transformer):
    """This transformer refuses anything but a Spark DataFrame."""

    def transform(self, dataset: DataFrame, params: Any = None) -> DataFrame:
        """Return the DataFrame with this stage's output columns appended."""
        return super().transform(check_frame(dataset), params)


class Model(Transformer, ml.Model):
    """This model refuses anything but a Spark DataFrame."""


class Evaluator(evaluation.Evaluator):
    """This evaluator refuses anything but a Spark DataFrame."""

    def evaluate(self, dataset: DataFrame, params: Any = None) -> float:
        """Return the metric of the DataFrame's predictions."""
        return super().evaluate(check_frame(dataset), params)
