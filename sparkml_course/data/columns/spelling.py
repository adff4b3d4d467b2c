"""When two texts in a file are the same level."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping

from sparkml_course.errors import InputError

MISSING = ("", "NA", "N/A", "#N/A", "NAN", "NULL", "?")

_RARE_SHARE = 0.2
_MIN_WORD = 3  # letter case often tells shorter codes apart


def _gist(text: str) -> str:
    """Without letter case, width, a full stop, or the zeros of 5.0."""
    return re.sub(r"(?<=\d)\.0+$|(?<=\w)\.$", "", unicodedata.normalize("NFKC", text).casefold())


def usual_spellings(name: str, counts: Mapping[str, int], ruling: str | None) -> dict[str, str]:
    """What to read in place of each rare spelling of a level."""
    families = defaultdict(list)
    for level in sorted(counts, key=lambda level: (-counts[level], level)):
        families[
            unicodedata.normalize("NFC", level) if ruling == "distinct" else _gist(level)
        ].append(level)
    changes: dict[str, str] = {}
    for gist, (usual, *others) in families.items():
        composed = unicodedata.normalize("NFC", usual)
        for other in others:
            is_slip = len(gist) >= _MIN_WORD and counts[other] <= max(
                1, _RARE_SHARE * counts[usual]
            )
            if not (ruling or is_slip or unicodedata.normalize("NFC", other) == composed):
                raise InputError(
                    f"Column '{name}' holds both {usual!r} and {other!r}. Give --spellings same "
                    "or --spellings distinct."
                )
        changes |= {level: composed for level in (usual, *others) if level != composed}
    return changes


class Speller:
    """Gives the known level that a text spells, if there is just one; or else the text."""

    def __init__(self, levels: Iterable[str]) -> None:
        self._levels, self._by_gist = set(levels), defaultdict(list)
        for level in self._levels:
            self._by_gist[_gist(level)].append(level)

    def __call__(self, text: str) -> str:
        found = [] if text in self._levels else self._by_gist.get(_gist(text), [])
        return found[0] if len(found) == 1 else text
