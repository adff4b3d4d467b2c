"""This module holds an opened input, and converts its text columns to typed ones.

The types are guessed from the first rows. One pass then checks them on every value, and fills the
cache if there is one. Only a column that fails the check is inferred again from all its values,
which takes one more pass, and is then checked again.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import column, find_field, quoted
from sparkml_course.errors import InputError
from sparkml_course.io import inference, levels
from sparkml_course.io.delimited import HEADER, SKIPPED, STATUS, DelimitedFile
from sparkml_course.io.inference import ColumnType
from sparkml_course.io.read_options import ReadOptions

_HEAD_ROWS = 1000
_MISMATCH, _IS_TOTAL = "__sparkml_course_mismatch", "__sparkml_course_is_total"
_TOTAL = r"(?i)^\s*(grand |sub)?(total|sum)s?:?\s*$"


class TypedRows(NamedTuple):
    """Typed rows are the result of `Table.parse`, with the kind of each column."""

    rows: DataFrame
    kinds: dict[str, str | None]  # None where a column keeps the type that the file gives it


@dataclass(frozen=True)
class Table:
    """A table is an opened input whose text columns have not been parsed yet."""

    records: DataFrame  # as in the file; CSV and JSON also have a STATUS column
    options: ReadOptions
    delimited: DelimitedFile | None = None
    width: int | None = None  # the size of a LIBSVM file's vectors

    @property
    def columns(self) -> list[str]:
        """The names of the input's columns."""
        return [name for name in self.records.columns if name != STATUS]

    @property
    def named_columns(self) -> list[str]:
        """The columns whose header is not blank, as it is for the row numbers that pandas saves."""
        return [n for i, n in enumerate(self.columns) if not self.delimited or n != f"_c{i}"]

    def resolve(self, names: Sequence[str]) -> list[str]:
        """Return the names in the input's own letter case, and refuse one that it lacks."""
        schema = self.records.drop(STATUS).schema
        return [find_field(schema, name).name for name in names]

    def is_text(self, name: str) -> bool:
        """Return whether a column needs parsing, as the strings of CSV and JSON do."""
        schema = self.records.schema
        return STATUS in schema.names and schema[name].dataType.typeName() == "string"

    def parse(
        self,
        kinds: Mapping[str, str | None],
        *,
        cache_scope: ExitStack | None = None,
        known_levels: Mapping[str, Sequence[str]] | None = None,
        passthrough: Mapping[str, str] | None = None,
        infer_integers: bool = False,
    ) -> TypedRows:
        """Return the columns that `kinds` names, each as that kind, or as inferred for None.

        With a `cache_scope`, the rows stay in Spark's cache until that stack closes.
        `known_levels` are a model's levels, to which other spellings are mapped. `passthrough`
        gives new names under which columns are also kept unparsed. With `infer_integers`, a
        column of whole numbers becomes `long`.
        """
        sources = dict(zip(kinds, self.resolve(list(kinds)), strict=True))
        texts = {n: kinds[n] for n in kinds if self.is_text(sources[n]) and kinds[n] != "vector"}
        passthrough = passthrough or {}
        unparsed = [
            f"CAST({quoted(sources[name])} AS STRING) AS {quoted(name)}"
            if kind == "category"
            else f"{quoted(sources[name])} AS {quoted(name)}"
            for name, kind in kinds.items()
            if name not in texts
        ] + [f"{quoted(old)} AS {quoted(new)}" for old, new in passthrough.items()]
        outputs = list(map(quoted, (*kinds, *passthrough.values())))
        if STATUS not in self.records.columns:
            rows = self.records.selectExpr(*unparsed).selectExpr(*outputs)
            rows = cache_scope.enter_context(derived_columns.cached(rows)) if cache_scope else rows
            return TypedRows(rows, dict(kinds))
        parser = _TextParser(self, sources, texts, unparsed, cache_scope, infer_integers)
        while (parsed := parser.parse()) is None:
            assert self.delimited is not None
            multiline = replace(self.delimited, is_multiline=True)
            table = replace(self, records=multiline.records(), delimited=multiline)
            parser = replace(parser, table=table)
        rows, types, categories = parsed
        rows = levels.normalize_spellings(rows, categories, known_levels, self.options)
        inferred = {name: column_type.kind for name, column_type in types.items()}
        return TypedRows(rows.selectExpr(*outputs), {**kinds, **inferred})


class _Scan(NamedTuple):
    """A scan holds what one checking pass over all the records found."""

    header_count: int
    malformed_line: str | None  # one of the lines with the wrong number of fields
    totals_count: int  # of rows that look like a spreadsheet's row of totals
    mismatched: list[str]  # the columns in which some value contradicts the type
    integers: list[str]  # the columns that hold only whole numbers
    categories: list[str]  # the categories with few enough levels to compare their spellings


@dataclass(frozen=True)
class _TextParser:
    """A text parser guesses, checks and applies the types for one call of `Table.parse`."""

    table: Table
    sources: dict[str, str]  # each column's name in the file
    kinds: dict[str, str | None]  # the kind asked of each text column, or None
    unparsed: list[str]  # SQL for the other output columns
    cache_scope: ExitStack | None
    infer_integers: bool

    def parse(self) -> tuple[DataFrame, dict[str, ColumnType], list[str]] | None:
        """Return the typed rows, their types, and the categories whose spellings need checking.

        Return None if records span lines, so that the file must be read again to allow that.
        """
        names = [name for name, kind in self.kinds.items() if kind != "category"]
        types = {name: ColumnType("category", "category") for name in self.kinds}
        types |= self._obvious_types(names) or self._infer_types(names, _HEAD_ROWS)
        uncertain = [name for name in types if not types[name].is_certain]
        for _ in range(3):
            if uncertain:
                # Another column may show the decimal mark, or the order of day and month.
                needs_all = any(types[name].text_format == "category" for name in uncertain)
                needs_all |= self._delimiter != ","
                try:
                    types |= self._infer_types(names if needs_all else uncertain, None)
                except InputError:  # A malformed line would be the better explanation.
                    if self._needs_multiline(self._scan(self._convert({}), {})):
                        return None
                    raise
            with ExitStack() as attempt:
                converted = self._convert(types)
                if self.cache_scope:
                    converted = attempt.enter_context(derived_columns.cached(converted))
                scan = self._scan(converted, types)
                if self._needs_multiline(scan):
                    return None
                if uncertain := scan.mismatched:
                    continue
                if self.cache_scope:
                    self.cache_scope.enter_context(attempt.pop_all())
            rows = converted.where(F.col(STATUS).isNull())
            integers = {name: column(name).cast("long") for name in scan.integers}
            return rows.withColumns(integers) if integers else rows, types, scan.categories
        raise InputError("The input changed while it was being read.")

    @property
    def _delimiter(self) -> str:
        return self.table.delimited.delimiter if self.table.delimited else ","

    def _obvious_types(self, names: Sequence[str]) -> dict[str, ColumnType]:
        """Return the types that the first rows make obvious, without a Spark job.

        It gives every column's type or none, since one column may show how to read another.
        """
        file = self.table.delimited
        if not file or file.delimiter == ";" or self.table.options.decimal:
            return {}
        heads = dict(zip(file.names, zip(*file.head, strict=True), strict=False))
        types = {
            name: inference.obvious_type(name, heads.get(self.sources[name], ()), self.kinds[name])
            for name in names
        }
        return {name: t for name, t in types.items() if t} if all(types.values()) else {}

    def _infer_types(self, names: Sequence[str], max_rows: int | None) -> dict[str, ColumnType]:
        """Infer the named columns' types from the first `max_rows` rows, or from all of them."""
        rows, options = self.table.records.where(F.col(STATUS).isNull()), self.table.options
        rows = rows.limit(max_rows) if max_rows else rows
        groups = inference.group_values(rows, [self.sources[n] for n in names]) if names else {}
        columns = {name: groups[self.sources[name]] for name in names}
        return inference.infer_types(columns, self.kinds, options, self._delimiter, not max_rows)

    def _convert(self, types: Mapping[str, ColumnType]) -> DataFrame:
        """Return every record with its typed columns, and with the markers that `_scan` reads.

        `_MISMATCH` is the index of the first column whose type the record contradicts.
        """
        values, cases = [], ""
        for index, (name, column_type) in enumerate(types.items()):
            text = quoted(self.sources[name])
            values.append(f"{column_type.value(text)} AS __value{index}")
            if (test := column_type.is_mismatch(text, f"__value{index}")) != "false":
                cases += f"WHEN {test} THEN {index} "
        names = list(map(quoted, self.table.columns))
        has_missing = " OR ".join(f"{name} IS NULL" for name in names)
        is_total = f"CAST({names[0]} AS STRING) RLIKE r'{_TOTAL}' AND ({has_missing})"
        return self.table.records.selectExpr("*", *values).selectExpr(
            *(f"__value{index} AS {quoted(name)}" for index, name in enumerate(types)),
            *self.unparsed,
            STATUS,
            f"CASE WHEN {STATUS} IS NOT NULL THEN CAST(NULL AS INT) {cases}END AS {_MISMATCH}",
            f"{is_total if self.table.delimited else 'false'} AS {_IS_TOTAL}",
        )

    def _scan(self, converted: DataFrame, types: Mapping[str, ColumnType]) -> _Scan:
        """Check every converted record, in one pass."""
        numbers = [n for n, t in types.items() if self.infer_integers and t.kind == "number"]
        categories = [n for n, t in types.items() if t.kind == "category"]
        is_whole = "every({0} = rint({0}) AND abs({0}) < 9e15) FILTER (WHERE {1} IS NULL)"
        whole_tests = (is_whole.format(quoted(name), STATUS) for name in numbers)
        level_counts = (f"approx_count_distinct({quoted(name)}, 0.2)" for name in categories)
        status = F.col(STATUS)
        headers, malformed, totals, mismatches, are_whole, counts = converted.agg(
            F.count_if(status == HEADER),
            F.min(F.when(~status.isin(HEADER, SKIPPED), status)),
            F.count_if(_IS_TOTAL),
            F.collect_set(_MISMATCH),
            F.expr(f"array({', '.join(whole_tests)})"),
            F.expr(f"array({', '.join(level_counts)})"),
        ).collect()[0]
        mismatched = [list(types)[index] for index in mismatches]
        integers = list(compress(numbers, are_whole))
        few_levels = list(compress(categories, (count <= levels.MAX_LEVELS for count in counts)))
        return _Scan(headers, malformed, totals, mismatched, integers, few_levels)

    def _needs_multiline(self, scan: _Scan) -> bool:
        """Return whether records span lines, and refuse any other fault in the file's layout."""
        if not (file := self.table.delimited):
            return False
        if scan.malformed_line and file.as_multiline():
            return True
        if scan.malformed_line:
            raise InputError(
                f"A line has more or fewer fields than the header: {scan.malformed_line[:300]}"
            )
        path, file_count = file.source.pattern, len(file.source.files)
        if file.header and scan.header_count < file_count:
            raise InputError(
                f"The headers of the files at {path} differ in their names or their order."
            )
        if 0 < scan.totals_count <= file_count:
            raise InputError(f"{path} has a row of totals among its rows. Remove it.")
        return False
