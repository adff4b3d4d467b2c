"""Give each level of a category one spelling."""

import logging
from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_course.data.columns.spelling import Speller, usual_spellings
from sparkml_course.engine.frames.columns import column, quoted
from sparkml_course.errors import InputError
from sparkml_course.io.reading import Reading

_log = logging.getLogger(__name__)

MAX_LEVELS = 10_000  # past which a column is ids or free text, and is left as it is
_FEW_LEVELS, _LEVELS_PER_ROW = 20, 0.3  # likewise, in a small file


def tallies(rows: DataFrame, names: Sequence[str]) -> dict[str, dict[str, int]]:
    cells = rows.selectExpr(f"posexplode(array({', '.join(map(quoted, names))})) AS (place, level)")
    found: dict[str, dict[str, int]] = {name: {} for name in names}
    for place, level, count in cells.dropna().groupBy("place", "level").count().collect():
        found[names[place]][level] = count
    return found


def respelt(
    rows: DataFrame,
    names: Sequence[str],
    known: Mapping[str, Sequence[str]] | None,
    reading: Reading,
) -> DataFrame:
    """With `known` levels, from training, other spellings of them; else the file's commonest."""
    changes, ruling = {}, reading.spellings
    for name, counts in tallies(rows, names).items() if names else ():
        broken = next((level for level in counts if "\ufffd" in level), None)
        if broken and not reading.encoding:
            raise InputError(
                f"Column '{name}' holds {broken!r}, which is not UTF-8. Give --encoding."
            )
        if known is None:
            are_levels = len(counts) <= max(_FEW_LEVELS, _LEVELS_PER_ROW * sum(counts.values()))
            usual = usual_spellings(name, counts, ruling if are_levels else "distinct")
        else:
            speller = Speller(known.get(name, ()) if ruling != "distinct" else ())
            usual = {level: speller(level) for level in counts if speller(level) != level}
        if usual:
            _log.warning(
                "In '%s', %s",
                name,
                ", ".join(f"{a!r} is read as {b!r}" for a, b in list(usual.items())[:5]),
            )
            table = F.create_map(*(F.lit(text) for pair in usual.items() for text in pair))
            changes[name] = F.coalesce(F.try_element_at(table, column(name)), column(name))
    return rows.withColumns(changes) if changes else rows
