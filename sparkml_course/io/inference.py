"""This module infers the kind of a text column (number, date...) and the format of its values.

`group_values` makes one pass on the executors, and groups each column's values by the formats that
can parse them. `infer_types` chooses from those few groups on the driver. It refuses what is
ambiguous, and names the option that settles it.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.columns.spelling import MISSING_MARKERS
from sparkml_course.engine.frames.columns import quoted
from sparkml_course.errors import InputError
from sparkml_course.io.parsing import DATE_FORMATS, NUMBER_FORMATS, is_code, is_missing, parse
from sparkml_course.io.read_options import ReadOptions

# These match what is meant as a number or a date, even where no format can parse it.
_NUMBER_LIKE = r"^[-+(\u2212]?\p{Sc}?\h?[-+]?\p{Nd}[\p{Nd}.,\uff0e\h]*[%\p{Sc}]?[-)]?$"
_DATE_LIKE = r"^(\d\d?[-/. ](\d\d?|\p{L}{3,9})[-/. ]\d\d(\d\d)?|\p{L}{3,9} \d\d?, \d{4})\b"
_OBVIOUS_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e[-+]?[0-9]+)?")
_OBVIOUS_WORD = re.compile(r"(?i)(?!true|false|inf|.*, \d{4})[^\W\d]")
_SERIAL, _DATE_NAME = r"[345]\d{4}(\.\d+)?", r"(?i)(^|[\W_])(day|time|at)$|date|datum|timestamp"

_KIND_FORMATS: dict[str, Sequence[str]] = {"boolean": ("boolean",), "number": NUMBER_FORMATS}
_KIND_FORMATS |= dict.fromkeys(["date", "timestamp"], DATE_FORMATS)
# These give the formats that each value of the options `decimal` and `dates` stands for.
_DECIMAL_MARKS = {".": {"point", "grouped point"}, ",": {"comma", "grouped comma"}}
_DATE_ORDERS = {"day-first": {"day-first"}, "month-first": {"month-first"}}


class ColumnType(NamedTuple):
    """A column type says what kind of value a text column holds, and in which text format."""

    kind: str
    text_format: str
    is_inferred: bool = True  # False where the caller asked for this kind
    is_certain: bool = True  # False where the values seen so far are too few to tell

    def value(self, text: str) -> str:
        """Return SQL for the typed value of the SQL `text`."""
        value = parse(text, self.text_format)
        return f"CAST({value} AS DATE)" if self.kind == "date" else value

    def is_mismatch(self, text: str, value: str) -> str:
        """Return SQL for whether a cell contradicts this type, given its text and typed value."""
        if self.kind == "category":
            return "false"
        is_unparsed = f"{value} IS NULL AND NOT {is_missing(text)}"
        # An inferred kind is also wrong if it would lose a code's digits or a time of day.
        is_lossy = {"number": is_code(text), "date": f"contains({text}, ':')"}.get(self.kind)
        return f"({is_unparsed}) OR {is_lossy}" if self.is_inferred and is_lossy else is_unparsed


class ValueGroup(NamedTuple):
    """A value group stands for those values of a column that the same formats can parse."""

    # Beside formats, this may hold "code" (such as 007), "clock" (there is a time of day) and
    # "unclear" (it looks like a number or a date).
    formats: frozenset[str]
    rows: int
    example: str


def obvious_type(name: str, texts: Sequence[str], kind: str | None) -> ColumnType | None:
    """Return the type of a column of ordinary numbers or words, or else None.

    This runs on the driver, and spares Spark compiling the SQL of every format.
    """
    present = [text for text in map(str.strip, texts) if text.upper() not in MISSING_MARKERS]
    if not present or _may_be_serial(name, present):
        return None
    if kind in (None, "number") and all(map(_OBVIOUS_NUMBER.fullmatch, present)):
        return ColumnType("number", "point", kind is None)
    if kind is None and all(map(_OBVIOUS_WORD.match, present)):
        return ColumnType("category", "category")
    return None


def group_values(frame: DataFrame, names: Sequence[str]) -> dict[str, list[ValueGroup]]:
    """Return the value groups of each named column, without its missing values."""
    cells = frame.selectExpr(f"posexplode(array({', '.join(map(quoted, names))})) AS (pos, text)")
    # Numbers with one pattern of digits parse alike, and other values repeat. So the costly tests
    # run on one value of each pattern.
    pattern = r"IF(text RLIKE r'^[+-]?\d*[.,]?\d*$', translate(text, '23456789', '11111111'), text)"
    pattern = rf"regexp_replace({pattern}, r'^([+-]?\d+[.,])\d{{4,}}$', '$1' || '0000')"
    patterns = cells.groupBy("pos", F.expr(pattern))
    examples = patterns.agg(F.count("*").alias("n"), F.min("text").alias("text"))
    all_formats = ("boolean", *NUMBER_FORMATS, *DATE_FORMATS)
    tests = {name: f"{parse('text', name)} IS NOT NULL" for name in all_formats}
    tests |= {"code": is_code("text"), "clock": "contains(text, ':')"}
    tests["unclear"] = f"text RLIKE r'{_NUMBER_LIKE}' OR text RLIKE r'{_DATE_LIKE}'"
    passed = ", ".join(f"IF({test}, {name!r}, NULL)" for name, test in tests.items())
    present = examples.where(f"NOT {is_missing('text')}")
    totals = present.groupBy("pos", F.expr(f"concat_ws('|', {passed})"))
    groups: dict[str, list[ValueGroup]] = {name: [] for name in names}
    for index, joined, rows, example in sorted(totals.agg(F.sum("n"), F.min("text")).collect()):
        formats = frozenset(filter(None, joined.split("|")))
        groups[names[index]].append(ValueGroup(formats, rows, example))
    return groups


def infer_types(
    columns: Mapping[str, list[ValueGroup]],
    requested: Mapping[str, str | None],
    options: ReadOptions,
    delimiter: str,
    is_complete: bool,
) -> dict[str, ColumnType]:
    """Return each column's type, of the `requested` kind unless that is None.

    `is_complete` says that the groups cover every row, and then an ambiguous column is refused.
    Otherwise its type is only marked as uncertain.
    """
    kinds = {name: requested[name] or _likeliest_kind(groups) for name, groups in columns.items()}
    # A file has one decimal mark and one order in its dates, so any column may show them.
    evidence = [g.formats for name in kinds if kinds[name] != "category" for g in columns[name]]
    decimal = options.decimal or _only_choice(evidence, _DECIMAL_MARKS)
    order = options.dates if options.dates in _DATE_ORDERS else _only_choice(evidence, _DATE_ORDERS)
    ruled_out = _DATE_ORDERS.keys() - {order} if order else set()
    types = {}
    for name, groups in columns.items():
        kind, examples = kinds[name], [group.example for group in groups]
        is_number = requested[name] == "number" or options.dates == "numbers"
        if not is_number and _may_be_serial(name, examples):
            if options.dates != "serial":
                reason = "could be a spreadsheet's date. Give --dates serial or numbers"
                raise _bad_value(name, groups[0], reason)
            kind = requested[name] or ("timestamp" if "." in "".join(examples) else "date")
            types[name] = ColumnType(kind, "serial", is_inferred=False)
            continue
        try:
            if kind == "number":
                allowed = _number_formats(name, groups, decimal, options, delimiter)
            else:
                allowed = [f for f in _KIND_FORMATS.get(kind, ()) if f not in ruled_out]
            chosen = kind if kind == "category" else _choose_format(name, kind, groups, allowed)
            is_certain = is_complete or bool(groups)
            types[name] = ColumnType(kind, chosen, requested[name] is None, is_certain)
        except InputError:
            if is_complete:
                raise
            types[name] = ColumnType(kind, "category", is_certain=False)
    return types


def _may_be_serial(name: str, texts: Sequence[str]) -> bool:
    """Return whether a column's name and values suggest a spreadsheet's dates of 1982 to 2064."""
    is_named_as_date = bool(texts and re.search(_DATE_NAME, name))
    return is_named_as_date and all(re.fullmatch(_SERIAL, text) for text in texts)


def _only_choice(evidence: Sequence[frozenset[str]], choices: Mapping[str, set[str]]) -> str | None:
    """Return the choice that some value requires, unless none or several are required."""
    viable = ([choice for choice in choices if formats & choices[choice]] for formats in evidence)
    required = {candidates[0] for candidates in viable if len(candidates) == 1}
    return required.pop() if len(required) == 1 else None


def _likeliest_kind(groups: Sequence[ValueGroup]) -> str:
    """Return the kind that most of a column's values have.

    A column of mostly numbers or dates gets that kind, so that its other values are refused. They
    would otherwise turn it into a category without notice.
    """
    rows: Counter[str] = Counter()
    for formats, count, _ in groups:
        kind = next((k for k in _KIND_FORMATS if formats.intersection(_KIND_FORMATS[k])), None)
        rows[kind or ("unclear" if "unclear" in formats else "category")] += count
    if any("code" in group.formats for group in groups) or 2 * rows["category"] > rows.total():
        return "category"
    del rows["category"], rows["unclear"]
    if not rows or (rows["number"] and rows["boolean"]):
        return "number"
    kind = max(rows, key=rows.__getitem__)
    return "timestamp" if kind == "date" and any("clock" in g.formats for g in groups) else kind


def _number_formats(
    name: str,
    groups: Sequence[ValueGroup],
    decimal: str | None,
    options: ReadOptions,
    delimiter: str,
) -> list[str]:
    """Return the formats that a column of numbers may have, the preferred one first."""
    ambiguous = [g for g in groups if {"point", "grouped comma"} <= g.formats and "." in g.example]
    # A point is likely to separate thousands only in files whose delimiter is a semicolon.
    if ambiguous and not decimal and delimiter == ";":
        reason = "could have a decimal mark or a thousands separator. Give --decimal"
        raise _bad_value(name, ambiguous[0], reason)
    mark = "comma" if decimal == "," else "point"
    grouped = f"grouped {mark}"
    # 1,234 could be a typing error for 1.234, unless the column also has a 1,234.5 or a 1 234.
    is_grouped = any(grouped in g.formats and not g.formats & {"point", "comma"} for g in groups)
    return [mark, *[grouped] * bool(is_grouped or options.decimal), *["flag"] * (mark == "point")]


def _choose_format(name: str, kind: str, groups: Sequence[ValueGroup], allowed: list[str]) -> str:
    """Return the first allowed format that parses every value, or refuse the column."""
    viable = [candidate for candidate in allowed if all(candidate in g.formats for g in groups)]
    if viable[:2] == ["day-first", "month-first"]:
        reason = "could have the day or the month first. Give --dates day-first or month-first"
        raise _bad_value(name, groups[0], reason)
    if viable:
        return viable[0]
    best = max(allowed, key=lambda candidate: sum(g.rows for g in groups if candidate in g.formats))
    unparsed = next(group for group in groups if best not in group.formats)
    kind = "number or date" if "unclear" in unparsed.formats else kind
    raise _bad_value(
        name,
        unparsed,
        f"is not clearly a {kind} like the others. Write numbers without units (--decimal names "
        "the decimal mark), and dates in one way with a four-digit year. In training, "
        "--categories or --exclude can take the column instead",
    )


def _bad_value(name: str, group: ValueGroup, reason: str) -> InputError:
    return InputError(
        f"Column '{name}' holds {group.example!r} ({group.rows:,} such), which {reason}."
    )
