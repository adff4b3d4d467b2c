"""The jobs evaluate a regressor by its own loss, as the validators do."""

import json

import numpy as np
import pandas as pd

from sparkml_course.workflow.command import main


def test_the_tune_job_follows_a_loss_that_its_grid_sets(spark, tmp_path, capsys):
    """A stump can find only one of the three groups with a wide spread in each round."""
    rng = np.random.default_rng(0)
    x = 1.0 * (rng.integers(20, size=(4000, 1)) == np.arange(3))
    y = rng.normal(size=4000) * (1 + 19 * x.sum(axis=1))
    pd.DataFrame(x, columns=list("abc")).assign(y=y).to_parquet(tmp_path / "in.parquet")
    line = f"tune --input {tmp_path}/in.parquet --output {tmp_path}/out --label y --folds 2"
    line += " --estimator GBTRegressor --param stepSize=1 --param maxDepth=1 --param quantile=0.95"
    assert main(f"{line} --grid lossType=quantile --grid maxIter=1,6".split()) == 0
    header, _, longer = capsys.readouterr().out.splitlines()[:3]
    assert "pinballLoss" in header.split()
    assert longer.split()[-1] == "True"
    # The true quantiles lose 0.103 of a standard deviation, which is 0.40 here.
    assert 0.3 < json.loads((tmp_path / "out/metrics.json").read_text())["pinballLoss"] < 0.55
