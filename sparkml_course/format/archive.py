"""This module reads and writes a saved model's bytes, and picks the metadata that is current.

Both readers of the files use it: the one on Spark, and the one for serving.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sparkml_course.core.state import Fitted
from sparkml_course.errors import InputError
from sparkml_course.format import codec, trust

MAX_METADATA_LINES = 100


def digest(buffers: list[bytes]) -> str:
    """Return one SHA-256 checksum of all the buffers."""
    return hashlib.sha256(b"".join(hashlib.sha256(b).digest() for b in buffers)).hexdigest()


def to_buffers(fitted: Fitted) -> list[bytes]:
    """Return a fitted model as buffers: its JSON description, and then each of its arrays."""
    buffers = [b""]
    buffers[0] = json.dumps(codec.encode(fitted, buffers)).encode()
    return buffers


def from_buffers(buffers: list[bytes], sha256: str) -> Fitted:
    """Return the fitted model in these buffers, after verifying their checksum."""
    if digest(buffers) != sha256:
        raise InputError("its state is incomplete or altered.")
    return codec.decode(json.loads(buffers[0]), dict(enumerate(buffers)))


def all_metadata(lines: Iterable[str]) -> list[dict[str, Any]]:
    """Return each distinct save that a metadata folder's lines describe, skipping bad lines."""
    saves = []
    for line in dict.fromkeys(lines):
        with suppress(ValueError, TypeError):
            saves.append(dict(json.loads(line)))
    return saves


def current_metadata(path: str, lines: Iterable[str]) -> dict[str, Any] | None:
    """Return the metadata of the folder's one model, or None if there is none.

    An interrupted overwrite leaves two saves, of which one replaces the other. A copy of one folder
    over another also leaves two. Nothing then tells which is wanted, so that is an error.
    """
    saves = all_metadata(lines)
    for metadata in saves:
        if all(other is metadata or _replaces(metadata, other) for other in saves):
            return metadata
    if saves:
        raise several_models_error(path, len(saves))
    return None


def several_models_error(path: str, count: int) -> InputError:
    """Return the error for a folder that holds more than one saved model."""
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
def explain_load_errors(
    path: str, metadata: dict[str, Any], *other_errors: type[Exception]
) -> Iterator[None]:
    """Refuse a newer format, and report any failure within the block as a damaged model.

    `other_errors` are further exception types that mean damage. The check for trusted code is in
    force within the block.
    """
    if metadata.get("formatVersion", 0) > codec.FORMAT_VERSION:
        raise InputError(f"{path} was saved by a newer sparkml_course. Upgrade to load it.")
    damage: Any = (ValueError, TypeError, LookupError, AttributeError, *other_errors)
    try:
        with trust.loading():
            yield
    except codec.UnknownType as error:
        raise InputError(f"{path} holds a {error}, which needs a newer sparkml_course.") from None
    except damage as error:
        reason = str(error).partition("\n")[0]
        if isinstance(error, InputError) and path in reason:  # it is explained already
            raise
        raise InputError(f"The model at {path} is damaged: {reason}") from error
