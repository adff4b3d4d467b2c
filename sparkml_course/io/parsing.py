"""This module builds the Spark SQL that parses text as numbers, dates and booleans.

A text format is one way of writing such a value, for example "day-first" for 31/01/2024. Each
function takes the SQL of a string, such as a column's name, and returns SQL, so that no value
leaves the JVM.
"""

from collections.abc import Sequence
from itertools import chain, product
from string import ascii_lowercase, ascii_uppercase

from sparkml_course.data.columns.spelling import MISSING_MARKERS

# "point" and "comma" name the decimal mark, and "grouped" allows a thousands separator too.
# "flag" is "point" that also reads true and false as 1 and 0.
NUMBER_FORMATS = ("point", "comma", "grouped point", "grouped comma", "flag")
# "name" is the month's name, as in 31 Jan 2024. "zoned" is ISO 8601 with an optional time zone.
DATE_FORMATS = ("year-first", "day-first", "month-first", "day and name", "name and day", "zoned")

_SPACE = r"[ \u00a0\u202f\x27]"  # Spaces and the apostrophe may separate thousands.
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_SERIAL_EPOCH = "TIMESTAMP_NTZ '1899-12-30'"  # A spreadsheet counts its days from here.
_TIME_OF_DAY = r"(?:[T ]\d\d?:\d\d[\d:.]*)?"


def _is_any(text: str, words: Sequence[str]) -> str:
    """Return SQL for whether the text is one of the words, in any letter case.

    It lists every spelling, because Spark 4's first `lower` or `upper` takes seconds to build its
    tables.
    """
    cases = (product(*zip(word.lower(), word.upper(), strict=True)) for word in words)
    spellings = {repr("".join(letters)) for letters in chain.from_iterable(cases)}
    return f"({text} IN ({', '.join(sorted(spellings))}))"


def is_missing(text: str) -> str:
    """Return SQL for whether the text is null, blank or a marker such as NA."""
    return _is_any(f"nvl(trim({text}), '')", MISSING_MARKERS)


def _number(text: str) -> str:
    """Return SQL for a number with a decimal point, or null.

    A bare cast would take 1d and 7f for numbers, and would throw an internal exception for each NA.
    """
    ends_in_digit = f"ascii(right({text}, 1)) BETWEEN 46 AND 57"  # or in a point
    is_number = rf"{ends_in_digit} OR {text} RLIKE r'(?i)(inf|ity|\d +)$'"
    return f"IF({is_number}, try_cast({text} AS DOUBLE), NULL)"


def _grouped_number(text: str, pattern: str, separators: str, ungrouped: str) -> str:
    """Return SQL for a number that has thousands separators, or else the SQL `ungrouped`."""
    digits = f"translate(regexp_replace(trim({text}), r'{separators}', ''), ',', '.')"
    return f"IF(trim({text}) RLIKE r'^[+-]?{pattern}$', try_cast({digits} AS DOUBLE), {ungrouped})"


def _timestamp(text: str, day: str, iso: str) -> str:
    """Return SQL for a date with an optional 12-hour or 24-hour time, or null.

    `day` is the date's regular expression, and the replacement `iso` puts its groups in ISO order.
    """
    text, pattern = f"trim({text})", f"r'(?i)^{day}({_TIME_OF_DAY})(?: ?[AP]M)?$'"
    timestamp = f"try_cast(regexp_replace({text}, {pattern}, {iso}) AS TIMESTAMP_NTZ)"
    is_am, is_pm = (_is_any(f"right({text}, 2)", [half]) for half in ("AM", "PM"))
    hours = f"IF({is_am} OR {is_pm}, IF({is_pm}, 12, 0) - hour({timestamp}) div 12 * 12, 0)"
    return f"IF({text} RLIKE {pattern}, timestampadd(HOUR, {hours}, {timestamp}), NULL)"


def _month_number(text: str) -> str:
    name = f"regexp_extract({text}, '([A-Za-z]{{3}})', 1)"
    name = f"translate({name}, '{ascii_uppercase}', '{ascii_lowercase}')"
    return f"CAST(array_position(split('{_MONTHS}', ' '), {name}) AS STRING)"


def parse(text: str, text_format: str) -> str:
    """Return SQL for the value of the text, which is null where the text is not in that format."""
    numeric_day = r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
    comma = _number(f"IF(contains({text}, '.'), NULL, translate({text}, ',', '.'))")
    is_true, is_false = (_is_any(f"trim({text})", [word]) for word in ("true", "false"))
    boolean = f"CASE WHEN {is_true} THEN true WHEN {is_false} THEN false END"
    zoned = rf"trim({text}) RLIKE r'^\d{{4}}-\d\d-\d\d{_TIME_OF_DAY} ?(Z|UTC|[+-]\d\d(:?\d\d)?)?$'"
    return {
        "category": f"IF({is_missing(text)}, NULL, trim({text}))",
        "boolean": boolean,
        "flag": f"coalesce({_number(text)}, CAST({boolean} AS DOUBLE))",
        "point": _number(text),
        "comma": comma,
        "grouped point": _grouped_number(
            text, rf"[1-9]\d?\d?((,|{_SPACE})\d{{3}})+(\.\d*)?", f",|{_SPACE}", _number(text)
        ),
        "grouped comma": _grouped_number(
            text, rf"[1-9]\d?\d?((\.|{_SPACE})\d{{3}})+(,\d*)?", rf"\.|{_SPACE}", comma
        ),
        "year-first": _timestamp(text, r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", "'$1-$2-$3$4'"),
        "day-first": _timestamp(text, numeric_day, "'$3-$2-$1$4'"),
        "month-first": _timestamp(text, numeric_day, "'$3-$1-$2$4'"),
        "day and name": _timestamp(
            text, r"(\d\d?)[- ][a-z]{3,9}[- ](\d{4})", f"'$2-' || {_month_number(text)} || '-$1$3'"
        ),
        "name and day": _timestamp(
            text, r"[a-z]{3,9} (\d\d?), (\d{4})", f"'$2-' || {_month_number(text)} || '-$1$3'"
        ),
        "serial": f"{_SERIAL_EPOCH} + round({_number(text)} * 86400) * INTERVAL 1 SECOND",
        "zoned": f"IF({zoned}, try_cast({text} AS TIMESTAMP), NULL)",
    }[text_format]


def is_code(text: str) -> str:
    """Return SQL for whether the text has digits that a number would lose, as 007 does."""
    has_leading_zero = f"startswith({text}, '0') AND NOT startswith({text}, '0.')"
    is_candidate = f"({has_leading_zero}) OR octet_length({text}) > 15"
    return rf"(({is_candidate}) AND {text} RLIKE r'^(0\d+|\d{{16,}})$')"
