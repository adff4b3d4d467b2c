"""Score with a saved model, without Spark: no JVM, and no import of pyspark."""

from os import PathLike

from sparkml_course.format.folders import Folder
from sparkml_course.format.trust import trusting
from sparkml_course.serving.model import ServedModel
from sparkml_course.serving.steps import steps_of

__all__ = ["ServedModel", "load", "trusting"]


def load(path: str | PathLike[str]) -> ServedModel:
    """A saved model, pipeline or tuned model of ours; or the output folder of a fitting job.

    `path` is local, or a URI that `pyarrow.fs` reads. Nothing in the folder is run or imported.
    """
    folder = Folder.at(str(path))
    is_job = not folder.has("metadata") and folder.has("model")
    return ServedModel(steps_of(folder / "model" if is_job else folder), tidies=is_job)
