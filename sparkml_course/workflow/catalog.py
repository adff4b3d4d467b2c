"""This module builds estimators and their grids from the command line's names and text."""

import json
from collections.abc import Sequence
from typing import Any

from sparkml_course import classification, deep, regression
from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.engine.frames.columns import suggestion
from sparkml_course.errors import InputError


def public_stages(
    base: type, modules: Sequence[Any] = (classification, regression, deep)
) -> dict[str, Any]:
    """Return the subclasses of `base` that these public modules export, by name."""
    exports = ((name, getattr(module, name)) for module in modules for name in module.__all__)
    return {name: cls for name, cls in exports if isinstance(cls, type) and issubclass(cls, base)}


def build_estimator(name: str, assignments: Sequence[str] = ()) -> Any:
    """Return a new estimator of the named class, with the assignments applied.

    Each assignment is NAME=VALUE, where the value is JSON or else plain text.
    """
    estimators, short_name = public_stages(SupervisedEstimator), name.rpartition(".")[2]
    if short_name not in estimators:
        raise InputError(f"There is no estimator '{name}'. {suggestion(name, list(estimators))}")
    estimator = estimators[short_name]()
    for assignment in assignments:
        owner, param, text = _split_assignment(estimator, assignment, "--param")
        _set_param(owner, param, _param_value(param, text))
    return estimator


def build_grid(estimator: Any, assignments: Sequence[str]) -> dict[Any, list[Any]]:
    """Return the values to try for each Param, from assignments of the form NAME=V1,V2."""
    grid = {}
    for assignment in assignments:
        owner, param, text = _split_assignment(estimator, assignment, "--grid")
        values = _json_or_text(f"[{text}]")
        if not isinstance(values, list):
            values = [_json_or_text(item.strip()) for item in text.split(",")]
        for value in values or [""]:  # Check each value now, before any rows are read.
            _set_param(owner.copy(), param, value)
        grid[owner.getParam(param)] = values
    return grid


def _split_assignment(estimator: Any, assignment: str, flag: str) -> tuple[Any, str, str]:
    """Return the stage that NAME=VALUE concerns, the Param's name, and the value's text.

    A name such as `estimator.k` refers to a Param of an ensemble's member.
    """
    name, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"{flag} {assignment} is not NAME=VALUE.")
    while name.startswith("estimator.") and estimator.hasParam("estimator"):
        if (estimator := estimator.getEstimator()) is None:
            raise InputError(f"{name} needs --param estimator=CLASS before it.")
        name = name.removeprefix("estimator.")
    return estimator, name, text


def _set_param(estimator: Any, param: str, value: Any) -> None:
    try:
        estimator.setParams(**{param: value})
    except TypeError as error:
        raise InputError(str(error)) from None


def _param_value(param: str, text: str) -> Any:
    if param == "estimator":
        return build_estimator(text)
    if param == "estimators":
        return [build_estimator(name.strip(' "')) for name in text.strip("[]").split(",")]
    return text if param.endswith("Col") else _json_or_text(text)


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
