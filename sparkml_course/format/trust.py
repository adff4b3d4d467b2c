"""This module stops a saved model from importing code that the caller has not declared trusted.

A saved stage may name a user's own network, and loading it then imports and runs that code.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sparkml_course.errors import UntrustedCode

_IS_LOADING = ContextVar("is_loading", default=False)
_TRUSTED: ContextVar[tuple[str, ...]] = ContextVar("trusted", default=())


@contextmanager
def trusting(*paths: str) -> Iterator[None]:
    """Let stages that are loaded within this block import these networks, given as module:name."""
    with _TRUSTED.set((*_TRUSTED.get(), *paths)):
        yield


@contextmanager
def loading() -> Iterator[None]:
    """Mark the block as loading a saved stage, so that `require_trusted` applies within it."""
    with _IS_LOADING.set(True):
        yield


def require_trusted(path: str) -> None:
    """Refuse to import `path` while a stage is being loaded, unless the caller trusts it."""
    if _IS_LOADING.get() and path not in _TRUSTED.get():
        raise UntrustedCode(
            f"This model imports and runs {path!r}. If you trust that code, load the model inside "
            f"`with sparkml_course.serving.trusting({path!r}):`, or give a job --trust."
        )
