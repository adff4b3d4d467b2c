"""This module reads CSV and other delimited files as columns of text.

The driver detects the delimiter, the quoting and the header from the first lines of the first
file. Spark's CSV reader then parses all the files on the executors.
"""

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
from sparkml_course.io.read_options import ReadOptions
from sparkml_course.io.source import FileSource

# This column is null in a row of data. It holds HEADER in a header, SKIPPED in a title or an empty
# row, and the line itself where that has the wrong number of fields.
STATUS = "__sparkml_course_status"
HEADER, SKIPPED = "\0header", "\0skipped"

_HEAD_LINES, _SNIFFED_CHARACTERS = 200, 20_000
_MAX_COLUMNS = 20_000
_MALFORMED = "__sparkml_course_malformed"


@dataclass(frozen=True)
class DelimitedFile:
    """A delimited file holds the dialect and the header that were detected for an input."""

    source: FileSource
    encoding: str
    delimiter: str
    quote: str  # empty if fields are never quoted
    preamble: Sequence[Sequence[str]]  # the records above the header, such as titles
    header: Sequence[str] | None  # as written in the file
    names: Sequence[str]
    is_multiline: bool  # whether a quoted field may hold line breaks
    head: Sequence[Sequence[str]]  # the first rows of data

    def records(self) -> DataFrame:
        """Return every record as columns of text, with its `STATUS`."""
        cells = [f"__cell{index}" for index in range(len(self.names))]
        frame = self.source.reader.csv(
            self.source.pattern,
            ", ".join(f"{name} STRING" for name in (*cells, _MALFORMED)),
            sep=self.delimiter,
            quote=self.quote,
            escape='"',
            encoding=self.encoding,
            multiLine=self.is_multiline,
            unescapedQuoteHandling="RAISE_ERROR" if self.is_multiline else None,
            ignoreLeadingWhiteSpace=True,
            ignoreTrailingWhiteSpace=True,
            columnNameOfCorruptRecord=_MALFORMED,
            maxColumns=2 * _MAX_COLUMNS,
        )
        status = F.col(_MALFORMED)
        for record in self.preamble:
            status = F.when(_equals_record(cells, record), SKIPPED).otherwise(status)
        if self.header:
            status = F.when(_equals_record(cells, self.header), HEADER).otherwise(status)
        # Reading every column here also makes Spark count each line's fields, which it would skip.
        status = F.when(F.expr(f"coalesce({', '.join(cells)}) IS NULL"), SKIPPED).otherwise(status)
        # Spark's optimiser takes exponential time to reason about a filter on many renamed columns.
        # It leaves a non-deterministic expression alone, so make this one look like that.
        frame = frame.withColumn(STATUS, F.when(F.spark_partition_id() >= 0, status))
        renamed = dict(zip(cells, self.names, strict=True))
        frame = frame.drop(_MALFORMED)
        return frame.toDF(*(renamed.get(name, name) for name in frame.columns))

    def as_multiline(self) -> DelimitedFile | None:
        """Return a copy that allows line breaks in fields, or None if that would change nothing.

        Spark cannot split such a file among tasks, so this first scans for a line that ends
        inside quotes.
        """
        if self.is_multiline or not self.quote:
            return None
        sep = re.escape(self.delimiter)
        field = f'(?: *+"(?:[^"]++|"")*+"[^{sep}]*+|(?! *+")[^{sep}]*+)'
        ends_in_quotes = column("value").rlike(f'^(?:{field}{sep})*+ *+"(?:[^"]++|"")*+$')
        lines = self.source.reader.text(self.source.pattern)
        unclosed = lines.where(column("value").contains('"') & ends_in_quotes).take(1)
        return replace(self, is_multiline=True) if unclosed else None


def _equals_record(cells: Sequence[str], record: Sequence[str]) -> F.Column:
    """Return whether a row equals `record`, ignoring letter case and a byte-order mark."""
    texts = [cell.strip() for cell in record[: len(cells)]]
    texts += [""] * (len(cells) - len(texts))
    escaped, padding = (re.escape(text.strip('" ')) for text in texts), '[\ufeff "]*'
    patterns = [f"(?iu)^{padding}{text}{padding}$" for text in escaped]
    row = F.expr(f"array({', '.join(cells)})")
    matches = F.zip_with(row, F.lit(patterns), lambda c, p: F.rlike(F.nvl(c, F.lit("")), p))
    # Testing one cell first rules out nearly every row cheaply.
    index = max(range(len(texts)), key=lambda index: (bool(texts[index]), index))
    return F.col(cells[index]).rlike(patterns[index]) & F.array_min(matches)


def open_delimited(source: FileSource, options: ReadOptions) -> DelimitedFile:
    """Detect the dialect and the header from the first lines of the first file."""
    path, encoding = source.pattern, options.encoding or "utf-8"
    is_utf16 = encoding == "utf-16"  # Spark finds its line ends only when it reads a file whole.
    reader = source.spark.read.options(sep="\x1f", quote="", encoding=encoding, multiLine=is_utf16)
    first_rows = reader.csv(files.escape_glob(source.files[0]), "line STRING").take(_HEAD_LINES)
    lines = [(row.line or "").lstrip("\ufeff") + "\n" for row in first_rows]
    if not (text := "".join(lines)).strip():
        raise InputError(f"{path} is empty.")
    if text.count("\0") > len(text) / 4 or ("\ufffd" in text and not options.encoding):
        raise InputError(
            f"{path} is not {encoding.upper()} text. Give --encoding or --input-format."
        )
    delimiter, quote = _detect_dialect(lines)
    records = _split_records(path, lines, delimiter, quote)
    preamble, header, names = _find_header(path, records, options)
    head = [r for r in records[len(preamble) + bool(header) :] if len(r) == len(names)]
    is_multiline = is_utf16 or any("\n" in cell for record in records for cell in record)
    file = DelimitedFile(
        source, encoding, delimiter, quote, preamble, header, names, is_multiline, head
    )
    # With one column, the pieces of a multi-line record would pass for whole rows, so check now.
    return (len(names) == 1 and file.as_multiline()) or file


def _detect_dialect(lines: Sequence[str]) -> tuple[str, str]:
    """Return the delimiter and the quote character, which is empty for unquoted prose."""
    text = "".join(lines)
    sample = text[: text.rfind("\n", 0, max(_SNIFFED_CHARACTERS, 8 * len(lines[-1]))) + 1]
    dialect = clevercsv.Sniffer().sniff(re.sub("['\0]", "", sample), delimiters=list(",;\t|"))
    delimiter = (dialect and dialect.delimiter) or ","
    # In tab-separated prose, a field may start with a quotation that it does not end with.
    cells = (cell.strip() for line in lines for cell in line.split(delimiter))
    is_prose = delimiter == "\t" and any(c.startswith('"') and not c.endswith('"') for c in cells)
    return delimiter, "" if is_prose and not dialect.quotechar else '"'


def _split_records(path: str, lines: Sequence[str], delimiter: str, quote: str) -> list[list[str]]:
    """Return the fields of each record that is not blank."""
    quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    try:
        # The whole process shares this limit, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
        parsed = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
        records = [record for record in parsed if "".join(record).strip()]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as delimited text: {error}.") from None
    if not records:
        raise InputError(f"{path} is empty.")
    return records


def _find_header(
    path: str, records: list[list[str]], options: ReadOptions
) -> tuple[list[list[str]], list[str] | None, list[str]]:
    """Return the records above the header, the header if there is one, and the column names."""
    widths = Counter(map(len, records[options.skip_rows or 0 :]))
    if not widths:
        raise InputError(f"{path} has no rows after the first {options.skip_rows}.")
    width = max(widths, key=lambda size: (widths[size], size))
    if width > _MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, and the limit is {_MAX_COLUMNS:,}.")
    if options.columns:
        if len(options.columns) != width:
            raise InputError(
                f"--columns has {len(options.columns)} names, and {path} has {width} columns."
            )
        return records[: options.skip_rows or 0], None, _check_unique(path, list(options.columns))
    start = options.skip_rows
    if start is None:
        # The header is the first record to fill over half of the columns in use. A title does not.
        columns = zip(*(r for r in records if len(r) == width), strict=True)
        used = sum(any(map(str.strip, cells)) for cells in columns)
        is_full = (len(r) == width and 2 * sum(map(bool, r)) > used - (not r[0]) for r in records)
        start = next((index for index, fits in enumerate(is_full) if fits), 0)
        _check_is_header(path, records, start, width)
    names = [cell.strip() or f"_c{index}" for index, cell in enumerate(records[start])]
    return records[:start], records[start], _check_unique(path, names)


def _check_is_header(path: str, records: list[list[str]], start: int, width: int) -> None:
    """Refuse a header that may be a row of data, or that does not match the other rows' width.

    A row of data is mostly numbers (other than 0, 1, 2...), or has a text that recurs below it.
    """
    header = records[start]
    below = [r for r in records[start + 1 :] if len(r) == width and r != records[start]]
    cells = [(index, cell.strip()) for index, cell in enumerate(header) if cell.strip()]
    numbers = [cell for _, cell in cells if re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell)]
    is_data = len(numbers) > len(cells) / 2 and numbers != list(map(str, range(len(numbers))))
    is_data |= any(
        cell == r[index].strip() for index, cell in cells if cell not in numbers for r in below
    )
    if is_data or (start and len(records[start - 1]) == width - 1 > 1) or len(header) != width:
        raise InputError(
            f"{', '.join(header)[:80]!r} in {path} is not clearly a header of {width} columns. "
            "Name the columns with --columns, or count the rows above the header in --skip-rows."
        )


def _check_unique(path: str, names: list[str]) -> list[str]:
    repeated, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(f"The header of {path} names '{repeated}' {count} times.")
    return names
