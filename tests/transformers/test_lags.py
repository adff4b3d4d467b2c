"""These tests compare `LagFeatures` with lags that pandas looks up."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyspark.errors import PythonException
from pyspark.sql import functions as F

from sparkml_course.errors import InputError
from sparkml_course.feature import LagFeatures
from sparkml_course.transformers import lags
from tests.support import assert_example_runs, column_of


def test_the_docstring_example_runs(spark):
    assert_example_runs(spark, LagFeatures)


@pytest.mark.parametrize(("saved", "step"), [("15T", "15min"), ("5 l", "5 ms"), ("2 h", "2 h")])
def test_a_saved_step_in_a_unit_that_pandas_has_dropped_still_loads(spark, tmp_path, saved, step):
    LagFeatures(step="7 days").save(str(tmp_path / "lags"))
    for checksum in tmp_path.rglob("*.crc"):
        checksum.unlink()
    (metadata,) = tmp_path.glob("lags/metadata/part-*")
    metadata.write_text(metadata.read_text().replace("7 days", saved))
    assert LagFeatures.load(str(tmp_path / "lags")).getStep() == step


@pytest.mark.parametrize("zone", ["UTC", None])
def test_missing_rows_shift_no_lag_across_series_chunks_and_a_change_of_clocks(
    spark, monkeypatch, zone
):
    monkeypatch.setattr(lags, "_VALUES_PER_TASK", 100)
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-03-08", periods=120, freq="h", tz=zone)
    table = pd.concat(pd.DataFrame({"time": times, "site": site}) for site in ("a", None))
    table = table.assign(u=rng.random(240), v=rng.random(240)).sample(frac=0.8, random_state=0)
    table = table.assign(row=np.arange(len(table)), text=table["time"].astype(str))
    rows = spark.createDataFrame(
        pa.Table.from_pandas(table.drop(columns="time"), preserve_index=False)
    )
    rows = rows.withColumn("time", F.col("text").cast("timestamp" if zone else "timestamp_ntz"))
    lagged = LagFeatures(
        inputCols=["u", "v"], seriesCols=["site"], numLags=3, numLeads=2
    ).transform(rows)
    known = table.fillna("b").set_index(["site", "time"])

    def at(name, hours):
        return known[name].reindex(
            [(site, time + pd.Timedelta(hours=hours)) for site, time in known.index]
        )

    assert lagged.columns == [*rows.columns, "lags", "leads"]
    assert_array_equal(
        column_of(lagged, "lags").T, [at(name, -lag) for name in "uv" for lag in (3, 2, 1)]
    )
    assert_array_equal(column_of(lagged, "leads").T, [at("u", 1), at("u", 2)])


def test_uneven_times_take_the_latest_old_enough_value(spark):
    rows = spark.createDataFrame(
        [(0, 0.0, 1), (1, 0.3, 2), (2, 0.9, 3), (3, 1.4, 4)], ["row", "time", "u"]
    )
    lagged = LagFeatures(inputCols=["u"], step=1, numLags=1).transform(rows)
    assert_array_equal(column_of(lagged, "lags").ravel(), [np.nan, np.nan, np.nan, 2])
    with pytest.raises(InputError, match="does not suit"):
        LagFeatures(inputCols=["u"]).transform(rows)
    with pytest.raises(PythonException, match="repeats within a series"):
        LagFeatures(inputCols=["u"], step=1).transform(rows.union(rows)).collect()
