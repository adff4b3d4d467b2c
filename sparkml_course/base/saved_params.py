"""This module turns a stage's Params into JSON and back. A value may be a stage or a grid."""

import importlib
from collections.abc import Callable
from typing import Any

from pyspark.ml.linalg import DenseMatrix, Vector
from pyspark.ml.param import Param, Params

from sparkml_course.base.nesting import nested_stages
from sparkml_course.base.params import DeclaredParams
from sparkml_course.errors import InputError
from sparkml_course.format.names import PUBLIC_MODULES

_STAGE, _PART, _GRID = "__stage__", "__part__", "__grid__"


def public_name(stage_type: type) -> str:
    """Return the name that users import a stage by, which stays the same when its file moves."""
    if stage_type.__module__.startswith("sparkml_course."):
        for module in (f"sparkml_course.{name}" for name in PUBLIC_MODULES):
            if getattr(importlib.import_module(module), stage_type.__name__, None) is stage_type:
                return f"{module}.{stage_type.__name__}"
    return f"{stage_type.__module__}.{stage_type.__name__}"


def our_class(name: str) -> Any:
    """Return this package's stage class of that name, or None if it is another library's."""
    module, _, class_name = name.rpartition(".")
    if module.partition(".")[0] != "sparkml_course":
        return None
    stage_type = getattr(importlib.import_module(module), class_name)
    if not issubclass(stage_type, DeclaredParams):
        raise InputError(f"{name} is not a stage.")
    return stage_type


def describe(stage: Params, save_as_part: Callable[[Any], str]) -> dict[str, Any]:
    """Return a stage's class, uid and Params as JSON data.

    `save_as_part` is called with each inner stage that JSON cannot hold, and returns its name.
    """

    def encoded(value: Any) -> Any:
        is_ours = type(value).__module__.startswith("sparkml_course.")
        if is_ours and not hasattr(value, "transform"):
            return {_STAGE: describe(value, save_as_part)}
        if isinstance(value, Params):
            return {_PART: save_as_part(value)}
        if isinstance(value, dict) and all(isinstance(key, Param) for key in value):
            return {_GRID: [[p.parent, p.name, encoded(item)] for p, item in value.items()]}
        if isinstance(value, Vector | DenseMatrix):
            return value.toArray().tolist()
        return list(map(encoded, value)) if isinstance(value, list | tuple) else value

    return {
        "class": public_name(type(stage)),
        "uid": stage.uid,
        "paramMap": {param.name: encoded(value) for param, value in stage._paramMap.items()},
        "defaultParamMap": {param.name: value for param, value in stage._defaultParamMap.items()},
    }


def rebuild(stage_type: Any, described: dict[str, Any], load_part: Callable[[str], Any]) -> Any:
    """Return the stage that `describe` described. `load_part` loads an inner stage by its name."""
    stage = stage_type()._resetUid(described["uid"])._setDefault(**described["defaultParamMap"])

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decoded, value))
        if not isinstance(value, dict):
            return value
        if _STAGE in value:
            return rebuild(our_class(value[_STAGE]["class"]), value[_STAGE], load_part)
        if _GRID in value:
            owners = {inner.uid: inner for inner in nested_stages(stage)}
            return {owners[uid].getParam(name): decoded(item) for uid, name, item in value[_GRID]}
        return load_part(value[_PART]) if _PART in value else value

    # A grid refers to the other stages, so it comes last.
    for name in sorted(described["paramMap"], key=lambda name: name.endswith("ParamMaps")):
        stage._set(**{name: decoded(described["paramMap"][name])})
    return stage
