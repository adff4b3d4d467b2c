"""What a grid's settings make of an estimator, and which settings can share work."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.ml import Pipeline

from sparkml_course.base.nesting import all_within, stages_of
from sparkml_course.errors import InputError


def stages_under(estimator: Any, setting: dict[Any, Any]) -> list[Any]:
    """List the stages, however nested, when the setting may replace a Pipeline's `stages`."""

    def flattened(stage: Any) -> list[Any]:
        if not isinstance(stage, Pipeline):
            return stages_of(stage)
        inner = setting.get(stage.stages, stage._paramMap.get(stage.stages)) or ()
        return [each for own in inner for each in flattened(own)]

    if not (stages := flattened(estimator)):
        raise InputError("The Pipeline has no stages. Set them, or give them in every setting.")
    return stages


def value_key(value: Any) -> Hashable:
    """Return a key that is equal only for Param values that are sure to act alike.

    A `repr` will not do: a stage's is its uid, which its copies share, and an array's is shortened.
    """
    if isinstance(value, list | tuple):
        return tuple(map(value_key, value))
    return repr(value) if isinstance(value, str | int | float | None) else id(value)


@dataclass(frozen=True)
class StageGroup:
    """Settings that differ only in the Params of the last stage."""

    before: list[Any]  # the earlier stages, with the settings applied
    last: Any
    places: list[int]  # in the grid


def stage_groups(estimator: Any, grid: Sequence[dict[Any, Any]]) -> list[StageGroup]:
    groups: dict[Hashable, StageGroup] = {}
    for place, setting in enumerate(grid):
        stages = stages_under(estimator, setting)
        before = [stage.copy(setting) for stage in stages[:-1]]
        early = {inner.uid for stage in before for inner in all_within(stage)}
        values = frozenset((p, value_key(v)) for p, v in setting.items() if p.parent in early)
        group = groups.setdefault((value_key(stages), values), StageGroup(before, stages[-1], []))
        group.places.append(place)
    return list(groups.values())
