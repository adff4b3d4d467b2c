"""This module cleans values as a job does when it reads a file, for models that jobs fitted."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import cache, cached_property
from typing import Any, NoReturn

import numpy as np

from sparkml_course.data.columns.features_from_python import as_arrow, holds_objects, is_text
from sparkml_course.data.columns.schema import Feature
from sparkml_course.data.columns.spelling import MISSING_MARKERS, LevelMatcher
from sparkml_course.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")


class ColumnCleaner:
    """A column cleaner trims text, reads missing markers, and matches the known levels."""

    def __init__(self, feature: Feature, levels: Sequence[str]) -> None:
        self._feature, self._levels, self._level_matcher = feature, levels, LevelMatcher(levels)

    def value(self, value: Any) -> Any:
        """Return one cleaned value, or None if it is missing."""
        if isinstance(value, str):
            text = value.strip()
            return None if text.upper() in MISSING_MARKERS else self._level_matcher(text)
        if self._feature.kind != "category":
            return value
        value = value.item() if isinstance(value, np.generic) else value
        return self._level_of(value) if isinstance(value, int | float) else value

    def column(self, values: Any) -> Any:
        """Return a cleaned column. Each distinct text is cleaned only once."""
        if self._feature.kind == "vector" or np.isscalar(values) or values is None:
            return values
        if holds_objects(values):
            clean_text = cache(self.value)
            return [clean_text(v) if isinstance(v, str) else self.value(v) for v in values]
        array = as_arrow(values)
        if not (is_text(array) or self._feature.kind == "category"):
            return array
        encoded = array.dictionary_encode()
        return as_arrow(list(map(self.value, encoded.dictionary.to_pylist()))).take(encoded.indices)

    @cached_property
    def _levels_by_value(self) -> dict[Decimal | str, list[str]]:
        """The levels that spell each number or boolean, such as "007" and "7.0" for 7."""
        levels: dict[Decimal | str, list[str]] = defaultdict(list)
        for level in self._levels:
            if _NUMBER.fullmatch(level):
                levels[Decimal(level)].append(level)
            elif level.lower() in ("true", "false"):
                levels[level.lower()].append(level)
        return dict(levels)

    def _level_of(self, value: float) -> Any:
        """Return the level that a reader such as pandas' turned into this number or boolean."""
        if isinstance(value, float) and not abs(value) < 2**53:  # NaN, or digits were lost
            return None if math.isnan(value) else self._refuse(value, "")
        key = str(value).lower() if isinstance(value, bool) else Decimal(str(value))
        matches = self._levels_by_value.get(key, [])
        if len(matches) > 1:
            self._refuse(value, f", which may be {matches[0]!r} or {matches[1]!r}")
        if not matches and not any(type(known) is type(key) for known in self._levels_by_value):
            self._refuse(value, ", and none of its levels is of that kind")
        return matches[0] if matches else str(value)

    def _refuse(self, value: float, reason: str) -> NoReturn:
        raise InputError(
            f"Column '{self._feature.name}' must hold text, as in training: it holds the "
            f"{type(value).__name__} {value}{reason}. Give the text itself."
        )
