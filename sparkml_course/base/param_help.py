"""These functions turn a class's Params into the signature and the docstring that `help` shows."""

import textwrap
from annotationlib import Format, get_annotations
from functools import cache
from inspect import Parameter, Signature, formatannotation
from typing import Any, get_args

from pyspark.ml.param import Param

PARAMETERS_HEADING = "Parameters\n----------\n"

# A Param with the type of its values.
type Declared = tuple[Param[Any], Any]

# Many stages share each Param, and wrapping its text again for each would slow the import.
_fill = cache(textwrap.fill)


def declared_params(cls: type) -> list[Declared]:
    """List the class's Params: its family's first, then the shared ones, and all columns last."""
    ranked: dict[str, tuple[tuple[bool, bool], Declared]] = {}
    for owner in cls.__mro__:
        params = {name: p for name, p in vars(owner).items() if isinstance(p, Param)}
        annotations = get_annotations(owner, format=Format.FORWARDREF) if params else {}
        for name, param in params.items():
            rank = name.endswith(("Col", "Cols")), owner.__module__.startswith(__package__)
            ranked.setdefault(name, (rank, (param, _value_type(annotations.get(name)))))
    return [declared for _, declared in sorted(ranked.values(), key=lambda entry: entry[0])]


def _value_type(annotation: Any) -> Any:
    """Return the `T` of an annotation `TypedParam[T]`, or Any for any other annotation."""
    types = get_args(annotation)
    # A forward reference holds its module's globals, which would then be pickled with the class.
    return types[0] if types and "ForwardRef" not in repr(types) else Any


def keyword_signature(declared: list[Declared]) -> Signature:
    """Return the signature of a method that takes each Param as a keyword."""
    keywords = (
        Parameter(p.name, Parameter.KEYWORD_ONLY, default=getattr(p, "default", None), annotation=t)
        for p, t in declared
    )
    return Signature([Parameter("self", Parameter.POSITIONAL_OR_KEYWORD), *keywords])


def description(param: Param[Any], indent: str = "") -> str:
    """Return the Param's text, followed by the values that its check allows."""
    allowed = getattr(getattr(param, "check", None), "allowed", "")
    text = f"{param.doc} Allowed: {allowed}." if allowed else param.doc
    return _fill(text, 88, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def with_parameters_section(doc: str, declared: list[Declared]) -> str:
    """Return the docstring with a Parameters section in NumPy's style, unless it has one."""
    entries = (
        f"{param.name} : {formatannotation(value_type).replace('typing.', '')}, "
        f"default={getattr(param, 'default', None)!r}\n{description(param, '    ')}\n"
        for param, value_type in declared
    )
    if PARAMETERS_HEADING in doc:
        return doc
    return f"{doc.rstrip()}\n\n{PARAMETERS_HEADING}{''.join(entries)}".lstrip()
