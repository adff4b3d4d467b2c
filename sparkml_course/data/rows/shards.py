"""This module defines what a task receives: a shard's blocks, and a cache that lies beside them."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.numerics.hashing import uniform

_PARTITION_SEED = 0xDEA1


class Scratch:
    """A scratch caches named sequences beside one shard, from one pass to the next.

    An entry is never rewritten, and may be lost at any time, for example with its executor. A task
    must always be able to make it again. Dots in a name form a hierarchy: `a.b` lies under `a`.

    This base class caches nothing.
    """

    # Whether entries are the very objects that were cached, which a task may then update in place.
    is_in_memory = False

    def find(self, name: str) -> Iterable[Any] | None:
        """Return the entry called `name`, or None if it was never made or has been lost."""
        return None

    def cache[B](self, name: str, make: Callable[[], Iterable[B]]) -> Iterable[B]:
        """Return the entry called `name`, first making it with `make` if it is absent."""
        return make()

    def drop(self, name: str, except_under: str | None = None) -> None:
        """Remove the entry `name` and those under it, except those under `except_under`."""


class MemoryScratch(Scratch):
    """A memory scratch holds its entries as lists in this process."""

    is_in_memory = True

    def __init__(self) -> None:
        self._entries: dict[str, list[Any]] = {}

    def find(self, name: str) -> Iterable[Any] | None:
        return self._entries.get(name)

    def cache[B](self, name: str, make: Callable[[], Iterable[B]]) -> Iterable[B]:
        if name not in self._entries:
            self._entries[name] = list(make())
        return self._entries[name]

    def drop(self, name: str, except_under: str | None = None) -> None:
        for entry in [entry for entry in self._entries if f"{entry}.".startswith(f"{name}.")]:
            if not (except_under and entry.startswith(f"{except_under}.")):
                del self._entries[entry]


@dataclass(frozen=True)
class Shard[B]:
    """A shard is the part of the rows that one task reads. Iterating over it gives its blocks."""

    blocks: Iterable[B]  # may be an iterator, so read it only once
    scratch: Scratch

    def __iter__(self) -> Iterator[B]:
        return iter(self.blocks)


def private_view(slot: str) -> Callable[[Shard[Any]], Shard[Any]]:
    """Return a view that gives a new user of this slot its own part of each shard's scratch."""
    return partial(_with_private_scratch, f"{slot}.{uuid.uuid4().hex[:8]}")


def _with_private_scratch[B](prefix: str, shard: Shard[B]) -> Shard[B]:
    return Shard(shard.blocks, _PrivateScratch(shard.scratch, prefix))


class _PrivateScratch(Scratch):
    """A private scratch puts one user's entries under the prefix `<slot>.<user>` of a shared one.

    Making an entry drops those of the slot's earlier users, which bounds the space in use.
    """

    def __init__(self, shared: Scratch, prefix: str) -> None:
        self._shared, self._prefix, self.is_in_memory = shared, prefix, shared.is_in_memory

    def find(self, name: str) -> Iterable[Any] | None:
        return self._shared.find(f"{self._prefix}.{name}")

    def cache[B](self, name: str, make: Callable[[], Iterable[B]]) -> Iterable[B]:
        if (entry := self.find(name)) is not None:
            return entry
        self._shared.drop(self._prefix.partition(".")[0], self._prefix)
        return self._shared.cache(f"{self._prefix}.{name}", make)

    def drop(self, name: str, except_under: str | None = None) -> None:
        prefix = self._prefix
        self._shared.drop(f"{prefix}.{name}", except_under and f"{prefix}.{except_under}")


def partition_blocks(ranks: int, blocks: Iterable[Any]) -> Iterator[tuple[list[int], Any]]:
    """Split each block among `ranks` groups by a hash of the rows' keys, as a `Partitioner` does.

    Hashing evens out the load, and mixes source partitions that are not alike. Every rank gets a
    piece of every block, even if that piece is empty.
    """
    for block in blocks:
        if ranks == 1:
            yield [0], block
            continue
        row_ranks = (uniform(block.key, _PARTITION_SEED) * ranks).astype(np.int32)
        for rank in range(ranks):
            yield [rank], block.take(np.flatnonzero(row_ranks == rank))


def drain[B](blocks: list[B]) -> Iterator[B]:
    """Yield the blocks, last first, and remove each from the list so that it can be freed."""
    while blocks:
        yield blocks.pop()
