"""An opened input, and the typing of its columns.

Text is typed by a guess from the head, which one pass then checks on every value while it fills
any cache. Only if that pass finds a surprise are those columns surveyed in full.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import column, find_field, quoted
from sparkml_course.errors import InputError
from sparkml_course.io import levels, notations
from sparkml_course.io.delimited import ASIDE, HEADER, STATUS, Delimited
from sparkml_course.io.notations import Typing
from sparkml_course.io.reading import Reading

_HEAD_ROWS = 1000
_STRAYS, _IS_TOTAL = "__sparkml_course_strays", "__sparkml_course_is_total"
_TOTAL = r"(?i)^\s*(grand |sub)?(total|sum)s?:?\s*$"


class Typed(NamedTuple):
    rows: DataFrame
    kinds: dict[str, str | None]  # None where the file has types of its own


@dataclass(frozen=True)
class Table:
    lines: DataFrame  # as in the file; text files have a STATUS as well
    reading: Reading
    delimited: Delimited | None = None
    width: int | None = None  # of a LIBSVM file

    @property
    def columns(self) -> list[str]:
        return [name for name in self.lines.columns if name != STATUS]

    @property
    def named_columns(self) -> list[str]:
        """Without those that a header leaves blank, such as the row numbers that pandas saves."""
        return [n for i, n in enumerate(self.columns) if not self.delimited or n != f"_c{i}"]

    def names(self, wanted: Sequence[str]) -> list[str]:
        schema = self.lines.drop(STATUS).schema
        return [find_field(schema, name).name for name in wanted]

    def is_text(self, name: str) -> bool:
        return (
            STATUS in self.lines.columns and self.lines.schema[name].dataType.typeName() == "string"
        )

    def typed(
        self,
        kinds: Mapping[str, str | None],
        *,
        keeper: ExitStack | None = None,
        known: Mapping[str, Sequence[str]] | None = None,
        also: Mapping[str, str] | None = None,
        finds_whole: bool = False,
    ) -> Typed:
        """The named columns as those kinds, or as inferred; and `also` some as they are, renamed.

        A `keeper` holds the rows in Spark's cache. `known` are the levels that a model has.
        """
        found = dict(zip(kinds, self.names(list(kinds)), strict=True))
        texts = {
            name: kind
            for name, kind in kinds.items()
            if self.is_text(found[name]) and kind != "vector"
        }
        others = [
            f"CAST({quoted(found[n])} AS STRING) AS {quoted(n)}"
            if kind == "category"
            else f"{quoted(found[n])} AS {quoted(n)}"
            for n, kind in kinds.items()
            if n not in texts
        ] + [f"{quoted(old)} AS {quoted(new)}" for old, new in (also or {}).items()]
        wanted = list(map(quoted, (*kinds, *(also or {}).values())))
        if STATUS not in self.lines.columns:
            rows = self.lines.selectExpr(*others).selectExpr(*wanted)
            return Typed(
                keeper.enter_context(derived_columns.cached(rows)) if keeper else rows, dict(kinds)
            )
        checked = _Typist(self, {n: found[n] for n in texts}, texts, others, keeper).check(
            finds_whole
        )
        if checked is None:  # its records span lines
            assert self.delimited is not None
            whole = replace(self.delimited, has_line_breaks=True)
            again = replace(self, lines=whole.lines(), delimited=whole)
            return again.typed(
                kinds, keeper=keeper, known=known, also=also, finds_whole=finds_whole
            )
        rows, typings, few_levelled = checked
        rows = levels.respelt(rows, few_levelled, known, self.reading)
        return Typed(rows.selectExpr(*wanted), {**kinds, **{n: t.kind for n, t in typings.items()}})


@dataclass(frozen=True)
class _Typist:
    table: Table
    sources: dict[str, str]
    kinds: dict[str, str | None]
    others: list[str]
    keeper: ExitStack | None

    def _settle(self, names: Sequence[str], max_rows: int | None) -> dict[str, Typing]:
        table = self.table
        rows = table.lines.where(F.col(STATUS).isNull())
        rows = rows.limit(max_rows) if max_rows else rows
        found = notations.survey_text(rows, [self.sources[name] for name in names]) if names else {}
        groups = {name: found[self.sources[name]] for name in names}
        delimiter = table.delimited.delimiter if table.delimited else ","
        return notations.settle(groups, self.kinds, table.reading, delimiter, is_all=not max_rows)

    def _obvious(self, names: Sequence[str]) -> dict[str, Typing]:
        """For all the columns or none, since one may tell how to read another."""
        text = self.table.delimited
        if not text or text.delimiter == ";" or self.table.reading.decimal:
            return {}
        heads = dict(zip(text.names, zip(*text.head, strict=True), strict=False))
        found = {
            n: notations.obvious_typing(n, heads.get(self.sources[n], ()), self.kinds[n])
            for n in names
        }
        return {name: own for name, own in found.items() if own} if all(found.values()) else {}

    def check(self, finds_whole: bool) -> tuple[DataFrame, dict[str, Typing], list[str]] | None:
        open_names = [name for name, kind in self.kinds.items() if kind != "category"]
        typings = {name: Typing("category", "category") for name in self.kinds}
        typings |= self._obvious(open_names) or self._settle(open_names, _HEAD_ROWS)
        doubted = [name for name, typing in typings.items() if not typing.is_settled]
        for _ in range(3):
            if doubted:  # with those that may prove the decimal mark, or the order in dates
                is_open = any(typings[name].notation == "category" for name in doubted)
                is_open |= bool(self.table.delimited and self.table.delimited.delimiter != ",")
                try:
                    typings |= self._settle(open_names if is_open else doubted, None)
                except InputError:  # a line that is out of shape would be the better explanation
                    if self._spans_lines(self._look_over(self._marked({}), {}, False)):
                        return None
                    raise
            with ExitStack() as attempt:
                marked = self._marked(typings)
                marked = (
                    attempt.enter_context(derived_columns.cached(marked)) if self.keeper else marked
                )
                found = self._look_over(marked, typings, finds_whole)
                if self._spans_lines(found):
                    return None
                if doubted := [list(typings)[place] for place in found["strays"]]:
                    continue
                if self.keeper:
                    self.keeper.enter_context(attempt.pop_all())
            whole = {
                n: column(n).cast("long") for n, is_whole in found["whole"].items() if is_whole
            }
            rows = marked.where(F.col(STATUS).isNull())
            few = [name for name, count in found["levels"].items() if count <= levels.MAX_LEVELS]
            return rows.withColumns(whole) if whole else rows, typings, few
        raise InputError("The input changed while it was being read.")

    def _marked(self, typings: Mapping[str, Typing]) -> DataFrame:
        """The typed columns, and for each row the first of them whose typing it speaks against."""
        texts = [quoted(self.sources[name]) for name in typings]
        values = [
            f"{t.value(text)} AS __value{i}"
            for i, (t, text) in enumerate(zip(typings.values(), texts, strict=True))
        ]
        tests = (
            t.is_stray(text, f"__value{i}")
            for i, (t, text) in enumerate(zip(typings.values(), texts, strict=True))
        )
        strays = "".join(
            f"WHEN {test} THEN {place} " for place, test in enumerate(tests) if test != "false"
        )
        own = list(map(quoted, self.table.columns))
        has_gap = " OR ".join(f"{name} IS NULL" for name in own)
        is_total = f"CAST({own[0]} AS STRING) RLIKE r'{_TOTAL}' AND ({has_gap})"
        return self.table.lines.selectExpr("*", *values).selectExpr(
            *(f"__value{place} AS {quoted(name)}" for place, name in enumerate(typings)),
            *self.others,
            STATUS,
            f"CASE WHEN {STATUS} IS NOT NULL THEN CAST(NULL AS INT) {strays}END AS {_STRAYS}",
            f"{is_total if self.table.delimited else 'false'} AS {_IS_TOTAL}",
        )

    def _look_over(
        self, marked: DataFrame, typings: Mapping[str, Typing], finds_whole: bool
    ) -> dict[str, Any]:
        numbers = [n for n, t in typings.items() if finds_whole and t.kind == "number"]
        categories = [n for n, t in typings.items() if t.kind == "category"]
        is_row = f"FILTER (WHERE {STATUS} IS NULL)"
        wholes = (
            f"every({n} = rint({n}) AND abs({n}) < 9e15) {is_row}" for n in map(quoted, numbers)
        )
        counts = (f"approx_count_distinct({quoted(n)}, 0.2)" for n in categories)
        status = F.col(STATUS)
        found = (
            marked.agg(
                F.count_if(status == HEADER).alias("headers"),
                F.min(F.when(~status.isin(HEADER, ASIDE), status)).alias("broken"),
                F.count_if(_IS_TOTAL).alias("totals"),
                F.collect_set(_STRAYS).alias("strays"),
                F.expr(f"array({', '.join(wholes)})").alias("whole"),
                F.expr(f"array({', '.join(counts)})").alias("levels"),
            )
            .collect()[0]
            .asDict()
        )
        return found | {
            "whole": dict(zip(numbers, found["whole"], strict=True)),
            "levels": dict(zip(categories, found["levels"], strict=True)),
        }

    def _spans_lines(self, found: Mapping[str, Any]) -> bool:
        """Whether the file must be read again, allowing that. Any other misfit is refused."""
        if not (text := self.table.delimited):
            return False
        if found["broken"] and text.with_line_breaks():
            return True
        if found["broken"]:
            raise InputError(
                f"A line has more or fewer fields than the header: {found['broken'][:300]}"
            )
        path, file_count = text.source.pattern, len(text.source.files)
        if text.header and found["headers"] < file_count:
            raise InputError(
                f"The headers of the files at {path} differ in their names or their order."
            )
        if 0 < found["totals"] <= file_count:
            raise InputError(f"{path} has a row of totals among its rows. Remove it.")
        return False
