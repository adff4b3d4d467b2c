"""Our public estimators and models by name, for the command line."""

import json
from collections.abc import Sequence
from typing import Any

from pyspark.sql import SparkSession

from sparkml_course import classification, regression
from sparkml_course.engine.columns import suggestion
from sparkml_course.errors import InputError
from sparkml_course.stage.estimator import SupervisedEstimator
from sparkml_course.stage.model import SupervisedModel
from sparkml_course.stage.persistence import read_metadata
from sparkml_course.stage.saved_params import public_name


def public_stages(base: type) -> dict[str, Any]:
    stages = {n: getattr(m, n) for m in (classification, regression) for n in m.__all__}
    return {name: stage for name, stage in stages.items() if issubclass(stage, base)}


def build_estimator(name: str, assignments: Sequence[str]) -> Any:
    """Each assignment is NAME=VALUE, where the value is JSON or else plain text."""
    estimators, short_name = public_stages(SupervisedEstimator), name.rpartition(".")[2]
    if short_name not in estimators:
        raise InputError(f"There is no estimator '{name}'. {suggestion(name, list(estimators))}")
    estimator = estimators[short_name]()
    for assignment in assignments:
        param, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--param {assignment} is not NAME=VALUE.")
        try:
            estimator.setParams(**{param: text if param.endswith("Col") else _parsed(text)})
        except TypeError as error:
            raise InputError(str(error)) from None
    return estimator


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def load_model(spark: SparkSession, path: str) -> Any:
    """`path` is a saved model, or the output of a fitting job."""
    models = {public_name(model): model for model in public_stages(SupervisedModel).values()}
    for folder in (path, f"{path}/model"):
        if metadata := read_metadata(spark, folder):
            if metadata.get("class") not in models:
                raise InputError(f"{folder} holds a {metadata.get('class')}, not a model of ours.")
            return models[metadata["class"]].load(folder)
    raise InputError(f"There is no saved model at {path}.")
