"""What a task is given: a shard's blocks, and a place beside them for what it has worked out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_course.numerics.hashing import uniform

_DEALING_SEED = 0xDEA1


class Scratch:
    """Named sequences that never change once made, and may be lost. This one keeps nothing."""

    is_in_memory = False  # if so, what is kept is the object itself, which may then change

    def find(self, name: str) -> Iterable[Any] | None:
        return None

    def keep[B](self, name: str, make: Callable[[], Iterable[B]]) -> Iterable[B]:
        """What is kept under `name`, which is made first if need be."""
        return make()

    def drop(self, name: str, sparing: str | None = None) -> None:
        """Forget `name` and the names under it, as `name.other` is, but those under `sparing`."""


class MemoryScratch(Scratch):
    is_in_memory = True

    def __init__(self) -> None:
        self._kept: dict[str, list[Any]] = {}

    def find(self, name: str) -> Iterable[Any] | None:
        return self._kept.get(name)

    def keep[B](self, name: str, make: Callable[[], Iterable[B]]) -> Iterable[B]:
        if name not in self._kept:
            self._kept[name] = list(make())
        return self._kept[name]

    def drop(self, name: str, sparing: str | None = None) -> None:
        for own in [own for own in self._kept if f"{own}.".startswith(f"{name}.")]:
            if not (sparing and own.startswith(f"{sparing}.")):
                del self._kept[own]


@dataclass(frozen=True)
class Shard[B]:
    blocks: Iterable[B]
    scratch: Scratch

    def __iter__(self) -> Iterator[B]:
        return iter(self.blocks)


def partition_blocks(hands: int, blocks: Iterable[Any]) -> Iterator[tuple[list[int], Any]]:
    """By the rows' keys, which evens out the load and mixes partitions that are not alike.

    Every hand gets a part of every block, if only an empty one.
    """
    for block in blocks:
        if hands == 1:
            yield [0], block
            continue
        owners = (uniform(block.key, _DEALING_SEED) * hands).astype(np.int32)
        for hand in range(hands):
            yield [hand], block.take(np.flatnonzero(owners == hand))


def drained[B](blocks: list[B]) -> Iterator[B]:
    """Empties the list as it goes, so that what is made of the blocks can take their memory."""
    while blocks:
        yield blocks.pop()
