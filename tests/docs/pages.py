"""These helpers extract the Python examples from the manual's pages and run them."""

import re

from sparkml_course import classification, regression
from tests.support import ROOT

HOW_TO = ROOT / "docs/extending.md"


def examples_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def saving_under(folder, code):
    """Return the code, changed to save its models in `folder` and not in the working directory."""
    return code.replace('"models/', f'"{folder}/')


def model_of(code, rows):
    """Run an example with the names that the manual assumes, and return its `model`."""
    names = {**vars(classification), **vars(regression), "rows": rows}
    exec(code, names)
    return names["model"]
