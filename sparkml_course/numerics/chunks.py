"""Large buffers as rows of a few megabytes, so that no JVM needs several copies of the whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

CHUNK_BYTES = 4 << 20


def cut(buffer: Any) -> Iterator[tuple[int, bytes]]:
    """Each chunk with its start. An empty buffer has one."""
    whole = memoryview(buffer)
    for start in range(0, len(whole) or 1, CHUNK_BYTES):
        yield start, bytes(whole[start : start + CHUNK_BYTES])


def joined(tables: Iterable[Any]) -> Iterator[bytes]:
    """The buffers in order, from Arrow tables of `buffer`, `start` and `bytes` in any order."""
    chunks: dict[int, dict[int, bytes]] = defaultdict(dict)
    for row in (row for table in tables for row in table.to_pylist()):
        chunks[row["buffer"]][row["start"]] = row["bytes"]
    return (b"".join(c for _, c in sorted(chunks.pop(n).items())) for n in sorted(chunks))
