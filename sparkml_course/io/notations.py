"""The ways that people write a value, and which of them a column of text is in."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.columns.spelling import MISSING
from sparkml_course.engine.frames.columns import quoted
from sparkml_course.errors import InputError
from sparkml_course.io.reading import Reading

_SPACE = r"[ \u00a0\u202f\x27]"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
# What is meant for a number or a date, whether or not it can be read.
_NUMBER_LIKE = r"^[-+(\u2212]?\p{Sc}?\h?[-+]?\p{Nd}[\p{Nd}.,\uff0e\h]*[%\p{Sc}]?[-)]?$"
_DATE_LIKE = r"^(\d\d?[-/. ](\d\d?|\p{L}{3,9})[-/. ]\d\d(\d\d)?|\p{L}{3,9} \d\d?, \d{4})\b"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(e[-+]?[0-9]+)?")
_PLAIN_WORD = re.compile(r"(?i)(?!true|false|inf|.*, \d{4})[^\W\d]")
_SERIAL_ZERO = "TIMESTAMP_NTZ '1899-12-30'"  # of a spreadsheet's days
_SERIAL, _DATE_NAME = r"[345]\d{4}(\.\d+)?", r"(?i)(^|[\W_])(day|time|at)$|date|datum|timestamp"
_CLOCK = r"(?:[T ]\d\d?:\d\d[\d:.]*)?"


def _is_any(text: str, words: Sequence[str]) -> str:
    """In any letter case. Spark 4's first `lower` or `upper` takes seconds to build its tables."""
    cases = (product(*zip(word.lower(), word.upper(), strict=True)) for word in words)
    return f"({text} IN ({', '.join(sorted({repr(''.join(c)) for own in cases for c in own}))}))"


def is_missing(text: str) -> str:
    return _is_any(f"nvl(trim({text}), '')", MISSING)


def _plain(text: str) -> str:
    """Spark alone would take 1d and 7f for numbers, and throw an exception for each NA."""
    ends_well = rf"ascii(right({text}, 1)) BETWEEN 46 AND 57 OR {text} RLIKE r'(?i)(inf|ity|\d +)$'"
    return f"IF({ends_well}, try_cast({text} AS DOUBLE), NULL)"


def _marked(text: str, pattern: str, dropped: str, otherwise: str) -> str:
    bare = f"translate(regexp_replace(trim({text}), r'{dropped}', ''), ',', '.')"
    return f"IF(trim({text}) RLIKE r'^[+-]?{pattern}$', try_cast({bare} AS DOUBLE), {otherwise})"


def _moment(text: str, day: str, iso: str, data_type: str = "TIMESTAMP_NTZ") -> str:
    """`day` is a pattern that `iso` rearranges. A clock may follow, of 24 hours or of 12."""
    text, pattern = f"trim({text})", f"r'(?i)^{day}({_CLOCK})(?: ?[AP]M)?$'"
    moment = f"try_cast(regexp_replace({text}, {pattern}, {iso}) AS {data_type})"
    is_am, is_pm = (_is_any(f"right({text}, 2)", [half]) for half in ("AM", "PM"))
    hours = f"IF({is_am} OR {is_pm}, IF({is_pm}, 12, 0) - hour({moment}) div 12 * 12, 0)"
    return f"IF({text} RLIKE {pattern}, timestampadd(HOUR, {hours}, {moment}), NULL)"


def _month(text: str) -> str:
    name = f"regexp_extract({text}, '([A-Za-z]{{3}})', 1)"
    name = f"translate({name}, '{ascii_uppercase}', '{ascii_lowercase}')"
    return f"CAST(array_position(split('{_MONTHS}', ' '), {name}) AS STRING)"


def converted(text: str, notation: str) -> str:
    """SQL for the value of the SQL `text`; null where it is not in that notation."""
    numeric_day = r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
    comma = _plain(f"IF(contains({text}, '.'), NULL, translate({text}, ',', '.'))")
    is_true, is_false = (_is_any(f"trim({text})", [word]) for word in ("true", "false"))
    truth = f"CASE WHEN {is_true} THEN true WHEN {is_false} THEN false END"
    zoned = rf"trim({text}) RLIKE r'^\d{{4}}-\d\d-\d\d{_CLOCK} ?(Z|UTC|[+-]\d\d(:?\d\d)?)?$'"
    return {
        "category": f"IF({is_missing(text)}, NULL, trim({text}))",
        "boolean": truth,
        "flag": f"coalesce({_plain(text)}, CAST({truth} AS DOUBLE))",
        "point": _plain(text),
        "comma": comma,
        "grouped point": _marked(
            text, rf"[1-9]\d?\d?((,|{_SPACE})\d{{3}})+(\.\d*)?", f",|{_SPACE}", _plain(text)
        ),
        "grouped comma": _marked(
            text, rf"[1-9]\d?\d?((\.|{_SPACE})\d{{3}})+(,\d*)?", rf"\.|{_SPACE}", comma
        ),
        "year-first": _moment(text, r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", "'$1-$2-$3$4'"),
        "day-first": _moment(text, numeric_day, "'$3-$2-$1$4'"),
        "month-first": _moment(text, numeric_day, "'$3-$1-$2$4'"),
        "day and name": _moment(
            text, r"(\d\d?)[- ][a-z]{3,9}[- ](\d{4})", f"'$2-' || {_month(text)} || '-$1$3'"
        ),
        "name and day": _moment(
            text, r"[a-z]{3,9} (\d\d?), (\d{4})", f"'$2-' || {_month(text)} || '-$1$3'"
        ),
        "serial": f"{_SERIAL_ZERO} + round({_plain(text)} * 86400) * INTERVAL 1 SECOND",
        "zoned": f"IF({zoned}, try_cast({text} AS TIMESTAMP), NULL)",
    }[notation]


def is_code(text: str) -> str:
    """Digits that a number would not keep, such as 007."""
    may_be = (
        f"(startswith({text}, '0') AND NOT startswith({text}, '0.')) OR octet_length({text}) > 15"
    )
    return rf"(({may_be}) AND {text} RLIKE r'^(0\d+|\d{{16,}})$')"


_NUMBERS = ("point", "comma", "grouped point", "grouped comma", "flag")
_MOMENTS = ("year-first", "day-first", "month-first", "day and name", "name and day", "zoned")
_OF_KIND = {"boolean": ("boolean",), "number": _NUMBERS, "date": _MOMENTS, "timestamp": _MOMENTS}
_ORDERS = ("day-first", "month-first")
_OF_MARK = {".": {"point", "grouped point"}, ",": {"comma", "grouped comma"}}
_NOTATIONS = ("boolean", *_NUMBERS, *_MOMENTS)


class Typing(NamedTuple):
    kind: str
    notation: str
    is_inferred: bool = True
    is_settled: bool = True  # or else the values at hand leave it open

    def value(self, text: str) -> str:
        value = converted(text, self.notation)
        return f"CAST({value} AS DATE)" if self.kind == "date" else value

    def is_stray(self, text: str, value: str) -> str:
        """Whether a cell, whose typed `value` is at hand, speaks against this typing."""
        if self.kind == "category":
            return "false"
        lost = f"{value} IS NULL AND NOT {is_missing(text)}"
        doubts = {"number": is_code(text), "date": f"contains({text}, ':')"}
        return (
            f"({lost}) OR {doubts[self.kind]}" if self.is_inferred and self.kind in doubts else lost
        )


def _may_be_serial(name: str, texts: Sequence[str]) -> bool:
    """Whether these look like the numbers that a spreadsheet keeps for dates of 1982 to 2064."""
    return bool(texts and re.search(_DATE_NAME, name)) and all(
        re.fullmatch(_SERIAL, t) for t in texts
    )


def obvious_typing(name: str, texts: Sequence[str], kind: str | None) -> Typing | None:
    """For plain numbers and plain words, which spares Spark compiling every notation."""
    present = [text for text in map(str.strip, texts) if text.upper() not in MISSING]
    if _may_be_serial(name, present):
        return None
    if kind in (None, "number") and present and all(map(_PLAIN_NUMBER.fullmatch, present)):
        return Typing("number", "point", kind is None)
    if kind is None and present and all(map(_PLAIN_WORD.match, present)):
        return Typing("category", "category")
    return None


class Group(NamedTuple):
    """Some values of a column that the same notations can read."""

    readers: frozenset[str]  # and "code", "clock" or "unclear"
    rows: int
    example: str


def survey_text(frame: DataFrame, names: Sequence[str]) -> dict[str, list[Group]]:
    cells = frame.selectExpr(f"posexplode(array({', '.join(map(quoted, names))})) AS (place, text)")
    # Numbers of one pattern are alike, and other values repeat: look closely at one of each.
    alike = r"IF(text RLIKE r'^[+-]?\d*[.,]?\d*$', translate(text, '23456789', '11111111'), text)"
    alike = rf"regexp_replace({alike}, r'^([+-]?\d+[.,])\d{{4,}}$', '$1' || '0000')"
    kinds = cells.groupBy("place", F.expr(alike)).agg(
        F.count("*").alias("n"), F.min("text").alias("text")
    )
    tests = {name: f"{converted('text', name)} IS NOT NULL" for name in _NOTATIONS}
    tests |= {"code": is_code("text"), "clock": "contains(text, ':')"}
    tests["unclear"] = f"text RLIKE r'{_NUMBER_LIKE}' OR text RLIKE r'{_DATE_LIKE}'"
    readers = F.expr(
        f"concat_ws('|', {', '.join(f'IF({t}, {n!r}, NULL)' for n, t in tests.items())})"
    )
    groups = (
        kinds.where(f"NOT {is_missing('text')}")
        .groupBy("place", readers)
        .agg(F.sum("n"), F.min("text"))
    )
    found: dict[str, list[Group]] = {name: [] for name in names}
    for place, own, rows, example in sorted(groups.collect()):
        found[names[place]].append(Group(frozenset(filter(None, own.split("|"))), rows, example))
    return found


def settle(
    found: Mapping[str, list[Group]],
    kinds: Mapping[str, str | None],
    reading: Reading,
    delimiter: str,
    is_all: bool,
) -> dict[str, Typing]:
    """Unless these are all the values, what would be refused as ambiguous is only left open."""
    settled = {name: kinds[name] or _likeliest_kind(groups) for name, groups in found.items()}
    proofs = [
        g.readers for name, kind in settled.items() if kind != "category" for g in found[name]
    ]
    decimal = reading.decimal or _proven(proofs, _OF_MARK)
    order = (
        reading.dates if reading.dates in _ORDERS else _proven(proofs, {n: {n} for n in _ORDERS})
    )
    typings = {}
    for name, kind in settled.items():
        examples = [group.example for group in found[name]]
        if (
            kinds[name] != "number"
            and reading.dates != "numbers"
            and _may_be_serial(name, examples)
        ):
            if reading.dates != "serial":
                raise _refusal(
                    name,
                    found[name][0],
                    "could be a spreadsheet's date. Give --dates serial or numbers",
                )
            kind = kinds[name] or ("timestamp" if "." in "".join(examples) else "date")
            typings[name] = Typing(kind, "serial", is_inferred=False)
            continue
        try:
            notation = (
                "category"
                if kind == "category"
                else _notation(name, kind, found[name], decimal, order, reading, delimiter)
            )
            typings[name] = Typing(kind, notation, kinds[name] is None, is_all or bool(found[name]))
        except InputError:
            if is_all:
                raise
            typings[name] = Typing(kind, "category", is_settled=False)
    return typings


def _proven(values: Sequence[frozenset[str]], choices: Mapping[str, set[str]]) -> str | None:
    """The one choice that alone can read some value of the file."""
    able = ([choice for choice, own in choices.items() if readers & own] for readers in values)
    proven = {own[0] for own in able if len(own) == 1}
    return proven.pop() if len(proven) == 1 else None


def _likeliest_kind(groups: Sequence[Group]) -> str:
    """A column that is mostly numbers or dates is to be refused, not made a category."""
    rows: Counter[str] = Counter()
    for readers, count, _ in groups:
        kind = next((kind for kind, own in _OF_KIND.items() if readers.intersection(own)), None)
        rows[kind or ("unclear" if "unclear" in readers else "category")] += count
    if any("code" in g.readers for g in groups) or 2 * rows.pop("category", 0) > sum(
        g.rows for g in groups
    ):
        return "category"
    rows.pop("unclear", None)
    kind = (
        "number"
        if rows["number"] and rows["boolean"]
        else max(rows, key=rows.__getitem__, default="number")
    )
    kind = kind if rows[kind] else "number"
    return "timestamp" if kind == "date" and any("clock" in g.readers for g in groups) else kind


def _notation(
    name: str,
    kind: str,
    groups: Sequence[Group],
    decimal: str | None,
    order: str | None,
    reading: Reading,
    delimiter: str,
) -> str:
    allowed = list(_OF_KIND[kind])
    if kind == "number":
        unsure = [g for g in groups if {"point", "grouped comma"} <= g.readers and "." in g.example]
        # Only where semicolons part the fields is a point likely to be anything but decimal.
        if unsure and not decimal and delimiter == ";":
            reason = "could have a decimal mark or a thousands separator. Give --decimal"
            raise _refusal(name, unsure[0], reason)
        word = "comma" if decimal == "," else "point"
        # 1,234 could be a slip for 1.234, unless the column also has such as 1,234.5 or 1 234.
        is_grouped = any(
            f"grouped {word}" in g.readers and not g.readers & {"point", "comma"} for g in groups
        )
        allowed = [word, *[f"grouped {word}"] * bool(is_grouped or reading.decimal)]
        allowed += ["flag"] * (word == "point")
    elif kind != "boolean":
        allowed = [n for n in allowed if n not in ("day-first", "month-first") or n == (order or n)]
    able = [notation for notation in allowed if all(notation in g.readers for g in groups)]
    if able[:2] == ["day-first", "month-first"]:
        raise _refusal(
            name,
            groups[0],
            "could have the day or the month first. Give --dates day-first or month-first",
        )
    if able:
        return able[0]
    best = max(allowed, key=lambda notation: sum(g.rows for g in groups if notation in g.readers))
    stray = next(g for g in groups if best not in g.readers)
    kind = "number or date" if "unclear" in stray.readers else kind
    raise _refusal(
        name,
        stray,
        f"is not clearly a {kind} like the others. Write numbers without units (--decimal names "
        "the decimal mark), and dates in one way with a four-digit year. In training, "
        "--categories or --exclude can take the column instead",
    )


def _refusal(name: str, group: Group, reason: str) -> InputError:
    return InputError(
        f"Column '{name}' holds {group.example!r} ({group.rows:,} such), which {reason}."
    )
