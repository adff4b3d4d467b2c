"""These helpers are shared by the engine's tests."""

import numpy as np

from sparkml_course.data.columns.schema import TrainingSchema
from sparkml_course.data.rows.base import Monitor
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames.columns import target_of, vector_schema


def fit_on(data, learn, execution="jobs"):
    """Run `learn` on the `features` and the numeric `label` of a DataFrame."""
    schema = TrainingSchema(vector_schema(data, "features"), target_of(data, "label", False))
    return fit_frame(data, schema, learn, execution, Monitor())


def reordered(data):
    """Return the same rows in the same partitions, in another order at every reading."""

    def permute(batches):
        for batch in batches:
            yield batch.take(np.random.default_rng().permutation(len(batch)))

    return data.mapInArrow(permute, data.schema)
