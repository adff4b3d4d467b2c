"""Load a model, and read a file as it needs: by name, with the types and levels of training."""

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
from sparkml_course.inspection.columns import chosen_model, columns_read
from sparkml_course.io.formats import open_table
from sparkml_course.io.reading import Reading
from sparkml_course.io.tables import Table


def open_for(
    model: Any, spark: SparkSession, path: str, reading: Reading
) -> tuple[Table, dict[str, str | None], dict[str, list[str]]]:
    """The table, the kinds of the columns that the model reads, and their known levels."""
    features: dict[str, Feature] = {}
    known: dict[str, list[str]] = {}
    for stage in map(chosen_model, stages_of(chosen_model(model))):
        if hasattr(stage, "_feature_schema"):
            features = {f.name: f for f in stage._feature_schema().features} | features
        if fitted := getattr(stage, "_fitted", None):
            known |= known_levels(fitted.state)
    names = columns_read(model)
    width = features[names[0]].width if names and names[0] in features else None
    kinds: dict[str, str | None] = {n: features[n].kind if n in features else None for n in names}
    return open_table(spark, path, reading, width), kinds, known


def model_folder(spark: SparkSession, path: str) -> str:
    """Where the model lies, given a saved model or the output of a fitting job."""
    inner = f"{path.rstrip('/')}/model"
    if not HadoopPath(spark, f"{inner}/metadata").exists():
        return path
    if HadoopPath(spark, f"{path}/metadata").exists():
        raise archive.several_models(path, 2)
    return inner


def load_model(spark: SparkSession, path: str, trusted: Sequence[str] = ()) -> Any:
    """`path` is a saved model, pipeline or tuned model; or the output of a fitting job."""
    folder = model_folder(spark, path)
    if not (metadata := read_metadata(spark, folder)):
        raise InputError(f"There is no saved model at {path}.")
    # Loading any other class would import a module that the folder names.
    if not str(metadata.get("class")).startswith(
        ("sparkml_course.", "pyspark.ml.", "org.apache.spark.ml.")
    ):
        raise InputError(f"{folder} holds a {metadata.get('class')}, not a model of ours.")
    with deep.trusting(*trusted):
        model = load_stage(spark, folder)
    if not hasattr(model, "transform"):
        raise InputError(f"{folder} holds a {type(model).__name__}, which has not been fitted.")
    return model
