"""A saved state's bytes, for whoever reads the files: Spark, or serving."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sparkml_course.core.state import Fitted
from sparkml_course.errors import InputError
from sparkml_course.format import codec, trust

MAX_METADATA_LINES = 100


def digest(buffers: list[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(b).digest() for b in buffers)).hexdigest()


def buffers_of(fitted: Fitted) -> list[bytes]:
    buffers = [b""]
    buffers[0] = json.dumps(codec.encode(fitted, buffers)).encode()
    return buffers


def fitted_from(buffers: list[bytes], sha256: str) -> Fitted:
    if digest(buffers) != sha256:
        raise InputError("its state is incomplete or altered.")
    return codec.decode(json.loads(buffers[0]), dict(enumerate(buffers)))


def all_metadata(lines: Iterable[str]) -> list[dict[str, Any]]:
    """The saves that the lines of a metadata folder describe, each once."""
    found = []
    for line in dict.fromkeys(lines):
        try:
            found.append(dict(json.loads(line)))
        except ValueError, TypeError:
            continue
    return found


def current_metadata(path: str, lines: Iterable[str]) -> dict[str, Any] | None:
    """The metadata of the folder's one model, or None.

    An interrupted overwrite leaves two, of which one replaces the other. So does a copy of one
    folder over another, and then nothing tells which is wanted.
    """
    found = all_metadata(lines)
    for metadata in found:
        if all(other is metadata or _replaces(metadata, other) for other in found):
            return metadata
    if found:
        raise several_models(path, len(found))
    return None


def several_models(path: str, count: int) -> InputError:
    return InputError(
        f"{path} holds {'two' if count == 2 else count} saved models, as when one folder is "
        "copied over another. Copy the one that you want, from its source, to an empty folder."
    )


def _replaces(new: dict[str, Any], old: dict[str, Any]) -> bool:
    if "replaces" in new:
        return old.get("timestamp") in new["replaces"]
    # 0.3.0 only counted the saves to a folder.
    return "generation" in new and all(
        new.get(key, 0) > old.get(key, 0) for key in ("generation", "timestamp")
    )


@contextmanager
def opening(path: str, metadata: dict[str, Any], *others: type[Exception]) -> Iterator[None]:
    """Refuses a newer format, and names any failure inside as damage."""
    if metadata.get("formatVersion", 0) > codec.FORMAT_VERSION:
        raise InputError(f"{path} was saved by a newer sparkml_course. Upgrade to load it.")
    signs: tuple[type[Exception], ...] = (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        *others,
    )
    try:
        with trust.loading():
            yield
    except codec.UnknownType as error:
        raise InputError(f"{path} holds a {error}, which needs a newer sparkml_course.") from None
    except signs as error:
        reason = str(error).partition("\n")[0]
        if isinstance(error, InputError) and path in reason:  # it is explained already
            raise
        raise InputError(f"The model at {path} is damaged: {reason}") from error
