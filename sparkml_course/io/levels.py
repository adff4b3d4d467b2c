"""This module gives each level of a category one spelling, such as `No` for `no` and `NO`."""

import logging
from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.columns.spelling import LevelMatcher, canonical_spellings
from sparkml_course.engine.frames.columns import column, quoted
from sparkml_course.errors import InputError
from sparkml_course.io.read_options import ReadOptions

_log = logging.getLogger(__name__)

# A column with more distinct values than this holds ids or free text, and is left as it is.
MAX_LEVELS = 10_000
# So does a column of a small file that exceeds both of these.
_FEW_LEVELS, _LEVELS_PER_ROW = 20, 0.3


def _count_levels(rows: DataFrame, names: Sequence[str]) -> dict[str, dict[str, int]]:
    """Return the number of rows that hold each level of each named column, in one pass."""
    cells = rows.selectExpr(f"posexplode(array({', '.join(map(quoted, names))})) AS (pos, level)")
    counts: dict[str, dict[str, int]] = {name: {} for name in names}
    for index, level, count in cells.dropna().groupBy("pos", "level").count().collect():
        counts[names[index]][level] = count
    return counts


def normalize_spellings(
    rows: DataFrame,
    names: Sequence[str],
    known_levels: Mapping[str, Sequence[str]] | None,
    options: ReadOptions,
) -> DataFrame:
    """Replace variant spellings in the named columns, and log a warning for each changed column.

    A variant becomes the level of `known_levels` (from training) that it spells. Without those,
    it becomes the file's most frequent spelling.
    """
    changes, policy = {}, options.spellings
    for name, counts in _count_levels(rows, names).items() if names else ():
        garbled = next((level for level in counts if "\ufffd" in level), None)
        if garbled and not options.encoding:
            raise InputError(
                f"Column '{name}' holds {garbled!r}, which is not UTF-8. Give --encoding."
            )
        if known_levels is None:
            are_levels = len(counts) <= max(_FEW_LEVELS, _LEVELS_PER_ROW * sum(counts.values()))
            replacements = canonical_spellings(name, counts, policy if are_levels else "distinct")
        else:
            matcher = LevelMatcher(known_levels.get(name, ()) if policy != "distinct" else ())
            replacements = {level: matcher(level) for level in counts if matcher(level) != level}
        if replacements:
            examples = [f"{old!r} is read as {new!r}" for old, new in replacements.items()]
            _log.warning("In '%s', %s", name, ", ".join(examples[:5]))
            lookup = F.create_map(*(F.lit(text) for pair in replacements.items() for text in pair))
            changes[name] = F.coalesce(F.try_element_at(lookup, column(name)), column(name))
    return rows.withColumns(changes) if changes else rows
