import re

import numpy as np
import pyarrow as pa
import pytest

from sparkml_course import classification, regression
from sparkml_course.inspection.columns import final_model
from tests.support import ROOT

EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_example_runs_and_leaves_a_fitted_model(spark, tmp_path, code):
    u, v, noise = np.random.default_rng(0).normal(size=(3, 200))
    table = {"u": u, "v": v, "kind": np.where(v > 0, "a", "b"), "amount": u + v + noise}
    rows = spark.createDataFrame(pa.table(table | {"late": u + noise > 0}))
    names = {**vars(classification), **vars(regression), "rows": rows}
    exec(code.replace('"models/', f'"{tmp_path}/'), names)
    assert final_model(names["model"]).fitReport.rows == 200
