"""This module splits large buffers into chunks, so that no JVM holds several whole copies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

CHUNK_BYTES = 4 << 20


def split(buffer: Any) -> Iterator[tuple[int, bytes]]:
    """Yield each chunk of a buffer with its offset. An empty buffer yields one empty chunk."""
    view = memoryview(buffer)
    for start in range(0, len(view) or 1, CHUNK_BYTES):
        yield start, bytes(view[start : start + CHUNK_BYTES])


def join(tables: Iterable[Any]) -> Iterator[bytes]:
    """Return the reassembled buffers, in the order of their numbers.

    The Arrow tables have the columns `buffer`, `start` and `bytes`, and their rows may be in any
    order.
    """
    chunks: dict[int, dict[int, bytes]] = defaultdict(dict)
    for row in (*table.to_pylist() for table in tables):
        chunks[row["buffer"]][row["start"]] = row["bytes"]
    return (b"".join(c for _, c in sorted(chunks.pop(n).items())) for n in sorted(chunks))
