"""Model selection. PySpark's own validators, in `pyspark.ml.tuning`, take our estimators."""

from pyspark.ml.tuning import ParamGridBuilder

__all__ = ["ParamGridBuilder"]
