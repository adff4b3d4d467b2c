"""This module holds the options that a user may give for reading files."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkml_course.errors import InputError

CHOICES = {
    "format": ("csv", "json", "parquet", "orc", "libsvm", "table"),
    "decimal": (".", ","),
    "dates": ("day-first", "month-first", "serial", "numbers"),
    "spellings": ("same", "distinct"),
    "encoding": ("utf-8", "iso-8859-1", "utf-16"),
}


@dataclass(frozen=True)
class ReadOptions:
    """Read options settle what a file leaves ambiguous. `io.read` describes each of them.

    An option that is None is inferred from the file.
    """

    format: str | None = None
    columns: Sequence[str] | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    dates: str | None = None
    spellings: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{value!r} is none of {', '.join(map(repr, choices))}.")
