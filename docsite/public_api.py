"""These functions find the library's public names, and the public members of its classes."""

import inspect
from functools import cached_property
from importlib import import_module
from typing import Any

from sparkml_course.base.param_help import PARAMETERS_HEADING

MODULES = (
    *("classification", "regression", "feature", "deep", "tuning", "evaluation", "inspection"),
    *("io", "plot", "serving", "session", "testing", "errors", "extending"),
)


def public_names(module_name: str) -> dict[str, Any]:
    """Return a public module's names with their values, including those passed on from MLlib.

    Without `__all__`, these are the names that the module defines. A module that defines nothing
    exists to re-export, so all its names count.
    """
    module = import_module(f"sparkml_course.{module_name}")
    visible = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    defined = [name for name, value in visible.items() if _module_of(value) == module.__name__]
    names = getattr(module, "__all__", defined or visible)
    return {name: getattr(module, name) for name in sorted(names, key=str.lower)}


def _module_of(value: Any) -> str:
    return getattr(value, "__module__", None) or ""


def is_from_mllib(value: Any) -> bool:
    """Return whether a public name is PySpark's own, passed through unchanged."""
    return _module_of(value).startswith("pyspark.")


def is_definition(value: Any) -> bool:
    """Return whether the value is one of our classes or functions, and not a table or an alias."""
    return callable(value) and _module_of(value).startswith("sparkml_course.")


def is_property(member: Any) -> bool:
    """Return whether a member of a class is read without being called."""
    return isinstance(member, property | cached_property)


def members(cls: type) -> dict[str, Any]:
    """Return the public or abstract methods and properties that we wrote, inherited ones too.

    The generated getters and setters are left out, as the Parameters section covers them.
    """
    found = {}
    for name in dir(cls):
        if name.startswith("_") and name not in getattr(cls, "__abstractmethods__", ()):
            continue
        owner, member = next(base for base in cls.__mro__ if name in vars(base)), getattr(cls, name)
        is_method = inspect.isfunction(member) or inspect.ismethod(member)
        if is_definition(owner) and (is_property(member) or is_method):
            found[name] = member
    return {name: member for name, member in found.items() if not hasattr(member, "param")}


def description(value: Any) -> str:
    """Return the docstring that was written by hand, without a generated Parameters section."""
    doc = inspect.cleandoc(value.__doc__ or "")
    # A dataclass or a named tuple without a docstring is given its signature as one.
    if isinstance(value, type) and doc.startswith(f"{value.__name__}("):
        return ""
    return doc.partition(PARAMETERS_HEADING)[0].strip()


def member_description(cls: type, name: str) -> str:
    """Return a member's docstring, or else that of the nearest member that it overrides.

    Only the first paragraph of a docstring of PySpark's is kept, as the rest is reStructuredText.
    """
    for base in cls.__mro__:
        if name in vars(base) and (text := description(getattr(base, name))):
            return text if is_definition(base) else text.partition("\n\n")[0]
    return ""
