"""Feature stages. MLlib's are passed through."""

from pyspark.ml.feature import *  # noqa: F403

from sparkml_course.feature.polynomial import PolynomialFeatures as PolynomialFeatures
