"""This module hashes everything of ours that Numba would compile into a function's machine code.

Numba copies callees, intrinsics and global constants into the caller, so the hash follows each name
that the function's code mentions, transitively and across modules. It reads the loaded bytecode and
values, never a file. It is therefore right for a zip, and for a package that was upgraded after the
process imported it. Paths, line numbers, comments and docstrings do not affect it.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

# The cache's key holds these libraries' versions, so their code is named but not followed.
_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# Named tuples and enums compile to their layout, which the class's name does not reveal.
_CLASS_LAYOUT = ("_fields", "_field_defaults", "__members__")
# These attributes of a Numba type lead to the named tuples and functions within it.
_TYPE_PARTS = ("types", "dtype", "instance_class", "dispatcher")


def fingerprint(value: object) -> str:
    """Return a hash of a value and all that it refers to, which is the same in every process."""
    return hashlib.sha256(repr(_Describer().describe(value)).encode()).hexdigest()[:20]


class _Describer:
    """A describer turns a value into nested lists of text, and expands each function only once."""

    def __init__(self) -> None:
        self._functions: dict[FunctionType, int] = {}
        self._open_namespaces: list[tuple[object, frozenset[str]]] = []

    def describe(self, value: Any, names: frozenset[str] = frozenset()) -> object:
        """Describe a value. Of a module's or a class's attributes, only `names` are followed."""
        match value:
            case None | str() | bytes() | int() | float() | complex():
                return repr(value)
            case np.ndarray():
                return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
            case tuple() | list():
                return [self.describe(item, names) for item in (type(value), *value)]
            case set() | frozenset():  # their order depends on the process's hash seed
                return sorted(map(repr, value))
            case CodeType():
                return self._code(value)
            case FunctionType():
                return self._function(value)
            case ModuleType():
                return self._namespace(value, value.__name__, names)
            case type():
                return self._namespace(value, value.__module__, names.union(_CLASS_LAYOUT))
            case numba.types.Type():
                parts = [self.describe(getattr(value, part, None)) for part in _TYPE_PARTS]
                return [_ADDRESS.sub("", str(value)), parts]
            case object(__wrapped__=function):  # a compiled function or an intrinsic
                return self.describe([function, getattr(value, "targetoptions", None)])
            case {}:
                return self.describe(list(value.items()), names)
        return _ADDRESS.sub("", repr(value))

    def _code(self, code: CodeType, docstring: str | None = None) -> object:
        constants = [None if constant is docstring else constant for constant in code.co_consts]
        variables = code.co_names, code.co_varnames, code.co_freevars, code.co_argcount
        return [code.co_code, code.co_exceptiontable, variables, self.describe(constants)]

    def _function(self, function: FunctionType) -> object:
        name = function.__module__, function.__qualname__
        if _is_library(function.__module__):
            return name
        if function in self._functions:
            return self._functions[function]
        self._functions[function] = len(self._functions)
        names, scope = frozenset(_names_in(function.__code__)), function.__globals__
        values = [
            {key: scope[key] for key in sorted(names) if key in scope},
            [cell.cell_contents for cell in function.__closure__ or ()],
            function.__defaults__,
            function.__kwdefaults__,
        ]
        return [name, self._code(function.__code__, function.__doc__), self.describe(values, names)]

    def _namespace(self, namespace: Any, module: str, names: frozenset[str]) -> object:
        name = module, namespace.__name__
        if _is_library(module) or (namespace, names) in self._open_namespaces:
            return name
        self._open_namespaces.append((namespace, names))  # modules may refer to each other
        used = {key: getattr(namespace, key) for key in sorted(names) if hasattr(namespace, key)}
        description = self.describe(used, names)
        self._open_namespaces.pop()
        return [name, description]


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that some code uses, including in nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
