"""This package scores rows with a saved model without Spark. It needs no JVM and no pyspark.

- `steps`: turns a saved folder into the steps that compute its output.
- `model`: `ServedModel`, which takes rows in many forms and runs those steps.
- `cleaning`: cleans text as the jobs do, for a model that a job fitted.
"""

from os import PathLike

from sparkml_course.format.folders import ModelFolder
from sparkml_course.format.trust import trusting
from sparkml_course.serving.model import ServedModel
from sparkml_course.serving.steps import steps_of

__all__ = ["ServedModel", "load", "trusting"]


def load(path: str | PathLike[str]) -> ServedModel:
    """Load a saved model, pipeline or tuned model, and return it as a `ServedModel`.

    `path` is a local folder, or a URI that `pyarrow.fs` reads. If it is the output folder of a
    fitting job, the model also cleans text as the job did: it trims spaces, reads markers such as
    NA as missing, and matches other spellings of the known levels.

    Nothing in the folder is run. A network of your own is imported only inside `trusting`. A stage
    that needs Spark, a damaged model, or one from a newer release raises `InputError`.
    """
    folder = ModelFolder.at(str(path))
    is_job = not folder.has("metadata") and folder.has("model")
    return ServedModel(steps_of(folder / "model" if is_job else folder), cleans_text=is_job)
