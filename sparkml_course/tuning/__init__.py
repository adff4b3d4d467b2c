"""Model selection."""

from pyspark.ml.tuning import ParamGridBuilder

from sparkml_course.tuning.models import CrossValidatorModel, TrainValidationSplitModel
from sparkml_course.tuning.validators import CrossValidator, TrainValidationSplit

__all__ = [
    "CrossValidator",
    "CrossValidatorModel",
    "ParamGridBuilder",
    "TrainValidationSplit",
    "TrainValidationSplitModel",
]
