"""A time series as rows to learn from."""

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
from sparkml_course.engine.frames.scoring import Output
from sparkml_course.engine.frames.vectors import list_array
from sparkml_course.errors import InputError

_VALUES_PER_TASK = 1 << 21  # of output, where there is a row for each step
_TIME, _PAST, _FUTURE = (f"__sparkml_course_{name}" for name in ("time", "past", "future"))
# pandas 3 refuses these abbreviations, which saved stages may hold.
_FORMER_UNITS = {"T": "min", "L": "ms", "U": "us", "N": "ns"}


def _step(value: Any) -> str | float:
    if not isinstance(value, str):
        return Number(0, above_low=True)(value)
    value = re.sub(
        r"(?<=[\d ])[a-zA-Z]\b", lambda unit: _FORMER_UNITS.get(unit[0].upper(), unit[0]), value
    )
    if not any(map(str.isalpha, value)) or not pd.Timedelta(value) >= pd.Timedelta(microseconds=1):
        raise ValueError("must be a duration such as '15 minutes', or a number")
    return value


class LagFeatures(Persistent, Transformer):
    """Each row's past, by elapsed time: a gap in the series is a NaN, and shifts nothing.

    Lag k is the latest reading that is at least k steps old and less than k + 1. The vector holds
    each input column's lags in turn, the oldest first.

    >>> frame = spark.createDataFrame([(1, 10.0), (2, 20.0), (4, 40.0)], ["t", "load"])
    >>> stage = LagFeatures(timeCol="t", inputCols=["load"], step=1, numLags=2)
    >>> stage.transform(frame).where("t = 4").first().lags
    DenseVector([20.0, nan])
    """

    _reads_other_rows = True  # so held-out rows must be transformed among the others

    timeCol: TypedParam[str] = declare(
        default="time", check=checks.text, doc="Timestamps, dates or numbers."
    )
    inputCols: TypedParam[list[str] | None] = declare(
        default=None, check=checks.names, doc="Columns of numbers."
    )
    seriesCols: TypedParam[list[str] | None] = declare(
        default=None,
        check=checks.names,
        doc="Tell several series apart. A series has one row at a time.",
    )
    step: TypedParam[Any] = declare(
        default="1 hour", check=_step, doc="A duration; or where times are numbers, a number."
    )
    numLags: TypedParam[int] = declare(
        default=24, check=Number(1, 10_000, whole=True), doc="How many steps back."
    )
    firstLag: TypedParam[int] = declare(
        default=1,
        check=Number(0, 100_000, whole=True),
        doc="The latest lag; 0 is the row's own value.",
    )
    outputCol: TypedParam[str] = declare(default="lags", check=checks.text, doc="A Vector column.")
    numLeads: TypedParam[int] = declare(
        default=0,
        check=Number(0, 10_000, whole=True),
        doc="How many steps ahead to give in leadsCol.",
    )
    leadsCol: TypedParam[str] = declare(
        default="leads",
        check=checks.text,
        doc="An array of the first input's next values, to make labels of.",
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
        past = Output("", self._value(self.outputCol), VectorUDT(), len(slots), slots)
        made = [array_to_vector(F.col(_PAST)).alias(past.name, metadata=past.metadata)]
        made += [F.col(_FUTURE).alias(self._value(self.leadsCol))] * bool(leads)
        outputs = [past.name, *[self._value(self.leadsCol)] * bool(leads)]
        if taken := [name for name in outputs if name.lower() in map(str.lower, dataset.columns)]:
            raise InputError(f"Output column '{taken[0]}' exists already. Rename one of them.")
        time, step = self._time(dataset)
        series = [
            columns.column(columns.find_field(dataset.schema, n).name)
            for n in self._value(self.seriesCols) or ()
        ]
        key = F.struct(
            *(c.alias(f"series{i}") for i, c in enumerate(series)), F.lit(0).alias("any")
        )
        values = F.array(*(columns.column(field.name).cast("double") for field in fields))
        readings = dataset.select(
            F.to_json(key).alias("series"), time.alias("time"), values.alias("values")
        )
        found = _look_around(readings, step, lags, leads, len(slots))
        is_own = (F.to_json(key) == F.col(f"{_TIME}_series")) & (time == F.col(_TIME))
        return dataset.join(found, is_own, "left").select(
            *map(columns.column, dataset.columns), *made
        )

    def _time(self, dataset: DataFrame) -> tuple[Column, float]:
        """As doubles: for dates and timestamps, whole microseconds."""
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


def _look_around(
    readings: DataFrame, step: float, lags: np.ndarray, leads: int, size: int
) -> DataFrame:
    """A long series is cut into stretches, each of which also gets the readings at its edges."""
    back, ahead = (int(lags[0]) + 2) * step, (leads + 1) * step
    span, time = max(_VALUES_PER_TASK // (size + leads) * step, back + ahead), F.col("time")
    stretches = F.sequence(F.floor((time - ahead) / span), F.floor((time + back) / span))
    is_timed = F.coalesce(F.abs(time) < float("inf"), F.lit(False))
    dealt = readings.withColumn(
        "stretch", F.explode(F.when(is_timed, stretches).otherwise(F.array(F.lit(0))))
    )
    schema = (
        f"{_TIME}_series string, {_TIME} double, {_PAST} array<double>, {_FUTURE} array<double>"
    )
    work = partial(_of_stretch, step, span, lags, leads)
    return dealt.groupBy("series", "stretch").applyInArrow(lambda table: work(table), schema)


def _of_stretch(
    step: float, span: float, lags: np.ndarray, leads: int, table: pa.Table
) -> pa.Table:
    table = table.sort_by("time")
    times = table["time"].to_numpy()
    if not np.isfinite(times).all() or (np.diff(times) == 0).any():
        raise InputError(
            "timeCol is null, or repeats within a series. Set seriesCols, or aggregate the rows."
        )
    values = (
        table["values"]
        .combine_chunks()
        .flatten()
        .to_numpy(zero_copy_only=False)
        .reshape(len(times), -1)
    )
    own = np.flatnonzero(np.floor(times / span) == table["stretch"][0].as_py())

    def at(offsets: np.ndarray) -> np.ndarray:
        """Rows x columns x offsets. The slack is for times such as 0.1 + 0.2."""
        wanted = times[own, None] + offsets * step + step * 1e-9
        places = np.searchsorted(times, wanted, side="right") - 1
        is_near = (places >= 0) & (times[places] > wanted - step)
        return np.where(is_near[..., None], values[places], np.nan).transpose(0, 2, 1)

    past = at(-lags).reshape(len(own), len(lags) * values.shape[1])
    parts = (
        table["series"].take(own),
        times[own],
        list_array(past),
        list_array(at(1 + np.arange(leads))[:, 0]),
    )
    return pa.table(list(parts), [f"{_TIME}_series", _TIME, _PAST, _FUTURE])
