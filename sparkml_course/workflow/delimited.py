"""CSV and its kin: the dialect from the head of the file, and types from all of its values.

Everything is read as text and typed afterwards, so that scoring can hand the text back unchanged
and can give each column the type that it had in training.
"""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_course.engine.columns import column
from sparkml_course.errors import InputError

MISSING = ["", "NA", "N/A", "#N/A", "NAN", "NULL", "?"]
_HEAD_LINES = 200
# Spark alone would also take 1d and 7f for numbers, and 2024 for a date.
_NUMBER = r"(?i)^[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)$"
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_DATE = r"^\d{4}-\d\d?-\d\d?"
# What people write for numbers and dates, but which cannot be read without guessing.
_NUMBER_LIKE = r"^[-+(\u2212]?\p{Sc}?\h?[-+]?\p{Nd}[\p{Nd}.,'\uff0e\h]*[%\p{Sc}]?[-)]?$"
_DATE_LIKE = r"^(\d\d?[-/. ](\d\d?|\p{L}{3,9})[-/. ]\d\d(\d\d)?|\p{L}{3,9} \d\d?, \d{4})\b"


@dataclass(frozen=True)
class Text:
    frame: DataFrame  # every column a string
    delimiter: str
    decimal: str | None  # the user's word on it


def read_text(spark: SparkSession, path: str, is_one_file: bool, decimal: str | None) -> Text:
    lines = [row[0] for row in spark.read.text(path).take(_HEAD_LINES)]
    delimiter, header = _dialect(path, lines)
    # A quoted line break keeps Spark from splitting the file, so allow one only if a line ends
    # inside a quoted field.
    mark = re.escape(delimiter)
    field = f'(?: *+"(?:[^"]++|"")*+"[^{mark}]*+|(?! *+")[^{mark}]*+)'
    left_open = F.col("value").rlike(f'^(?:{field}{mark})*+ *+"(?:[^"]++|"")*+$')
    has_line_breaks = bool(
        spark.read.text(path).where(F.col("value").contains('"') & left_open).take(1)
    )
    frame = spark.read.csv(
        path,
        sep=delimiter,
        header=True,
        escape='"',
        multiLine=has_line_breaks,
        unescapedQuoteHandling="RAISE_ERROR" if has_line_breaks else None,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        # Several files' headers must agree. Spark's check of that fails on an unnamed column.
        enforceSchema=is_one_file,
        mode="FAILFAST",
    )
    repeated, count = Counter(name.lower() for name in header if name).most_common(1)[0]
    if count > 1:
        raise InputError(f"The header of {path} names '{repeated}' {count} times.")
    # Spreadsheets save empty rows as bare delimiters. Reading every column here also makes Spark
    # check each line's number of fields, which it skips for columns that nothing uses.
    return Text(
        frame.where(F.coalesce(*map(column, frame.columns)).isNotNull()), delimiter, decimal
    )


def _records(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    records = csv.reader(
        (line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True
    )
    return [record for record in records if "".join(record).strip()]


def _dialect(path: str, lines: Sequence[str]) -> tuple[str, list[str]]:
    text = "\n".join(lines)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if "\x00" in text or "\ufffd" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or give --input-format.")
    # The delimiter is the one that gives most lines the same number of fields, above one.
    widths = {mark: Counter(map(len, _records(lines, mark))).most_common(1) for mark in ";\t|,"}
    scores = {mark: (w > 1, count, w) for mark, top in widths.items() for w, count in top}
    delimiter = max(scores, key=scores.__getitem__)
    header, width = _records(lines, delimiter)[0], scores[delimiter][2]
    if len(header) != width or 2 * sum(map(bool, header)) < width:
        raise InputError(
            f"The first line of {path}, {lines[0][:80]!r}, is not a header of {width} columns."
        )
    return delimiter, header


def _present(name: str) -> Column:
    value = F.trim(column(name))
    return F.when(~F.upper(value).isin(MISSING), value)


def _converted(value: Column, kind: str) -> Column:
    """Null where the text is not of that kind."""
    if kind == "number":
        return F.when(value.rlike(_NUMBER), F.translate(value, ",", ".").try_cast("double"))
    if kind == "boolean":
        return F.when(F.lower(value).isin("true", "false"), F.lower(value) == "true")
    if kind in ("date", "timestamp"):
        value = F.translate(value, "/", "-")
        return F.when(value.rlike(_DATE + "$" * (kind == "date")), value.try_cast(kind))
    return value


def typed(name: str, kind: str) -> Column:
    """For a kind that `settle_kinds` has passed."""
    value = _present(name)
    if kind == "number":
        return F.coalesce(_converted(value, kind), _converted(value, "boolean").cast("double"))
    return _converted(value, kind)


class _Found(NamedTuple):
    name: str
    kind: str
    mark: str  # of a number: "", "." or ",", and then "?" if it could be a thousands separator
    rows: int
    example: str


def settle_kinds(text: Text, kinds: Mapping[str, str | None]) -> dict[str, str]:
    """Check the kinds given and infer the others, in one pass over all the values."""
    names = [name for name, kind in kinds.items() if kind != "category"]
    found = _tally(text.frame, names) if names else []
    settled = {}
    for name, kind in kinds.items():
        own = [group for group in found if group.name == name]
        settled[name] = kind or _likeliest_kind(own)
        if settled[name] != "category":
            _refuse_any([g for g in own if g.kind not in _ACCEPTS[settled[name]]], settled[name])
    numbers = [g for g in found if g.kind == "number" and g.mark and settled[g.name] == "number"]
    decimal = text.decimal or _decimal_mark(text.delimiter, numbers)
    _refuse_any([g for g in numbers if g.mark[0] != decimal], "number")
    return settled


_ACCEPTS = {
    "number": ("number", "boolean"),
    "boolean": ("boolean",),
    "date": ("date",),
    "timestamp": ("date", "timestamp"),
}


def _tally(frame: DataFrame, names: Sequence[str]) -> list[_Found]:
    cells = frame.select(F.posexplode(F.array(*map(column, names))).alias("place", "value"))
    value = F.col("value")
    mark = F.when(value.contains(","), ",").when(value.contains("."), ".")
    mark = F.concat(mark, F.when(value.rlike(_MAYBE_THOUSANDS), "?").otherwise(""))
    # Numbers with the same mark are alike, and other values repeat: look closely at one of each.
    alike = F.when(value.rlike(_NUMBER), F.concat_ws("", F.lit("0"), mark)).otherwise(value)
    tallies = F.count("*").alias("rows"), F.min(value).alias("value")
    examples = cells.groupBy("place", alike).agg(*tallies)
    examples = examples.select("place", "rows", _present("value").alias("value")).dropna()
    fits = [F.when(_converted(value, kind).isNotNull(), kind) for kind in _ACCEPTS]
    unclear = F.when(value.rlike(_NUMBER_LIKE) | value.rlike(_DATE_LIKE), "unclear")
    kind = F.coalesce(*fits, unclear, F.lit("category"))
    groups = examples.groupBy("place", kind, F.coalesce(mark, F.lit("")))
    found = groups.agg(F.sum("rows"), F.min(value)).collect()
    return [_Found(names[place], *rest) for place, *rest in sorted(found)]


def _likeliest_kind(found: Sequence[_Found]) -> str:
    """A column that is mostly numbers or dates is to be refused, not made a category."""
    rows: Counter[str] = Counter()
    for group in found:
        rows[group.kind] += group.rows
    if 2 * rows.pop("category", 0) > sum(group.rows for group in found):
        return "category"
    rows.pop("unclear", None)
    return "timestamp" if rows["timestamp"] else max(rows, key=rows.__getitem__, default="number")


def _decimal_mark(delimiter: str, numbers: Sequence[_Found]) -> str:
    """A comma only where the file proves it, as 1,5 does and 1,500 does not."""
    return "," if delimiter != "," and any(group.mark == "," for group in numbers) else "."


def _refuse_any(strays: Sequence[_Found], kind: str) -> None:
    if strays:
        name, _, _, rows, example = strays[0]
        kind = "number or date" if strays[0].kind == "unclear" else kind
        raise InputError(
            f"Column '{name}' holds {example!r} ({rows:,} such), which is not clearly a {kind}. "
            "Write dates as YYYY-MM-DD, and numbers without units or thousands separators "
            "(--decimal names the decimal mark). In training, --categories or --exclude can "
            "take the column instead."
        )
