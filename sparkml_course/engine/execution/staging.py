"""This module stages a shard's blocks in a file on its executor, and maps them back one by one.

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
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from sparkml_course.data.rows.shards import Scratch

# Every pass renews a file's lease. Fits run side by side, so only expired files are swept.
LEASE_SECONDS = 3600
_ALIGNMENT = 64

type Span = tuple[int, int]  # a start and an end, in bytes


@dataclass(frozen=True)
class StagedFile:
    """A staged file holds pickled blocks, with their arrays aligned so that they can be mapped."""

    path: str
    size: int
    blocks: tuple[tuple[Span, ...], ...]  # each block's header and then its arrays

    def open(self) -> BinaryIO | None:
        """Open the file and renew its lease. Return None if it is not on this machine, whole."""
        try:
            os.utime(self.path)
            return open(self.path, "rb") if os.path.getsize(self.path) == self.size else None
        except FileNotFoundError, PermissionError:
            return None

    def read(self, file: BinaryIO) -> Iterator[Any]:
        """Yield each block, with its arrays as read-only views of the mapped file."""
        for spans in self.blocks:
            first = spans[0][0] - spans[0][0] % mmap.ALLOCATIONGRANULARITY
            length = spans[-1][1] - first
            view = memoryview(mmap.mmap(file.fileno(), length, offset=first, **_MMAP_OPTIONS))
            header, *arrays = (view[start - first : end - first] for start, end in spans)
            yield pickle.loads(header, buffers=arrays)


@dataclass(frozen=True)
class OpenBlocks:
    """These are the blocks of an open staged file, which can be iterated many times."""

    staged: StagedFile
    file: BinaryIO

    def __iter__(self) -> Iterator[Any]:
        return self.staged.read(self.file)


_MMAP_OPTIONS: dict[str, Any] = {"access": mmap.ACCESS_READ}
if hasattr(mmap, "MAP_POPULATE"):  # which faults a block's pages in at once, not one by one
    _MMAP_OPTIONS = {"flags": mmap.MAP_SHARED | mmap.MAP_POPULATE, "prot": mmap.PROT_READ}


def new_path(fit_id: str, shard: int) -> Path:
    """Return a path for a new file in one of Spark's local folders, and sweep expired files."""
    folders = _folders()
    folder = folders[shard % len(folders)]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    sweep()
    return folder / f"{fit_id}-{uuid.uuid4().hex}"


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class StagingWriter:
    """A writer appends blocks to a new staged file, which only its owner can read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = open(path, "xb", opener=_open_private)  # noqa: SIM115
        self._blocks: list[tuple[Span, ...]] = []

    def add(self, block: Any) -> None:
        """Append a block, which may be any object that can be pickled."""
        arrays: list[pickle.PickleBuffer] = []
        header = pickle.dumps(block, protocol=5, buffer_callback=arrays.append)
        spans = []
        for part in (memoryview(header), *(array.raw() for array in arrays)):
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            start = self._file.tell()
            spans.append((start, start + self._file.write(part)))
        self._blocks.append(tuple(spans))

    def finish(self) -> StagedFile:
        """Close the file, and return the index by which it is read."""
        with self._file:
            return StagedFile(str(self._path), self._file.tell(), tuple(self._blocks))

    def discard(self) -> None:
        """Close the file and remove it."""
        with suppress(OSError):
            self._file.close()
        remove(self._path)


class FileScratch(Scratch):
    """This scratch keeps each entry in a file beside the shard's staged file.

    An entry exists only once its index has been renamed into place, so none is read half written.
    """

    def __init__(self, staged: StagedFile) -> None:
        self._prefix = staged.path

    def find(self, name: str) -> Iterable[Any] | None:
        index = Path(f"{self._prefix}.{name}.index")
        try:
            os.utime(index)
            staged = pickle.loads(index.read_bytes())
        except FileNotFoundError:
            return None
        file = staged.open()
        return file and _read_and_close(staged, file)

    def cache(self, name: str, make: Callable[[], Iterable[Any]]) -> Iterable[Any]:
        if (blocks := self.find(name)) is not None:
            return blocks
        path = Path(f"{self._prefix}.{name}.{uuid.uuid4().hex}")
        writer = StagingWriter(path)
        try:
            for part in make():
                writer.add(part)
        except BaseException:
            writer.discard()
            raise
        staged = writer.finish()
        file = path.open("rb")
        with open(f"{path}.index", "xb", opener=_open_private) as index:
            pickle.dump(staged, index)
        os.replace(index.name, f"{self._prefix}.{name}.index")
        return _read_and_close(staged, file)

    def drop(self, name: str, except_under: str | None = None) -> None:
        prefix = Path(self._prefix)
        for path in prefix.parent.glob(f"{prefix.name}.{name}.*"):
            if not (except_under and path.name.startswith(f"{prefix.name}.{except_under}.")):
                path.unlink(missing_ok=True)


def _read_and_close(staged: StagedFile, file: BinaryIO) -> Iterator[Any]:
    with file:
        yield from staged.read(file)


def _folders() -> list[Path]:
    roots = os.environ.get("SPARK_LOCAL_DIRS") or tempfile.mkdtemp()
    return [Path(root, "sparkml-course") for root in roots.split(",")]


def remove(path: Path) -> None:
    """Remove a file, if it is on this machine."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return
    path.unlink(missing_ok=True)
    # Freeing a large file's pages, which happens at the last close, need not hold up the fit.
    threading.Thread(target=os.close, args=[descriptor], daemon=True).start()


def remove_local_files(paths: set[str], fit_id: str) -> bool:
    """Remove a fit's files from the folders of `paths`. Return whether all `paths` were local."""
    are_local = [os.path.exists(path) for path in paths]
    for folder in {Path(path).parent for path in paths}:
        with suppress(OSError):
            for file in folder.glob(f"{fit_id}-*"):
                remove(file)
    return all(are_local)


def sweep(ended_fit_id: str | None = None) -> None:
    """Remove this executor's expired files, and those of a fit that has ended."""
    for path in (path for folder in _folders() for path in folder.glob("*")):
        with suppress(OSError):
            is_expired = path.stat().st_mtime < time.time() - LEASE_SECONDS
            if is_expired or path.name.split("-")[0] == ended_fit_id:
                path.unlink()
