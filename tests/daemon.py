"""This is PySpark's daemon with the package imported, so that new workers start quickly.

Many tests make Spark discard its Python workers, and each new one would import it again.
"""

import gc

import pyspark.worker  # noqa: F401
from pyspark.daemon import manager

import sparkml_course.classification
import sparkml_course.regression
import sparkml_course.tuning  # noqa: F401

if __name__ == "__main__":
    gc.freeze()
    manager()
