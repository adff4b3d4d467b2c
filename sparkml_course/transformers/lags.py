"""This module holds the stage that gives each row of a time series its past and future values.

Each series is cut into chunks of time, so that it need not fit in one task. One shuffle sends every
observation to its own chunk and to any neighbouring chunk that needs it. The executors then look up
each row's lags by binary search, and the result is joined back to the input on series and time.
"""

import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.base import checks
from sparkml_course.base.checks import Number
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.persistence import Persistent
from sparkml_course.base.pyspark_bases import Transformer
from sparkml_course.engine.frames import columns
from sparkml_course.engine.frames.scoring import OutputColumn
from sparkml_course.engine.frames.vectors import list_array
from sparkml_course.errors import InputError

_VALUES_PER_TASK = 1 << 21  # output values in a chunk, if the series has a row at every step
_TIME, _PAST, _FUTURE = (f"__sparkml_course_{name}" for name in ("time", "past", "future"))
_SERIES = f"{_TIME}_series"
# pandas 3 refuses these abbreviations, which saved stages may hold.
_FORMER_UNITS = {"T": "min", "L": "ms", "U": "us", "N": "ns"}


def _check_step(value: Any) -> str | float:
    """Check the Param `step`, and return it in units that pandas accepts."""
    if not isinstance(value, str):
        return Number(0, above_low=True)(value)
    value = re.sub(
        r"(?<=[\d ])[a-zA-Z]\b", lambda unit: _FORMER_UNITS.get(unit[0].upper(), unit[0]), value
    )
    if not any(map(str.isalpha, value)) or not pd.Timedelta(value) >= pd.Timedelta(microseconds=1):
        raise ValueError("must be a duration such as '15 minutes', or a number")
    return value


class LagFeatures(Persistent, Transformer):
    """This stage adds to each row a vector of the earlier values in its time series.

    Lags go by elapsed time, not by row. Lag k is the latest value that is at least k steps old and
    less than k + 1. If there is none, the lag is NaN, and the other lags keep their positions. The
    vector holds each input column's lags in turn, the oldest first.

    A series may have only one row at each time. Rows that are scored must come with their past,
    and cannot be a stream.

    >>> frame = spark.createDataFrame([(1, 10.0), (2, 20.0), (4, 40.0)], ["t", "load"])
    >>> stage = LagFeatures(timeCol="t", inputCols=["load"], step=1, numLags=2)
    >>> stage.transform(frame).where("t = 4").first().lags
    DenseVector([20.0, nan])
    """

    _reads_other_rows = True  # so held-out rows must be transformed among the others

    timeCol: TypedParam[str] = declare(
        default="time", check=checks.text, doc="The column of timestamps, dates or numbers."
    )
    inputCols: TypedParam[list[str] | None] = declare(
        default=None, check=checks.names, doc="The number columns to take lags of."
    )
    seriesCols: TypedParam[list[str] | None] = declare(
        default=None, check=checks.names, doc="The columns that tell several series apart."
    )
    step: TypedParam[Any] = declare(
        default="1 hour",
        check=_check_step,
        doc="The time between lags: a duration, or a number where times are numbers.",
    )
    numLags: TypedParam[int] = declare(
        default=24, check=Number(1, 10_000, whole=True), doc="The number of lags of each column."
    )
    firstLag: TypedParam[int] = declare(
        default=1,
        check=Number(0, 100_000, whole=True),
        doc="The most recent lag to include. Lag 0 is the row's own value.",
    )
    outputCol: TypedParam[str] = declare(
        default="lags", check=checks.text, doc="The Vector column to add."
    )
    numLeads: TypedParam[int] = declare(
        default=0,
        check=Number(0, 10_000, whole=True),
        doc="The number of future steps to give in leadsCol.",
    )
    leadsCol: TypedParam[str] = declare(
        default="leads",
        check=checks.text,
        doc="The array column of the first input's future values, from which to make labels.",
    )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if not (names := self._value(self.inputCols)) or dataset.isStreaming:
            raise InputError("LagFeatures needs inputCols, and a DataFrame that is not streaming.")
        fields = [columns.find_field(dataset.schema, name) for name in names]
        if others := [field.name for field in fields if columns.kind_of(field) != "number"]:
            raise InputError(f"inputCols takes numbers, and '{others[0]}' holds none.")
        first, leads = self._value(self.firstLag), self._value(self.numLeads)
        lags = np.arange(first, first + self._value(self.numLags))[::-1]
        slots = [f"{field.name}[-{lag}]" for field in fields for lag in lags]
        past = OutputColumn("", self._value(self.outputCol), VectorUDT(), len(slots), slots)
        added = [array_to_vector(F.col(_PAST)).alias(past.name, metadata=past.metadata)]
        added += [F.col(_FUTURE).alias(self._value(self.leadsCol))] * bool(leads)
        outputs = [past.name, *[self._value(self.leadsCol)] * bool(leads)]
        if taken := [name for name in outputs if name.lower() in map(str.lower, dataset.columns)]:
            raise InputError(f"Output column '{taken[0]}' exists already. Rename one of them.")
        time, step = self._time_and_step(dataset)
        series = self._series_key(dataset)
        values = F.array(*(columns.column(field.name).cast("double") for field in fields))
        observations = dataset.select(series, time, values).toDF("series", "time", "values")
        lagged = _lags_and_leads(observations, step, lags, leads, len(slots))
        is_same_row = (series == F.col(_SERIES)) & (time == F.col(_TIME))
        joined = dataset.join(lagged, is_same_row, "left")
        return joined.select(*map(columns.column, dataset.columns), *added)

    def _series_key(self, dataset: DataFrame) -> Column:
        """Return a string that identifies each row's series, in which a null is a value too."""
        fields = (columns.find_field(dataset.schema, n) for n in self._value(self.seriesCols) or ())
        keys = (columns.column(field.name).alias(f"series{i}") for i, field in enumerate(fields))
        return F.to_json(F.struct(*keys, F.lit(0).alias("any")))

    def _time_and_step(self, dataset: DataFrame) -> tuple[Column, float]:
        """Return the time and the step as doubles. Dates and timestamps become microseconds."""
        field = columns.find_field(dataset.schema, self._value(self.timeCol))
        step = self._value(self.step)
        kind, time = columns.kind_of(field), columns.column(field.name)
        if kind not in (("date", "timestamp") if isinstance(step, str) else ("number",)):
            raise InputError(
                f"step={step!r} does not suit '{field.name}', a {kind}. Dates and timestamps take "
                "a duration, and numbers a number."
            )
        if kind == "number":
            return time.cast("double"), step
        if isinstance(field.dataType, T.TimestampType):
            time = F.unix_micros(time)
        else:
            elapsed = time.cast("timestamp_ntz") - F.expr("TIMESTAMP_NTZ '1970-01-01'")
            time = elapsed.cast("decimal(20, 6)") * 1_000_000
        return time.cast("double"), pd.Timedelta(step) / pd.Timedelta(microseconds=1)


def _lags_and_leads(
    observations: DataFrame, step: float, lags: np.ndarray, leads: int, size: int
) -> DataFrame:
    """Return each observation's series, time, `size` lags and `leads` future values."""
    back, ahead = (int(lags[0]) + 2) * step, (leads + 1) * step
    span, time = max(_VALUES_PER_TASK // (size + leads) * step, back + ahead), F.col("time")
    chunks = F.sequence(F.floor((time - ahead) / span), F.floor((time + back) / span))
    is_finite = F.coalesce(F.abs(time) < float("inf"), F.lit(False))
    # A row without a finite time goes to chunk 0, which refuses it.
    chunks = F.when(is_finite, chunks).otherwise(F.array(F.lit(0)))
    chunked = observations.withColumn("chunk", F.explode(chunks))
    schema = f"{_SERIES} string, {_TIME} double, {_PAST} array<double>, {_FUTURE} array<double>"
    compute = partial(_chunk_lags, step, span, lags, leads)
    return chunked.groupBy("series", "chunk").applyInArrow(lambda table: compute(table), schema)


def _chunk_lags(
    step: float, span: float, lags: np.ndarray, leads: int, table: pa.Table
) -> pa.Table:
    """Return the lags and leads of one chunk's own rows. The table also has their neighbours."""
    table = table.sort_by("time")
    times = table["time"].to_numpy()
    if not np.isfinite(times).all() or (np.diff(times) == 0).any():
        raise InputError(
            "timeCol is null, or repeats within a series. Set seriesCols, or aggregate the rows."
        )
    flat = table["values"].combine_chunks().flatten()
    values = flat.to_numpy(zero_copy_only=False).reshape(len(times), -1)
    rows = np.flatnonzero(np.floor(times / span) == table["chunk"][0].as_py())

    def values_at(offsets: np.ndarray) -> np.ndarray:
        """Return the values that many steps away, as an array of rows x columns x offsets."""
        # The tolerance absorbs rounding in times such as 0.1 + 0.2.
        targets = times[rows, None] + offsets * step + step * 1e-9
        indices = np.searchsorted(times, targets, side="right") - 1
        is_near = (indices >= 0) & (times[indices] > targets - step)
        return np.where(is_near[..., None], values[indices], np.nan).transpose(0, 2, 1)

    past = values_at(-lags).reshape(len(rows), len(lags) * values.shape[1])
    future = values_at(1 + np.arange(leads))[:, 0]
    arrays = [table["series"].take(rows), times[rows], list_array(past), list_array(future)]
    return pa.table(arrays, [_SERIES, _TIME, _PAST, _FUTURE])
