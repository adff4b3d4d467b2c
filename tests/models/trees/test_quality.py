"""At default Params, boosting on the executors is as good as LightGBM on public data."""

import lightgbm
import pytest

from benchmarks.public import TABLES
from sparkml_course.classification import GBTClassifier
from sparkml_course.regression import GBTRegressor


@pytest.mark.slow
@pytest.mark.usefixtures("shared_data")
@pytest.mark.parametrize("name", ["flights", "adult", "airline", "covertype", "spam", "housing"])
def test_boosting_keeps_up_with_lightgbm(spark, name):
    table = TABLES[name]()
    kind, peer = GBTClassifier, lightgbm.LGBMClassifier
    if table.metric == "R²":
        kind, peer = GBTRegressor, lightgbm.LGBMRegressor
    model = kind(execution="barrier", **table.feature_params).fit(table.frame(spark, False))
    assert model.fitReport.execution == "barrier"
    expected = table.score_local(peer(verbose=-1, n_jobs=1).fit(*table.part(False)))
    margin = 0.005 if table.metric == "accuracy" else 0.003
    assert table.score_spark(model, table.frame(spark, True)) > expected - margin
