"""This module stops a saved model from importing code that the caller has not declared trusted.

A saved stage may name a user's own network, and loading it then imports and runs that code.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from sparkml_course.errors import UntrustedCode

_IS_LOADING = ContextVar("is_loading", default=False)
_TRUSTED: ContextVar[tuple[str, ...]] = ContextVar("trusted", default=())


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def trusting(*paths: str) -> AbstractContextManager[None]:
    """Let stages that are loaded within this block import these networks, given as module:name."""
    return _set(_TRUSTED, (*_TRUSTED.get(), *paths))


def loading() -> AbstractContextManager[None]:
    """Mark the block as loading a saved stage, so that `require_trusted` applies within it."""
    return _set(_IS_LOADING, True)


def require_trusted(path: str) -> None:
    """Refuse to import `path` while a stage is being loaded, unless the caller trusts it."""
    if _IS_LOADING.get() and path not in _TRUSTED.get():
        raise UntrustedCode(
            f"This model imports and runs {path!r}. If you trust that code, load the model inside "
            f"`with sparkml_course.serving.trusting({path!r}):`, or give a job --trust."
        )
