"""The generated reference is complete, and the table of other libraries' parameters is current."""

import re
from importlib import import_module

import pytest

from docsite import foreign_table, reference
from docsite.public_api import (
    MODULES,
    description,
    is_definition,
    is_from_mllib,
    member_description,
    members,
    public_names,
)
from docsite.sources import with_site_links
from tests.support import ROOT


@pytest.fixture(scope="module")
def pages():
    return reference.pages()


def test_the_reference_covers_every_public_module():
    package = ROOT / "sparkml_course"
    files = {path.stem for path in package.glob("[a-z]*.py")}
    exporting = {p.parent.name for p in package.glob("*/__init__.py") if "__all__" in p.read_text()}
    assert files | exporting == set(MODULES)
    index = (ROOT / "docs/reference/index.md").read_text()
    assert not [module for module in MODULES if f"`{module}`" not in index]


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_is_in_the_reference(pages, module):
    names = public_names(module)
    assert names
    assert set(names) >= set(getattr(import_module(f"sparkml_course.{module}"), "__all__", ()))
    for name, value in names.items():
        assert f"`{name}`" in pages[f"reference/{module}.md"]
        assert (f"reference/{module}/{name}.md" in pages) != is_from_mllib(value)


def test_a_stage_shows_its_signature_params_and_inherited_members(pages):
    estimator = pages["reference/classification/GBTClassifier.md"]
    for text in ("    maxIter: int = 100,", "**`maxIter`** `int, default=100`", "```pycon\n>>> "):
        assert text in estimator
    model = pages["reference/classification/GBTClassificationModel.md"]
    for member in ("transform", "predict", "featureImportances", "load"):
        assert f"### `{member}`" in model
    assert "reference/feature/LagFeatures.md" in pages
    assert "`VectorAssembler`" in pages["reference/feature.md"]


def test_the_jobs_options_are_in_the_reference(pages):
    sections = dict(re.findall(r"## (\w+)\n\n```text(.*?)```", pages["reference/jobs.md"], re.S))
    assert "--estimator CLASS" in sections["train"]
    assert "--model PATH" in sections["predict"]


def test_everything_public_has_a_docstring():
    missing = set()
    for module in MODULES:
        for name, value in public_names(module).items():
            if not is_definition(value):
                continue
            if not description(value):
                missing.add(f"{module}.{name}")
            for member in members(value) if isinstance(value, type) else ():
                if not member_description(value, member):
                    owner = next(base for base in value.__mro__ if member in vars(base))
                    missing.add(f"{owner.__module__}.{owner.__name__}.{member}")
    assert not missing, "These have no docstring:\n" + "\n".join(sorted(missing))


def test_the_committed_table_of_foreign_params_is_current():
    page = foreign_table.PAGE.read_text()
    assert page == foreign_table.with_table(page), "Run `python -m docsite.foreign_table`."


def test_the_table_replaces_an_older_one_and_keeps_the_prose():
    before, after = f"Before.\n\n{foreign_table.MARKER}\n", "\nAfter.\n\n| another | table |\n"
    expected = f"{before}\n{foreign_table.table()}{after}"
    for between in ("", "\n| old |\n|---|\n", f"\n{foreign_table.table()}"):
        assert foreign_table.with_table(before + between + after) == expected


@pytest.mark.parametrize(
    ("page", "link", "on_the_site"),
    [
        ("index.md", "[a](docs/reference/index.md#b)", "[a](reference/index.md#b)"),
        ("reference/index.md", "[a](../../README.md)", "[a](../index.md)"),
        ("reference/index.md", "[a](../../pyproject.toml)", "a"),
        ("reference/index.md", "[a](../../absent.toml)", "[a](../../absent.toml)"),
    ],
)
def test_links_are_adapted_to_the_site_and_a_broken_one_stays(page, link, on_the_site):
    assert with_site_links(link, page) == on_the_site
