"""This module reads a saved folder as a list of steps that run without Spark."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from sparkml_course.core.scoring import Scorer, input_schema
from sparkml_course.core.state import Fitted
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.errors import InputError
from sparkml_course.format import archive
from sparkml_course.format.folders import ModelFolder
from sparkml_course.transformers.core.expansions import hashed_words, polynomial

_OUTPUT_PARAMS = {
    "raw": "rawPredictionCol",
    "probability": "probabilityCol",
    "prediction": "predictionCol",
}
_PYSPARK_TUNED_MODELS = ("CrossValidatorModel", "TrainValidationSplitModel")


@dataclass(frozen=True)
class Step:
    """A step is one saved stage, which computes new named columns from those of `schema`."""

    schema: FeatureSchema
    compute: Callable[[RawFeatures], Mapping[str, Any]]
    outputs: Mapping[str, str]  # the output column for each key of `compute`'s result
    scorer: Scorer | None = None  # None unless the step is a model that predicts


def steps_of(folder: ModelFolder) -> list[Step]:
    """Return the steps of the stage or pipeline in a folder, or refuse one that needs Spark."""
    metadata = folder.metadata
    with archive.explain_load_errors(folder.path, metadata, OSError, pa.ArrowException):
        name, class_name = metadata["class"], metadata["class"].rpartition(".")[2]
        params = metadata.get("defaultParamMap", {}) | metadata["paramMap"]
        parts, inner, step = metadata.get("parts", {}), [], None
        if class_name == "PipelineModel":
            uids = params["stageUids"]
            digits = len(str(len(uids)))
            inner = [folder / "stages" / f"{i:0{digits}}_{uid}" for i, uid in enumerate(uids)]
        elif not name.startswith("sparkml_course."):
            inner = [folder / "bestModel"] * (class_name in _PYSPARK_TUNED_MODELS)
            # A user's estimator is served if it has a state class of its own. A subclass of one of
            # our models is not, since it may score in any way.
            fitted = folder.fitted() if "state" in metadata else None
            if fitted and type(fitted.state).__module__.split(".")[0] == name.split(".")[0]:
                step = _fitted_step(fitted, params, metadata["paramMap"])
        elif parts.get("fitted"):  # a validator's best model, or members that need Spark
            inner = [folder / f"{parts['folder']}-{part}" for part in parts["fitted"]]
        elif "state" in metadata:
            step = _fitted_step(folder.fitted(), params, metadata["paramMap"])
        elif class_name in _STATELESS_STEPS:
            step = _STATELESS_STEPS[class_name](params)
    steps = [each for subfolder in inner for each in steps_of(subfolder)]
    if step or (steps and "state" not in metadata):
        return [step] if step else steps
    if name.startswith("sparkml_course.") and not (inner or class_name == "LagFeatures"):
        raise InputError(
            f"{folder.path} holds a {class_name}, which is not a model that this version can serve."
        )
    raise InputError(
        f"The stage {class_name} ({metadata.get('uid')}) needs Spark, so it cannot be served."
    )


def _fitted_step(fitted: Fitted, params: Mapping[str, Any], explicit: Mapping[str, Any]) -> Step:
    schema, scorer = input_schema(fitted, params), Scorer.from_params(fitted, params, explicit)
    if "outputCol" in params:  # a feature map
        return Step(schema, scorer.score, {"raw": params["outputCol"]})
    outputs = {key: params[name] for key, name in _OUTPUT_PARAMS.items() if params.get(name)}
    return Step(schema, scorer.score, outputs, scorer)


def _polynomial_step(params: Mapping[str, Any]) -> Step:
    features = [Feature(name, "number") for name in params.get("inputCols") or ()]
    schema = FeatureSchema(tuple(features or [Feature(params["inputCol"], "vector")]), True)
    expand = partial(_expand, params["degree"], params["interactionOnly"])
    return Step(schema, expand, {"output": params["outputCol"]})


def _expand(degree: int, interaction_only: bool, features: RawFeatures) -> dict[str, Any]:
    return {"output": polynomial(features.x.shape[1], degree, interaction_only).expand(features.x)}


def _hasher_step(params: Mapping[str, Any]) -> Step:
    schema = FeatureSchema((Feature(params["inputCol"], "category"),), True)
    return Step(schema, partial(_hash, params["numFeatures"]), {"output": params["outputCol"]})


def _hash(width: int, features: RawFeatures) -> dict[str, Any]:
    return {"output": hashed_words(features.categories[0], width)}


_STATELESS_STEPS = {"PolynomialFeatures": _polynomial_step, "WordHasher": _hasher_step}
