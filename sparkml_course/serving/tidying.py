"""Values as a job would have read them from a file, for the models that jobs fit."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import cache, cached_property
from typing import Any, NoReturn

import numpy as np

from sparkml_course.data.columns.record import as_arrow, holds_objects, is_text
from sparkml_course.data.columns.schema import Feature
from sparkml_course.data.columns.spelling import MISSING, Speller
from sparkml_course.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")


class Tidier:
    """Trims one column's text, and reads its missing markers and the spellings of its levels."""

    def __init__(self, feature: Feature, levels: Sequence[str]) -> None:
        self._feature, self._levels, self._speller = feature, levels, Speller(levels)

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return None if value.strip().upper() in MISSING else self._speller(value.strip())
        if self._feature.kind != "category":
            return value
        value = value.item() if isinstance(value, np.generic) else value
        return self._level_of(value) if isinstance(value, int | float) else value

    def column(self, values: Any) -> Any:
        if self._feature.kind == "vector" or np.isscalar(values) or values is None:
            return values
        if holds_objects(values):
            of_text = cache(self.value)
            return [of_text(v) if isinstance(v, str) else self.value(v) for v in values]
        array = as_arrow(values)
        if not (is_text(array) or self._feature.kind == "category"):
            return array
        coded = array.dictionary_encode()
        return as_arrow(list(map(self.value, coded.dictionary.to_pylist()))).take(coded.indices)

    @cached_property
    def _levels_by_value(self) -> dict[Decimal | str, list[str]]:
        found: dict[Decimal | str, list[str]] = defaultdict(list)
        for level in self._levels:
            if _NUMBER.fullmatch(level):
                found[Decimal(level)].append(level)
            elif level.lower() in ("true", "false"):
                found[level.lower()].append(level)
        return dict(found)

    def _level_of(self, value: float) -> Any:
        """Find the level that a reader such as pandas' made a number or a boolean of."""
        if isinstance(value, float) and not abs(value) < 2**53:  # NaN, or digits were lost
            return None if math.isnan(value) else self._refuse(value, "")
        key = str(value).lower() if isinstance(value, bool) else Decimal(str(value))
        found = self._levels_by_value.get(key, [])
        if len(found) > 1:
            self._refuse(value, f", which may be {found[0]!r} or {found[1]!r}")
        if not found and not any(type(known) is type(key) for known in self._levels_by_value):
            self._refuse(value, ", and none of its levels is of that kind")
        return found[0] if found else str(value)

    def _refuse(self, value: float, reason: str) -> NoReturn:
        raise InputError(
            f"Column '{self._feature.name}' must hold text, as in training: it holds the "
            f"{type(value).__name__} {value}{reason}. Give the text itself."
        )
