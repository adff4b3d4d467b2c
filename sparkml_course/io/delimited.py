"""CSV and its kin as columns of text. The head of the file tells the dialect and the header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import clevercsv
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.engine.frames.columns import column
from sparkml_course.engine.runtime import files
from sparkml_course.errors import InputError
from sparkml_course.io.layout import Source
from sparkml_course.io.reading import Reading

# Null in a row of data; or else the header, a title or empty row, or a line of the wrong width.
STATUS = "__sparkml_course_status"
HEADER, ASIDE = "\0header", "\0aside"

_HEAD_LINES, _SNIFFED_CHARACTERS = 200, 20_000
_MAX_COLUMNS = 20_000
_BROKEN = "__sparkml_course_broken"


@dataclass(frozen=True)
class Delimited:
    source: Source
    encoding: str
    delimiter: str
    quote: str
    above: Sequence[Sequence[str]]
    header: Sequence[str] | None  # as in the file
    names: Sequence[str]
    has_line_breaks: bool
    head: Sequence[Sequence[str]]  # the first rows of data

    def lines(self) -> DataFrame:
        """Every record, with its `STATUS`."""
        cells = [f"__cell{place}" for place in range(len(self.names))]
        frame = self.source.read.csv(
            self.source.pattern,
            ", ".join(f"{name} STRING" for name in (*cells, _BROKEN)),
            sep=self.delimiter,
            quote=self.quote,
            escape='"',
            encoding=self.encoding,
            multiLine=self.has_line_breaks,
            unescapedQuoteHandling="RAISE_ERROR" if self.has_line_breaks else None,
            ignoreLeadingWhiteSpace=True,
            ignoreTrailingWhiteSpace=True,
            columnNameOfCorruptRecord=_BROKEN,
            maxColumns=2 * _MAX_COLUMNS,
        )
        status = F.col(_BROKEN)
        known = [(record, ASIDE) for record in self.above] + [(self.header, HEADER)] * bool(
            self.header
        )
        for record, name in known:
            status = F.when(_is_record(cells, record or ()), name).otherwise(status)
        # Reading every column here also makes Spark count each line's fields, which it would skip.
        status = F.when(F.expr(f"coalesce({', '.join(cells)}) IS NULL"), ASIDE).otherwise(status)
        # Spark's optimiser takes exponential time to reason about a filter on many renamed columns.
        # It leaves alone what is not deterministic.
        frame = frame.withColumn(STATUS, F.when(F.spark_partition_id() >= 0, status))
        own = dict(zip(cells, self.names, strict=True))
        frame = frame.drop(_BROKEN)
        return frame.toDF(*(own.get(name, name) for name in frame.columns))

    def with_line_breaks(self) -> Delimited | None:
        """Allowing them keeps Spark from splitting a file, so only if a line ends inside quotes."""
        if self.has_line_breaks or not self.quote:
            return None
        mark = re.escape(self.delimiter)
        field = f'(?: *+"(?:[^"]++|"")*+"[^{mark}]*+|(?! *+")[^{mark}]*+)'
        is_open = column("value").rlike(f'^(?:{field}{mark})*+ *+"(?:[^"]++|"")*+$')
        found = (
            self.source.read.text(self.source.pattern)
            .where(column("value").contains('"') & is_open)
            .take(1)
        )
        return replace(self, has_line_breaks=True) if found else None


def _is_record(cells: Sequence[str], record: Sequence[str]) -> F.Column:
    """Letter case and a byte-order mark aside. One cell rules out nearly every row."""
    texts = [cell.strip() for cell in record[: len(cells)]]
    texts += [""] * (len(cells) - len(texts))
    bare, edge = (re.escape(text.strip('" ')) for text in texts), '[\ufeff "]*'
    patterns = [f"(?iu)^{edge}{text}{edge}$" for text in bare]
    row = F.expr(f"array({', '.join(cells)})")
    matches = F.zip_with(row, F.lit(patterns), lambda c, p: F.rlike(F.nvl(c, F.lit("")), p))
    place = max(range(len(texts)), key=lambda place: (bool(texts[place]), place))
    return F.col(cells[place]).rlike(patterns[place]) & F.array_min(matches)


def open_delimited(source: Source, reading: Reading) -> Delimited:
    spark, path = source.spark, source.pattern
    encoding = reading.encoding or "utf-8"
    is_wide = encoding == "utf-16"  # whose line ends Spark finds only when it reads a file whole
    reader = spark.read.options(sep="\x1f", quote="", encoding=encoding, multiLine=is_wide)
    head = reader.csv(files.literal(source.files[0]), "line STRING").take(_HEAD_LINES)
    lines = [(row.line or "").lstrip("\ufeff") + "\n" for row in head]
    if not (text := "".join(lines)).strip():
        raise InputError(f"{path} is empty.")
    if text.count("\0") > len(text) / 4 or ("\ufffd" in text and not reading.encoding):
        raise InputError(
            f"{path} is not {encoding.upper()} text. Give --encoding or --input-format."
        )
    sniffed = text[: text.rfind("\n", 0, max(_SNIFFED_CHARACTERS, 8 * len(lines[-1]))) + 1]
    dialect = clevercsv.Sniffer().sniff(re.sub("['\0]", "", sniffed), delimiters=list(",;\t|"))
    delimiter = (dialect and dialect.delimiter) or ","
    quote = "" if dialect and not dialect.quotechar and _opens_wrongly(lines, delimiter) else '"'
    quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    try:
        # The limit is the whole process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        parsed = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
        records = [record for record in parsed if "".join(record).strip()]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as delimited text: {error}.") from None
    if not records:
        raise InputError(f"{path} is empty.")
    above, header, names = _find_header(path, records, reading)
    head_rows = [r for r in records[len(above) + bool(header) :] if len(r) == len(names)]
    has_breaks = is_wide or any("\n" in cell for record in records for cell in record)
    found = Delimited(
        source,
        encoding,
        delimiter,
        quote,
        above,
        header,
        names,
        has_breaks,
        head_rows,
    )
    # With one column, the pieces of a broken record would not stand out.
    return (len(names) == 1 and found.with_line_breaks()) or found


def _opens_wrongly(lines: Sequence[str], delimiter: str) -> bool:
    """Whether some field starts with a quote that does not end it, as in unquoted prose."""
    cells = (cell.strip() for line in lines for cell in line.split(delimiter))
    return delimiter == "\t" and any(c.startswith('"') and not c.endswith('"') for c in cells)


def _find_header(
    path: str, records: list[list[str]], reading: Reading
) -> tuple[list[list[str]], list[str] | None, list[str]]:
    widths = Counter(map(len, records[reading.skip_rows or 0 :]))
    if not widths:
        raise InputError(f"{path} has no rows after the first {reading.skip_rows}.")
    width = max(widths, key=lambda size: (widths[size], size))
    if width > _MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, and the limit is {_MAX_COLUMNS:,}.")
    if reading.columns:
        if len(reading.columns) != width:
            raise InputError(
                f"--columns has {len(reading.columns)} names, and {path} has {width} columns."
            )
        return records[: reading.skip_rows or 0], None, _checked(path, list(reading.columns))
    start = reading.skip_rows
    if start is None:
        used = sum(
            any(map(str.strip, cells))
            for cells in zip(*(r for r in records if len(r) == width), strict=True)
        )
        is_full = (len(r) == width and 2 * sum(map(bool, r)) > used - (not r[0]) for r in records)
        start = next((place for place, fits in enumerate(is_full) if fits), 0)
        _check_is_header(path, records, start, width)
    names = [cell.strip() or f"_c{place}" for place, cell in enumerate(records[start])]
    return records[:start], records[start], _checked(path, names)


def _check_is_header(path: str, records: list[list[str]], start: int, width: int) -> None:
    """A row of data shows itself by a fraction, or by a value that comes again below it."""
    header = records[start]
    below = [r for r in records[start + 1 :] if len(r) == width and r != records[start]]
    cells = [(place, cell.strip()) for place, cell in enumerate(header) if cell.strip()]
    numbers = [cell for _, cell in cells if re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell)]
    is_data = len(numbers) > len(cells) / 2 and numbers != list(map(str, range(len(numbers))))
    is_data |= any(
        cell == r[place].strip() for place, cell in cells if cell not in numbers for r in below
    )
    if is_data or (start and len(records[start - 1]) == width - 1 > 1) or len(header) != width:
        raise InputError(
            f"{', '.join(header)[:80]!r} in {path} is not clearly a header of {width} columns. "
            "Name the columns with --columns, or count the rows above the header in --skip-rows."
        )


def _checked(path: str, names: list[str]) -> list[str]:
    repeated, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(f"The header of {path} names '{repeated}' {count} times.")
    return names
