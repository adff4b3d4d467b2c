import pkgutil
from dataclasses import fields

import pytest

from sparkml_course.data.columns.schema import Target
from sparkml_course.format import codec
from sparkml_course.format.names import SAVED_TYPES, attributes, class_path


def test_only_the_fields_of_an_older_format_are_migrated(monkeypatch):
    monkeypatch.setitem(codec._MIGRATIONS[1], "Target", lambda old: old | {"name": "migrated"})
    current = codec.encode(Target("y", "number", False), [])
    released = {"type": "Target", "fields": current["fields"]}
    assert codec.decode(current, {}).name == "y"
    assert codec.decode(released, {}).name == "migrated"


@pytest.mark.parametrize("name", SAVED_TYPES)
def test_the_pinned_fields_are_those_of_the_class(name):
    saved_class = pkgutil.resolve_name(class_path(name))
    assert f"{saved_class.__module__}:{saved_class.__name__}" == class_path(name)
    assert list(attributes(name).values()) == [field.name for field in fields(saved_class)]
