"""PySpark's daemon with the package imported, since many tests cost Spark its Python workers."""

import gc

import pyspark.worker  # noqa: F401
from pyspark.daemon import manager

import sparkml_course.classification
import sparkml_course.regression
import sparkml_course.tuning  # noqa: F401

if __name__ == "__main__":
    gc.freeze()
    manager()
