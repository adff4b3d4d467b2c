"""This module decides when two texts in a file are spellings of the same level."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping

from sparkml_course.errors import InputError

# The texts that stand for a missing value, in upper case.
MISSING_MARKERS = ("", "NA", "N/A", "#N/A", "NAN", "NULL", "?")

_MAX_TYPO_FRACTION = 0.2
_MIN_WORD_LENGTH = 3  # letter case often tells shorter codes apart


def _normalize(text: str) -> str:
    """Return the text without letter case, character width, a final stop or the zeros of 5.0."""
    return re.sub(r"(?<=\d)\.0+$|(?<=\w)\.$", "", unicodedata.normalize("NFKC", text).casefold())


def canonical_spellings(name: str, counts: Mapping[str, int], policy: str | None) -> dict[str, str]:
    """Return a map from each spelling that should change to the commonest spelling of its level.

    `counts` gives the rows of each text in the column `name`. With the `policy` "same", all
    variants of a text are merged; with "distinct", only those that Unicode makes equivalent. With
    None, a rare variant is taken for a typo, and a common one is an error.
    """
    variants = defaultdict(list)
    for level in sorted(counts, key=lambda level: (-counts[level], level)):
        key = unicodedata.normalize("NFC", level) if policy == "distinct" else _normalize(level)
        variants[key].append(level)
    changes: dict[str, str] = {}
    for key, (commonest, *others) in variants.items():
        composed = unicodedata.normalize("NFC", commonest)
        max_typos = max(1, _MAX_TYPO_FRACTION * counts[commonest])
        for other in others:
            is_typo = len(key) >= _MIN_WORD_LENGTH and counts[other] <= max_typos
            if not (policy or is_typo or unicodedata.normalize("NFC", other) == composed):
                raise InputError(
                    f"Column '{name}' holds both {commonest!r} and {other!r}. "
                    "Give --spellings same or --spellings distinct."
                )
        changes |= {level: composed for level in (commonest, *others) if level != composed}
    return changes


class LevelMatcher:
    """A level matcher maps a text to the known level of which it is a spelling.

    A text that matches no level, or several, is returned unchanged.
    """

    def __init__(self, levels: Iterable[str]) -> None:
        self._levels, self._by_normal_form = set(levels), defaultdict(list)
        for level in self._levels:
            self._by_normal_form[_normalize(level)].append(level)

    def __call__(self, text: str) -> str:
        matches = [] if text in self._levels else self._by_normal_form.get(_normalize(text), [])
        return matches[0] if len(matches) == 1 else text
