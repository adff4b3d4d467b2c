"""A saved state's bytes, for whoever reads the files: Spark, or serving."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sparkml_course.algorithms import codec, consent
from sparkml_course.algorithms.fitted import Fitted
from sparkml_course.errors import InputError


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


def newest_metadata(lines: Iterable[str]) -> dict[str, Any] | None:
    """An interrupted overwrite can leave two."""
    found = []
    for line in lines:
        try:
            found.append(dict(json.loads(line)))
        except (ValueError, TypeError):
            continue
    return max(found, key=lambda metadata: metadata.get("generation", 0), default=None)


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
        with consent.loading():
            yield
    except codec.UnknownType as error:
        raise InputError(f"{path} holds a {error}, which needs a newer sparkml_course.") from None
    except signs as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The model at {path} is damaged: {reason}") from error
