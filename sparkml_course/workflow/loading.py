"""This module loads a saved model, and opens an input with the columns that it needs."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from pyspark.sql import SparkSession

from sparkml_course import deep
from sparkml_course.base.nesting import stages_of
from sparkml_course.base.persistence import load_stage, read_metadata
from sparkml_course.core.state import known_levels
from sparkml_course.data.columns.schema import Feature
from sparkml_course.engine.runtime.files import HadoopPath
from sparkml_course.errors import InputError
from sparkml_course.format import archive
from sparkml_course.inspection.columns import best_model, input_columns
from sparkml_course.io.formats import open_table
from sparkml_course.io.tables import Table
from sparkml_course.workflow.options import read_options


def open_for_model(
    model: Any, spark: SparkSession, options: Namespace
) -> tuple[Table, dict[str, str | None], dict[str, list[str]]]:
    """Return the job's input, and the kinds and levels that its columns had in training."""
    features: dict[str, Feature] = {}
    levels: dict[str, list[str]] = {}
    for stage in map(best_model, stages_of(best_model(model))):
        if hasattr(stage, "_feature_schema"):
            features = {f.name: f for f in stage._feature_schema().features} | features
        if fitted := getattr(stage, "_fitted", None):
            levels |= known_levels(fitted.state)
    names = input_columns(model)
    width = features[names[0]].width if names and names[0] in features else None
    kinds: dict[str, str | None] = {n: features[n].kind if n in features else None for n in names}
    return open_table(spark, options.input, read_options(options), width), kinds, levels


def model_folder(spark: SparkSession, path: str) -> str:
    """Return the folder that holds the model, given a saved model or a fitting job's output."""
    inner = f"{path.rstrip('/')}/model"
    if not HadoopPath(spark, f"{inner}/metadata").exists():
        return path
    if HadoopPath(spark, f"{path}/metadata").exists():
        raise archive.several_models_error(path, 2)
    return inner


def load_model(spark: SparkSession, path: str, trusted: Sequence[str] = ()) -> Any:
    """Load a saved model, pipeline or tuned model, or the model in a fitting job's output.

    `trusted` names the user's own networks, as MODULE:NAME, that the model may import.
    """
    folder = model_folder(spark, path)
    if not (metadata := read_metadata(spark, folder)):
        raise InputError(f"There is no saved model at {path}.")
    # Loading any other class would import a module that the folder names.
    packages = "sparkml_course.", "pyspark.ml.", "org.apache.spark.ml."
    if not str(metadata.get("class")).startswith(packages):
        raise InputError(f"{folder} holds a {metadata.get('class')}, not a model of ours.")
    with deep.trusting(*trusted):
        model = load_stage(spark, folder)
    if not hasattr(model, "transform"):
        raise InputError(f"{folder} holds a {type(model).__name__}, which has not been fitted.")
    return model
