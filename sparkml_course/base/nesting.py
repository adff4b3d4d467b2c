"""This module serves stages that hold other stages, and inspects stages of any library."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from pyspark.ml import Estimator, Pipeline, PipelineModel
from pyspark.ml.param import Param, Params

from sparkml_course.base.params import DeclaredParams
from sparkml_course.base.shared_params import ClassifierParams

# A model's usual outputs, from the one that says most about a row to the one that says least.
OUTPUT_PARAMS = ("probabilityCol", "rawPredictionCol", "predictionCol")


def check_estimator(value: Any) -> Estimator[Any]:
    """Check that a Param's value is an estimator."""
    if not isinstance(value, Estimator):
        raise ValueError("must be an estimator, such as LogisticRegression()")
    return value


def check_estimators(value: Any) -> list[Estimator[Any]]:
    """Check that a Param's value is a list of one or more estimators."""
    if not (isinstance(value, list | tuple) and value):
        raise ValueError("must be a list of one or more estimators")
    return list(map(check_estimator, value))


def stages_of(stage: Any) -> list[Any]:
    """Return a pipeline's stages with any inner pipelines flattened, or else the stage alone."""
    if not isinstance(stage, Pipeline | PipelineModel):
        return [stage]
    stages = stage.getStages() if isinstance(stage, Pipeline) else stage.stages
    return [leaf for inner in stages for leaf in stages_of(inner)]


def value_of(stage: Params, name: str) -> Any:
    """Return a Param's value, or None if the stage has no such Param or no value for it."""
    return stage.getOrDefault(name) if stage.hasParam(name) and stage.isDefined(name) else None


def nested_stages(stage: Params) -> Iterator[Params]:
    """Yield the stage and, recursively, every stage that its Params hold."""
    yield stage
    for value in stage._paramMap.values():
        for inner in value if isinstance(value, list | tuple) else [value]:
            if isinstance(inner, Params):
                yield from nested_stages(inner)


class NestedStageParams(DeclaredParams):
    """This is the base of the stages whose Params hold other stages, such as ensembles."""

    def copy(self, extra: Any = None) -> Self:
        """Return a copy with `extra` applied to the inner stages too, so a grid can tune them."""
        other = super().copy(extra)
        for param, value in list(other._paramMap.items()):
            if isinstance(value, Params):
                other._paramMap[param] = value.copy(extra)
            elif isinstance(value, list) and value and isinstance(value[0], Params):
                other._paramMap[param] = [inner.copy(extra) for inner in value]
        return other


def gives_probabilities(estimator: Any) -> bool:
    """Tell whether the model of an estimator or pipeline will have a probability column."""
    last = stages_of(estimator)[-1]
    if isinstance(last, ClassifierParams):
        return last._gives_probabilities()
    return last.hasParam("probabilityCol")


def param_values(param_map: Mapping[Param[Any], Any]) -> dict[str, Any]:
    """Return a map of Params' values, keyed by the Params' names."""
    return {param.name: value for param, value in param_map.items()}
