"""These tests check which of Spark's exceptions are reported as bad input."""

import pytest
from pyspark.errors import PySparkException

from sparkml_course.feature import LagFeatures
from sparkml_course.io.error_messages import input_error_message


def test_an_input_error_in_a_python_worker_keeps_its_message(spark):
    repeated = spark.sql("SELECT 1 AS time, id FROM range(2)")
    with pytest.raises(PySparkException) as caught:
        LagFeatures(inputCols=["id"], step=1).transform(repeated).collect()
    assert input_error_message(caught.value).startswith(
        "timeCol is null, or repeats within a series."
    )


def test_a_failed_cast_is_not_blamed_on_a_libsvm_file(spark):
    with pytest.raises(PySparkException, match="CAST_INVALID_INPUT") as caught:
        spark.sql("SELECT CAST(concat('x', id) AS INT) FROM range(1)").collect()
    assert input_error_message(caught.value) is None
