"""Stages that hold other stages as Params, and what can be told of a stage of any library."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from pyspark.ml import Estimator, Pipeline, PipelineModel
from pyspark.ml.param import Param, Params

from sparkml_course.base.params import DeclaredParams
from sparkml_course.base.shared_params import ClassifierParams


def an_estimator(value: Any) -> Estimator[Any]:
    if not isinstance(value, Estimator):
        raise ValueError("must be an estimator, such as LogisticRegression()")
    return value


def some_estimators(value: Any) -> list[Estimator[Any]]:
    if not (isinstance(value, list | tuple) and value):
        raise ValueError("must be a list of one or more estimators")
    return list(map(an_estimator, value))


def stages_of(stage: Any) -> list[Any]:
    """A pipeline's stages, however nested; or else the stage alone."""
    if not isinstance(stage, Pipeline | PipelineModel):
        return [stage]
    stages = stage.getStages() if isinstance(stage, Pipeline) else stage.stages
    return [leaf for inner in stages for leaf in stages_of(inner)]


def value_of(stage: Params, name: str) -> Any:
    """None if the stage has no such Param, or no value for it."""
    return stage.getOrDefault(name) if stage.hasParam(name) and stage.isDefined(name) else None


def all_within(stage: Params) -> Iterator[Params]:
    yield stage
    for value in stage._paramMap.values():
        for inner in value if isinstance(value, list | tuple) else [value]:
            if isinstance(inner, Params):
                yield from all_within(inner)


class Nesting(DeclaredParams):
    def copy(self, extra: Any = None) -> Self:
        """`extra` reaches the stages inside, so a grid can vary their Params."""
        other = super().copy(extra)
        for param, value in list(other._paramMap.items()):
            if isinstance(value, Params):
                other._paramMap[param] = value.copy(extra)
            elif isinstance(value, list) and value and isinstance(value[0], Params):
                other._paramMap[param] = [inner.copy(extra) for inner in value]
        return other


def gives_probabilities(estimator: Any) -> bool:
    last = stages_of(estimator)[-1]
    if isinstance(last, ClassifierParams):
        return last._gives_probabilities()
    return last.hasParam("probabilityCol")


def values_by_name(param_map: Mapping[Param[Any], Any]) -> dict[str, Any]:
    """Return a map of Params' values, keyed by the Params' names."""
    return {param.name: value for param, value in param_map.items()}
