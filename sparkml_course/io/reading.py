"""What the user has said about the files."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkml_course.errors import InputError

CHOICES = {
    "form": ("csv", "json", "parquet", "orc", "libsvm", "table"),
    "decimal": (".", ","),
    "dates": ("day-first", "month-first", "serial", "numbers"),
    "spellings": ("same", "distinct"),
    "encoding": ("utf-8", "iso-8859-1", "utf-16"),
}


@dataclass(frozen=True)
class Reading:
    form: str | None = None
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
