"""These helpers make data for tests, as DataFrames and as blocks in this process."""

import doctest
import os
import uuid
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.testing import assert_array_equal
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import functions as F
from scipy import sparse

from sparkml_course.base.estimator import learners_of
from sparkml_course.data.columns.raw import Categorical, RawBlock, RawFeatures
from sparkml_course.data.columns.schema import (
    Feature,
    FeatureSchema,
    Nominal,
    Target,
    TrainingSchema,
)
from sparkml_course.data.rows.base import LocalRows
from sparkml_course.data.sample import Sample
from sparkml_course.data.statistics import compute_data_stats
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.frames.vectors import list_array, vector_array
from sparkml_course.engine.runtime.workers import map_batches
from sparkml_course.models.trees.core.boosting import sample_size

ROOT = Path(__file__).parents[1]
SHARED_DATA = Path(os.environ.get("SPARKML_COURSE_DATA", ROOT.parent / "shared" / "data"))


def problem(rows=400, width=4, classes=2, seed=0):
    """Return features and overlapping classes, or with `classes=0` a noisy linear label."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, width))
    scores = z @ rng.normal(size=(width, classes or 1))
    x = z * rng.lognormal(size=width) + rng.normal(size=width)
    if not classes:
        return x, scores[:, 0] + rng.normal(size=rows) + 3
    return x, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1).astype(float)


def sparse_problem(rows, width, per_row, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    columns = (width ** rng.random(rows * per_row)).astype(np.int32) * 7 % width
    starts = np.arange(rows + 1, dtype=np.int32) * per_row
    x = sparse.csr_array((rng.random(len(columns)) + 0.5, columns, starts), shape=(rows, width))
    x.sum_duplicates()
    scores = x @ rng.normal(size=(width, classes or 1))
    if not classes:
        return x, scores[:, 0] + rng.normal(size=rows)
    scores -= scores.mean(axis=0)
    return x, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1).astype(float)


def frame(spark, x, y, partitions=2, **others):
    """Return a DataFrame of `features` as Vectors, `label` and `row`, partitioned in row order."""
    columns = {"features": vector_array(x), "row": np.arange(x.shape[0]), **others}
    columns["label"] = list_array(y) if np.ndim(y) == 2 else y
    table = pa.table(columns)
    schema = spark.createDataFrame(table.drop_columns("features").slice(0, 1)).schema
    schema = schema.add("features", VectorUDT())
    table = table.select(schema.names)

    def pick(batches):
        for batch in list(batches):
            yield from table.slice(batch["id"][0].as_py(), len(batch)).to_batches()

    return map_batches(spark.range(len(table), numPartitions=partitions), pick, schema)


def column_of(scored, name="prediction"):
    """Return a column as an array, in the order of `row` if there is one."""
    order = ["row"] * ("row" in scored.columns)
    rows = scored.select(F.col(name).alias("value"), *order).collect()
    rows = sorted(rows, key=lambda row: row[1:])
    return np.array([r[0].toArray() if hasattr(r[0], "toArray") else r[0] for r in rows])


def scores_of(model, data):
    """Return a classifier's raw predictions, or a regressor's predictions."""
    name = "rawPrediction" if hasattr(model, "classes") else "prediction"
    return column_of(model.transform(data), name)


def training_of_shards(schema, shards):
    """Return training data of blocks that are in this process, without a DataFrame."""
    rows = LocalRows(shards)
    data_stats = rows.reduce(partial(compute_data_stats, schema))
    data_stats.check()
    return TrainingData(
        rows, data_stats, Sample(tuple(block for shard in shards for block in shard))
    )


def training(
    x,
    y,
    is_class,
    w=None,
    shards=3,
    block_rows=5000,
    levels=None,
    keys=None,
    auxiliary=(None, None),
):
    """Return the rows as `TrainingData` in this process.

    `levels` maps each nominal column to its number of levels. `auxiliary` is a validation column
    and its values.
    """
    w = np.ones(len(y)) if w is None else w
    keys, (holdout, mark) = np.arange(len(y)) if keys is None else keys, auxiliary
    features = FeatureSchema((Feature("x", "vector"),), allows_missing=bool(np.isnan(x.sum())))
    nominals = tuple(Nominal(c, tuple(map(str, range(n)))) for c, n in (levels or {}).items())
    schema = TrainingSchema(
        features, Target("y", "number", is_class), validation_column=holdout, nominals=nominals
    )

    def block(rows):
        label = Categorical.of(pa.array(y[rows])) if is_class else y[rows].reshape(len(rows), -1)
        return RawBlock(
            RawFeatures(x[rows]),
            label,
            w[rows],
            keys[rows].astype(np.uint64),
            {holdout: mark[rows]} if holdout else {},
        )

    parts = np.array_split(np.arange(len(y)), shards)
    blocks = [np.array_split(rows, -(-len(rows) // block_rows)) for rows in parts if len(rows)]
    return training_of_shards(schema, [list(map(block, shard)) for shard in blocks])


MIXED_LEVELS = {2: 5, 3: 300}


def mixed_problem(rows, classes):
    """Return features, labels and weights.

    The features have missing values, columns of few and of many levels, and a mostly zero column.
    """
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 5))
    x[:, 2], x[:, 3] = rng.integers(5, size=rows), 300 ** rng.random(rows) // 1
    x[:, 4] *= rng.random(rows) < 0.1
    y = (
        x[:, 0] * (x[:, 1] > 0)
        + x[:, 2] % 2
        + x[:, 3] % 3
        + 3 * x[:, 4]
        + rng.normal(size=rows) / 2
    )
    x[rng.random(x.shape) < 0.03] = np.nan
    return x, np.floor(y) % classes if classes else y, rng.lognormal(size=rows)


def fit_result(estimator, rows, classes):
    """Return what the estimator's learner gives for rows in this process."""
    (learner,) = learners_of([estimator])
    return learner.fit(rows, classes)


def learn(estimator, x, y, w=None, **options):
    """Return the state that the estimator fits to these arrays, without Spark."""
    classes = tuple(np.unique(y)) if hasattr(estimator, "thresholds") else ()
    return fit_result(estimator, training(x, y, bool(classes), w, **options), classes).state


def sample_from(monkeypatch, rows):
    """Make boosting sample a test's few rows, starting from a sample of this size."""
    for name, value in {"MIN_SAMPLE_ROWS": rows, "ROWS_PER_LEAF": 0, "MIN_WORK": 0}.items():
        monkeypatch.setattr(sample_size, name, value)


def raw_of(state, x):
    return state.raw(RawFeatures(np.array(x, float)))


def assert_same_trees(one, other):
    for field in fields(one):
        assert_array_equal(getattr(one, field.name), getattr(other, field.name), field.name)


def assert_example_runs(spark, stage_type):
    example = doctest.DocTestParser().get_doctest(
        stage_type.__doc__,
        {"spark": spark, stage_type.__name__: stage_type},
        stage_type.__name__,
        None,
        None,
    )
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed


def staged_files(scratch):
    return sorted(Path(scratch).glob("**/sparkml-course/*"))


def cached_ids(spark):
    """Return the cached RDDs' ids. An earlier test's may vanish whenever the JVM collects it."""
    return set(spark.sparkContext._jsc.getPersistentRDDs())


@contextmanager
def counting_jobs(spark):
    """Yield a list that holds the ids of the jobs run inside the block, once it ends."""
    context, group, jobs = spark.sparkContext, uuid.uuid4().hex, []
    context.setLocalProperty("spark.jobGroup.id", group)
    try:
        yield jobs
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    context._jsc.sc().listenerBus().waitUntilEmpty()
    jobs += context.statusTracker().getJobIdsForGroup(group)
