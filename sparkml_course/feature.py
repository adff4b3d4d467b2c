"""MLlib's feature stages, passed through."""

from pyspark.ml.feature import *  # noqa: F403
