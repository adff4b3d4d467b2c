"""This module checks that slots and levels come in the order that a model was fitted on.

Names that training did not have prove nothing, since columns may be renamed. Only the names that
both sides have are compared.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from sparkml_course.errors import InputError


def check_name_order(subject: str, fitted: Sequence[str], given: Sequence[str]) -> None:
    """Refuse names that have swapped order. `subject` begins the error message.

    A shift is allowed: (y2022, y2023) may well have become (y2023, y2024).
    """
    for (one, _, later), (other, _, earlier) in pairwise(_common_names(fitted, given)):
        if later > earlier:
            raise InputError(
                f"{subject} has '{other}' before '{one}', but the model was fitted with '{one}' "
                f"before '{other}'. Put them in the order of training: {_listed(fitted)}."
            )


def check_level_order(subject: str, fitted: Sequence[str], given: Sequence[str]) -> None:
    """Refuse a level that has another index than it had in training."""
    for level, old, new in _common_names(fitted, given):
        if old != new:
            raise InputError(
                f"{subject} has '{level}' at index {new}, but the model was fitted with it at "
                f"index {old}: the order was {_listed(fitted)}, and is now {_listed(given)}. Use "
                "the same fitted indexer and encoder as in training."
            )


def _common_names(fitted: Sequence[str], given: Sequence[str]) -> list[tuple[str, int, int]]:
    """Return (name, fitted index, given index) for each name that both sides have just once.

    The names are in the fitted order. The list is empty if the two sides are equal.
    """
    if not (fitted and given) or tuple(fitted) == tuple(given):
        return []
    old, new = _unique_indices(fitted), _unique_indices(given)
    return [(name, index, new[name]) for name, index in old.items() if name in new]


def _unique_indices(names: Sequence[str]) -> dict[str, int]:
    counts = Counter(names)
    return {name: index for index, name in enumerate(names) if counts[name] == 1}


def _listed(names: Sequence[str]) -> str:
    return f"({', '.join(names[:10])}{', ...' * (len(names) > 10)})"
