"""A shard's blocks in a file on its executor, mapped into memory one block at a time.

The files lie in a folder that only their owner can enter, under Spark's own scratch folder, which
Spark removes when the executor ends. Losing one costs time only: the shard is staged again.
"""

import mmap
import os
import pickle
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sparkml_course.inputs.raw import RawBlock

# Every pass renews a file's lease. Fits run side by side, so only lapsed files are swept.
LEASE_SECONDS = 3600
_ALIGNMENT = 64

Span = tuple[int, int]


@dataclass(frozen=True)
class StagedFile:
    path: str
    size: int
    blocks: tuple[tuple[Span, ...], ...]  # each block's header and then its arrays

    def open(self) -> BinaryIO | None:
        """None if the file is not on this machine, whole."""
        try:
            os.utime(self.path)
            return open(self.path, "rb") if os.path.getsize(self.path) == self.size else None
        except (FileNotFoundError, PermissionError):
            return None

    def read(self, file: BinaryIO) -> Iterator[RawBlock]:
        for spans in self.blocks:
            first = spans[0][0] - spans[0][0] % mmap.ALLOCATIONGRANULARITY
            length = spans[-1][1] - first
            view = memoryview(mmap.mmap(file.fileno(), length, offset=first, **_MAPPING))
            header, *arrays = (view[start - first : end - first] for start, end in spans)
            yield pickle.loads(header, buffers=arrays)


# Faulting a block's pages in with one call is quicker than page by page.
_MAPPING = (
    {"flags": mmap.MAP_SHARED | mmap.MAP_POPULATE, "prot": mmap.PROT_READ}
    if hasattr(mmap, "MAP_POPULATE")
    else {"access": mmap.ACCESS_READ}
)


class StagingWriter:
    def __init__(self, fit: str, shard: int) -> None:
        folders = _folders()
        folder = folders[shard % len(folders)]
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sweep()
        self._path = folder / f"{fit}-{uuid.uuid4().hex}"
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._file = os.fdopen(descriptor, "wb")
        self._blocks: list[tuple[Span, ...]] = []

    def add(self, block: RawBlock) -> None:
        arrays: list[pickle.PickleBuffer] = []
        header = pickle.dumps(block, protocol=5, buffer_callback=arrays.append)
        spans = []
        for part in (memoryview(header), *(array.raw() for array in arrays)):
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            start = self._file.tell()
            spans.append((start, start + self._file.write(part)))
        self._blocks.append(tuple(spans))

    def finish(self) -> StagedFile:
        with self._file:
            return StagedFile(str(self._path), self._file.tell(), tuple(self._blocks))

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        remove(self._path)


def _folders() -> list[Path]:
    roots = os.environ.get("SPARK_LOCAL_DIRS") or tempfile.mkdtemp()
    return [Path(root, "sparkml-course") for root in roots.split(",")]


def remove(path: str | Path) -> bool:
    """Say whether the file was on this machine."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    Path(path).unlink(missing_ok=True)
    # Freeing a large file's pages, which happens at the last close, need not hold up the fit.
    threading.Thread(target=os.close, args=[descriptor], daemon=True).start()
    return True


def sweep(ended_fit: str | None = None) -> None:
    """Remove this executor's lapsed files, and those of a fit that has ended."""
    for path in (path for folder in _folders() for path in folder.glob("*")):
        with suppress(OSError):
            lapsed = path.stat().st_mtime < time.time() - LEASE_SECONDS
            if lapsed or path.name.split("-")[0] == ended_fit:
                path.unlink()
