"""These functions write the reference's pages as Markdown.

They inspect the imported library, because a stage's signature and Parameters section are generated
at run time, where a tool that reads source files cannot see them.
"""

import inspect
import os
import re
from annotationlib import Format, get_annotations
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

from docsite import public_api
from docsite.public_api import MODULES, description, is_definition, is_from_mllib, public_names
from sparkml_course.base.param_help import PARAMETERS_HEADING
from sparkml_course.workflow.command import main

JOBS = sorted(script.stem for script in Path(__file__).parents[1].glob("jobs/*.py"))

_STAGE_NOTE = (
    "Each Param is a keyword of the constructor and of `setParams`. It also has a getter and a "
    "setter, named as in PySpark: `getSeed()` and `setSeed(value)` for a Param `seed`."
)


def pages() -> dict[str, str]:
    """Return each generated page by its path under docs/."""
    generated = {"reference/jobs.md": _jobs_page()}
    for module in MODULES:
        generated[f"reference/{module}.md"] = _module_page(module)
        for name, value in _our_names(module).items():
            generated[f"reference/{module}/{name}.md"] = _name_page(module, name, value)
    return generated


def overview() -> str:
    """Return the table of modules and names for the reference's first page."""
    rows = ["| Module | Names |", "|---|---|"]
    for module in MODULES:
        links = ", ".join(f"[`{name}`]({module}/{name}.md)" for name in _our_names(module))
        rows.append(f"| [`{module}`]({module}.md) | {links} |")
    return "\n".join(rows) + "\n\nThe jobs have [a page of their own](jobs.md).\n"


def _our_names(module: str) -> dict[str, Any]:
    return {name: value for name, value in public_names(module).items() if not is_from_mllib(value)}


def _module_page(module: str) -> str:
    doc = description(import_module(f"sparkml_course.{module}"))
    rows = ["| Name | Summary |", "|---|---|"]
    for name, value in _our_names(module).items():
        summary = " ".join(_text_of(value).partition("\n\n")[0].split()).replace("|", r"\|")
        rows.append(f"| [`{name}`]({module}/{name}.md) | {summary} |")
    parts = [f"# `{module}`", _markdown(doc), "\n".join(rows)]
    if passed := [f"`{n}`" for n, value in public_names(module).items() if is_from_mllib(value)]:
        parts += ["## Passed through from MLlib", "PySpark's documentation describes these names."]
        parts.append(", ".join(passed))
    return "\n\n".join(parts)


def _text_of(value: Any) -> str:
    """Return a definition's docstring, or say what a value without one is."""
    if is_definition(value) or inspect.ismodule(value):
        return description(value)
    if isinstance(value, Mapping):
        return f"This table has the keys {', '.join(f'`{key}`' for key in value)}."
    return f"This name stands for `{getattr(value, '__value__', value)!r}`."


def _name_page(module: str, name: str, value: Any) -> str:
    # An orphan is left out of the navigation, which would otherwise list over a hundred names.
    parts = [
        f"---\norphan: true\n---\n# `{name}`",
        f"Import it from [`sparkml_course.{module}`](../{module}.md).",
    ]
    if is_definition(value):
        parts.append(_signature(name, value))
    parts.append(_markdown(_text_of(value)))
    if is_definition(value) and isinstance(value, type):
        parts += _parameters(value) + _attributes(value) + _members(value)
    return "\n\n".join(parts)


def _markdown(doc: str) -> str:
    """Put each doctest of a docstring in a code block. The rest is already Markdown."""
    return re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", doc, flags=re.MULTILINE)


def _signature(name: str, function: Any) -> str:
    """Return a code block that shows how to call a function, a method or a class."""
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
    except ValueError:  # an exception class has no signature
        return f"```python\nclass {name}({function.__base__.__name__})\n```"
    signature = signature.replace(
        parameters=[p for p in signature.parameters.values() if p.name != "self"]
    )
    if isinstance(function, type):
        signature = signature.replace(return_annotation=signature.empty)
    text = signature.format(max_width=80 - len(name), quote_annotation_strings=False)
    return f"```python\n{name}{text.replace('typing.', '')}\n```"


def _parameters(cls: type) -> list[str]:
    """Return the docstring's Parameters section as a definition list."""
    section = (cls.__doc__ or "").partition(PARAMETERS_HEADING)[2]
    entries = re.findall(r"^(\w+) : (.*)\n((?:    .*\n)*)", section, re.MULTILINE)
    items = [f"**`{name}`** `{facts}`\n:   {text.strip()}" for name, facts, text in entries]
    return ["## Parameters", _STAGE_NOTE, *items] if items else []


def _attributes(cls: type) -> list[str]:
    """List the public fields that our classes annotate, other than Params."""
    types = {
        name: annotation
        for base in filter(is_definition, reversed(cls.__mro__))
        for name, annotation in get_annotations(base, format=Format.STRING).items()
        if not name.startswith("_") and not annotation.startswith("TypedParam")
    }
    items = "\n".join(f"- `{name}: {annotation}`" for name, annotation in types.items())
    return ["## Attributes", items] if items else []


def _members(cls: type) -> list[str]:
    """Describe the class's properties, and then its methods."""
    properties: list[str] = []
    methods: list[str] = []
    for name, member in public_api.members(cls).items():
        heading, text = f"### `{name}`", _markdown(public_api.member_description(cls, name))
        if public_api.is_property(member):
            getter = member.fget if isinstance(member, property) else member.func
            returned = get_annotations(getter, format=Format.STRING).get("return", "Any")
            properties += [heading, f"```python\n{name}: {returned}\n```", text]
        elif name != "setParams":  # its signature would repeat the constructor's
            methods += [heading, _signature(name, member), text]
        else:
            methods += [heading, text]
    return (
        ["## Properties"] * bool(properties) + properties + ["## Methods"] * bool(methods) + methods
    )


def _jobs_page() -> str:
    parts = ["# Command-line options", "This is what `sparkml-course JOB --help` prints."]
    for job in JOBS:
        with (
            patch.dict(os.environ, COLUMNS="92", PYTHON_COLORS="0"),
            redirect_stdout(StringIO()) as printed,
            suppress(SystemExit),
        ):
            main([job, "--help"])
        if not printed.getvalue():
            raise ValueError(f"`sparkml-course {job} --help` printed no help.")
        parts += [f"## {job}", f"```text\n{printed.getvalue()}```"]
    return "\n\n".join(parts)
