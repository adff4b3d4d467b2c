"""This module applies a grid's settings to an estimator, and finds those that can share work.

A setting is one Param map of the grid.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pyspark.ml import Pipeline

from sparkml_course.base.nesting import nested_stages, stages_of
from sparkml_course.core.learner import Learner, group_indices
from sparkml_course.core.scoring import Decision
from sparkml_course.errors import InputError


def stages_under(estimator: Any, setting: dict[Any, Any]) -> list[Any]:
    """List the estimator's stages, however nested. A setting may replace a Pipeline's `stages`."""

    def flattened(stage: Any) -> list[Any]:
        if not isinstance(stage, Pipeline):
            return stages_of(stage)
        inner = setting.get(stage.stages, stage._paramMap.get(stage.stages)) or ()
        return [leaf for child in inner for leaf in flattened(child)]

    if not (stages := flattened(estimator)):
        raise InputError("The Pipeline has no stages. Set them, or give them in every setting.")
    return stages


def value_key(value: Any) -> Hashable:
    """Return a key that is equal only for Param values that are sure to act alike.

    A `repr` will not do: a stage's is its uid, which its copies share, and an array's is shortened.
    """
    if isinstance(value, list | tuple):
        return tuple(map(value_key, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, partial):  # an ensemble's algorithm
        return value_key([value.func, value.args, list(value.keywords.items())])
    if is_dataclass(value) and not isinstance(value, type):  # a learner, or its settings
        return value_key([type(value), *(getattr(value, field.name) for field in fields(value))])
    return repr(value) if isinstance(value, str | int | float | None) else id(value)


@dataclass(frozen=True)
class StageGroup:
    """A stage group holds the settings that differ only in the Params of the last stage."""

    before: list[Any]  # the earlier stages, with the settings applied
    last: Any
    indices: list[int]  # the settings' indices in the grid


def stage_groups(estimator: Any, grid: Sequence[dict[Any, Any]]) -> list[StageGroup]:
    """Group the settings under which a Pipeline's earlier stages are alike, and so fitted once."""

    def key(setting: dict[Any, Any]) -> Hashable:
        stages = stages_under(estimator, setting)
        before = (stage.copy(setting) for stage in stages[:-1])
        earlier = {inner.uid for stage in before for inner in nested_stages(stage)}
        values = frozenset((p, value_key(v)) for p, v in setting.items() if p.parent in earlier)
        return value_key(stages), values

    groups = []
    for indices in group_indices(map(key, grid)).values():
        *before, last = stages_under(estimator, grid[indices[0]])
        groups.append(StageGroup([stage.copy(grid[indices[0]]) for stage in before], last, indices))
    return groups


@dataclass(frozen=True)
class LearnerGroup:
    """A learner group holds the settings that one fit serves, as submodels of the largest."""

    largest: Learner
    indices: list[int]  # the indices of the learners that it serves
    options: list[Any]  # one for each of those, for `State.submodel_scores`
    decisions: list[Decision]


def learner_groups(learners: Sequence[Learner]) -> list[LearnerGroup]:
    """Group the learners that differ only in their submodel, or in how they choose a class."""
    submodels = [replace(learner, decision=Decision()).submodel() for learner in learners]
    keys = [value_key(submodel.shared_settings) for submodel in submodels]
    return [
        LearnerGroup(
            learners[max(indices, key=lambda index: submodels[index].size)],
            indices,
            [submodels[index].option for index in indices],
            [learners[index].decision for index in indices],
        )
        for indices in group_indices(keys).values()
    ]
