"""These tests check which of Spark's exceptions are reported as bad input."""

import pytest
from pyspark.errors import PySparkException

from sparkml_course import io
from sparkml_course.errors import InputError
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


def test_a_damaged_orc_file_is_named(spark, tmp_path):
    folder = tmp_path / "rows"
    spark.range(50).coalesce(1).write.orc(str(folder))
    whole = next(folder.glob("*.orc")).read_bytes()
    # Spark names a file that does not end like ORC, but not one whose footer it fails to parse.
    footer_end = len(whole) - whole[-1] - 1
    damaged = folder / "damaged.orc"
    damaged.write_bytes(whole[: footer_end - 40] + bytes(40) + whole[footer_end:])
    with pytest.raises(InputError, match=r"/rows/damaged\.orc is damaged"):
        io.read(spark, str(damaged))
    with pytest.raises(InputError, match=r"One of the files at .*/rows is damaged"):
        io.read(spark, str(folder))
