"""Each example in the README and the manual's topic pages runs on its own."""

import pytest

from sparkml_course.inspection.columns import final_model
from tests.docs.pages import HOW_TO, examples_of, model_of, saving_under
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(examples_of(page))
        if page != HOW_TO
    ],
)
def test_the_example_runs_and_leaves_a_fitted_model(rows, tmp_path, code):
    model = model_of(saving_under(tmp_path, code), rows)
    assert final_model(model).fitReport.rows >= 200
