"""This module turns a date or timestamp into a position in time and parts of the calendar.

The position is the year with its fraction, such as 2024.5, and is a numeric feature. The month, the
weekday and a timestamp's hour are categories. All are read on the clock of the model's time zone.
"""

import datetime
import re
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_course.data.columns.raw import Categorical
from sparkml_course.data.columns.schema import CALENDAR_PARTS, Feature
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Array, Matrix, is_dense

DAYS_PER_YEAR = 365.2425
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_DAY = datetime.timedelta(days=1) // _MICROSECOND
_QUARTER_HOUR = datetime.timedelta(minutes=15) // _MICROSECOND
_CALENDAR_CYCLE = 146_097 * _DAY  # 400 years, after which dates fall on the same weekdays
# Arrow reads only the clock changes that a zone's file lists, and those end in 2037.
_END_OF_LISTED_CHANGES = (datetime.datetime(2037, 1, 1) - _EPOCH) // _MICROSECOND
_CALENDAR = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}
# Databases and spreadsheets write "no date" or "no end" as a day in one of these ranges.
_PLACEHOLDER_DAYS = np.array(
    [
        ["-290000-01-01", "0001-01-03"],
        ["1752-12-31", "1753-01-02"],
        ["1899-12-29", "1900-01-02"],
        ["2999-01-01", "290000-01-01"],
    ],
    "datetime64[D]",
).astype(float)

# Java's ZoneId.SHORT_IDS, which Spark accepts and the time zone database does not.
_JAVA_ZONES = {
    "ACT": "Australia/Darwin",
    "AET": "Australia/Sydney",
    "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo",
    "AST": "America/Anchorage",
    "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka",
    "CAT": "Africa/Harare",
    "CNT": "America/St_Johns",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris",
    "EST": "-05:00",
    "HST": "-10:00",
    "IET": "America/Indiana/Indianapolis",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "MIT": "Pacific/Apia",
    "MST": "-07:00",
    "NET": "Asia/Yerevan",
    "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi",
    "PNT": "America/Phoenix",
    "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles",
    "SST": "Pacific/Guadalcanal",
    "VST": "Asia/Ho_Chi_Minh",
    "UT": "UTC",
    "Z": "UTC",
}


@cache
def arrow_zone(zone: str) -> str:
    """Return Arrow's name for a zone of Spark's, such as PST, GMT+8 or UTC-03:30."""
    if offset := re.fullmatch(r"(?:GMT|UTC|UT)?([+-])(\d\d?)(?::?(\d\d?)(?::?00)?)?", zone):
        return f"{offset[1]}{offset[2]:0>2}:{offset[3] or '':0>2}"
    return _JAVA_ZONES.get(zone, zone)


def read_times(feature: Feature, values: pa.Array, zone: str) -> tuple[Array, list[Categorical]]:
    """Return each row's position in time, shaped (rows,), and the calendar parts."""
    if getattr(values.type, "tz", None):
        values = wall_clock(values, zone)
    if feature.kind == "date":
        values = values.cast(pa.date32(), safe=False)
        days = values.view(pa.int32()).to_numpy(zero_copy_only=False)
    else:
        values = values.cast(pa.timestamp("us"), safe=False)
        days = values.view(pa.int64()).to_numpy(zero_copy_only=False) / _DAY
    parts = [Categorical.of(_CALENDAR[part](values)) for part in CALENDAR_PARTS[feature.kind]]
    # One such day would stretch the time axis until it hid the trend, so its position is missing.
    is_placeholder = np.searchsorted(_PLACEHOLDER_DAYS.ravel(), days, side="right") % 2 == 1
    return np.where(is_placeholder, np.nan, _EPOCH.year + days / DAYS_PER_YEAR), parts


def wall_clock(instants: pa.Array, zone: str) -> pa.Array:
    """Return the time that a clock in the zone shows at each instant."""
    zone = arrow_zone(zone)
    instants = instants.cast(pa.timestamp("us", zone), safe=False)
    try:
        local = pc.local_timestamp(instants)
    except pa.ArrowInvalid as error:
        raise InputError(f"The time zone '{zone}' is not known on this machine: {error}") from None
    micros = instants.view(pa.int64()).fill_null(0).to_numpy()
    is_late = micros >= _END_OF_LISTED_CHANGES
    if zone[0] in "+-" or not is_late.any():
        return local
    late = micros[is_late] + _late_offsets(micros[is_late], ZoneInfo(zone))
    return pc.replace_with_mask(local, pa.array(is_late), pa.array(late, local.type))


def _late_offsets(micros: Array, zone: ZoneInfo) -> Array:
    """Return the zone's UTC offset, in microseconds, at instants after its listed changes end.

    The zone's recurring rule is applied once for each quarter of an hour that occurs.
    """
    # Whole cycles are taken off, since Python's dates end with the year 9999.
    within = _END_OF_LISTED_CHANGES + (micros - _END_OF_LISTED_CHANGES) % _CALENDAR_CYCLE
    starts, inverse = np.unique(within - within % _QUARTER_HOUR, return_inverse=True)
    times = (datetime.datetime.fromtimestamp(start, zone) for start in (starts // 10**6).tolist())
    return np.array([_offset(time) for time in times], np.int64)[inverse]


def _offset(time: datetime.datetime) -> int:
    return (time.utcoffset() or datetime.timedelta()) // _MICROSECOND


def local_times(times: list[datetime.datetime | None], zone: str) -> pa.Array:
    """Return Python datetimes on the zone's clock. One without an offset is on it already."""
    micros = [t and (t.replace(tzinfo=None) - _EPOCH) // _MICROSECOND - _offset(t) for t in times]
    values = pa.array(micros, pa.int64()).view(pa.timestamp("us"))
    has_offset = [time is not None and time.utcoffset() is not None for time in times]
    return pc.if_else(has_offset, wall_clock(values, zone), values) if any(has_offset) else values


def clip_times(x: Matrix, limits: Array) -> Matrix:
    """Return the numeric matrix with its last columns, the positions in time, clipped.

    `limits` has a (low, high) row for each of those columns.
    """
    if not len(limits):
        return x
    x, first = x.copy(), x.shape[1] - len(limits)
    if is_dense(x):
        x[:, first:] = x[:, first:].clip(*limits.T)
    else:
        stored = np.flatnonzero(x.indices >= first)
        x.data[stored] = x.data[stored].clip(*limits[x.indices[stored] - first].T)
    return x
