"""A saved stage may name a user's own network, which is code. Loading it takes their word."""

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
    """Stages that are loaded inside this block may import these networks, given as module:name."""
    return _set(_TRUSTED, (*_TRUSTED.get(), *paths))


def loading() -> AbstractContextManager[None]:
    return _set(_IS_LOADING, True)


def require(path: str) -> None:
    if _IS_LOADING.get() and path not in _TRUSTED.get():
        raise UntrustedCode(
            f"This model imports and runs {path!r}. If you trust that code, load the model inside "
            f"`with sparkml_course.serving.trusting({path!r}):`, or give a job --trust."
        )
