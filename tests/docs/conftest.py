import numpy as np
import pyarrow as pa
import pytest


@pytest.fixture(scope="module")
def rows(spark):
    """Return the DataFrame that the manual's examples assume."""
    u, v, noise = np.random.default_rng(0).normal(size=(3, 200))
    table = {"u": u, "v": v, "kind": np.where(v > 0, "a", "b"), "amount": u + v + noise}
    return spark.createDataFrame(pa.table(table | {"late": u + noise > 0}))
