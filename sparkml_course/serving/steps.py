"""A saved folder as the steps that it takes, each from named columns to more of them."""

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
from sparkml_course.format.folders import Folder
from sparkml_course.transformers.core.expansions import hashed_words, polynomial

_OF_MODELS = {
    "raw": "rawPredictionCol",
    "probability": "probabilityCol",
    "prediction": "predictionCol",
}
_PYSPARKS_TUNED = ("CrossValidatorModel", "TrainValidationSplitModel")


@dataclass(frozen=True)
class Step:
    schema: FeatureSchema
    compute: Callable[[RawFeatures], Mapping[str, Any]]
    outputs: Mapping[str, str]  # the column of each thing computed
    scorer: Scorer | None = None  # of a model


def steps_of(folder: Folder) -> list[Step]:
    metadata = folder.metadata
    with archive.opening(folder.path, metadata, OSError, pa.ArrowException):
        name, short = metadata["class"], metadata["class"].rpartition(".")[2]
        params = metadata.get("defaultParamMap", {}) | metadata["paramMap"]
        parts, inner, step = metadata.get("parts", {}), [], None
        if short == "PipelineModel":
            uids = params["stageUids"]
            digits = len(str(len(uids)))
            inner = [
                folder / "stages" / f"{place:0{digits}}_{uid}" for place, uid in enumerate(uids)
            ]
        elif not name.startswith("sparkml_course."):
            inner = [folder / "bestModel"] * (short in _PYSPARKS_TUNED)
            # An added estimator brings its own state. A subclass of ours may score in any way.
            fitted = folder.fitted() if "state" in metadata else None
            if fitted and type(fitted.state).__module__.split(".")[0] == name.split(".")[0]:
                step = _of_fitted(fitted, params, metadata["paramMap"])
        elif parts.get("fitted"):  # a tuned model's best; or members that only Spark can run
            inner = [folder / f"{parts['folder']}-{part}" for part in parts["fitted"]]
        elif "state" in metadata:
            step = _of_fitted(folder.fitted(), params, metadata["paramMap"])
        elif short in _UNFITTED:
            step = _UNFITTED[short](params)
    steps = [own for each in inner for own in steps_of(each)]
    if step or (steps and "state" not in metadata):
        return [step] if step else steps
    if name.startswith("sparkml_course.") and not (inner or short == "LagFeatures"):
        raise InputError(
            f"{folder.path} holds a {short}, which is not a model that this version can serve."
        )
    raise InputError(
        f"The stage {short} ({metadata.get('uid')}) needs Spark, so it cannot be served."
    )


def _of_fitted(fitted: Fitted, params: Mapping[str, Any], given: Mapping[str, Any]) -> Step:
    schema, scorer = input_schema(fitted, params), Scorer.from_params(fitted, params, given)
    if "outputCol" in params:  # a feature map
        return Step(schema, scorer.score, {"raw": params["outputCol"]})
    outputs = {key: params[name] for key, name in _OF_MODELS.items() if params.get(name)}
    return Step(schema, scorer.score, outputs, scorer)


def _of_polynomial(params: Mapping[str, Any]) -> Step:
    features = [Feature(name, "number") for name in params.get("inputCols") or ()]
    schema = FeatureSchema(tuple(features or [Feature(params["inputCol"], "vector")]), True)
    expand = partial(_expand, params["degree"], params["interactionOnly"])
    return Step(schema, expand, {"made": params["outputCol"]})


def _expand(degree: int, interaction_only: bool, features: RawFeatures) -> dict[str, Any]:
    return {"made": polynomial(features.x.shape[1], degree, interaction_only).expand(features.x)}


def _of_hasher(params: Mapping[str, Any]) -> Step:
    schema = FeatureSchema((Feature(params["inputCol"], "category"),), True)
    return Step(schema, partial(_hash, params["numFeatures"]), {"made": params["outputCol"]})


def _hash(width: int, features: RawFeatures) -> dict[str, Any]:
    return {"made": hashed_words(features.categories[0], width)}


_UNFITTED = {"PolynomialFeatures": _of_polynomial, "WordHasher": _of_hasher}
