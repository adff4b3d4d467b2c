"""This module computes permutation importance: the loss in a metric when a column is permuted.

Each row takes the column's value from a donor row, drawn from a uniform sample of the whole input.
That has the same expectation as permuting all the rows, and needs no Spark shuffle. A permutation
within each partition would be biased wherever the input is sorted.

A trial is one column with one seed. For a model of ours, the rows reach Python once, and the
executors score up to 256 trials in each pass over them. Any other model takes one `transform` and
one evaluation for each trial.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from scipy import sparse

from sparkml_course.base.model import SupervisedModel
from sparkml_course.base.selected_rows import reads_other_rows
from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import RawBlock, RawFeatures, concatenate_features
from sparkml_course.data.columns.selection import ColumnSelection
from sparkml_course.data.rows.base import Monitor
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import KEY
from sparkml_course.errors import InputError
from sparkml_course.inspection.columns import (
    Slot,
    best_model,
    final_model,
    find_slots,
    sample_at_most,
)
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.matrices import Array, is_dense, scale_columns, to_format
from sparkml_course.tuning.evaluators import default_evaluator, evaluation_for, weight_column_of

MAX_COLUMNS = 5000
_DONOR_ROWS = 10_000
_TRIALS_PER_PASS = 256
_DONOR, _VALUE = "__sparkml_course_donor", "__sparkml_course_value"


def permutation_importance(
    model: Any,
    dataset: DataFrame,
    evaluator: Any = None,
    columns: Sequence[str] | None = None,
    repeats: int = 3,
    maxRows: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return how much worse a model's metric gets when each column takes other rows' values.

    `dataset` should hold labelled rows that the model was not fitted on. `evaluator` gives the
    metric. By default that is a regressor's own loss, or for a classifier the log loss, or
    accuracy if it gives no probabilities. `columns` names up to 5,000 columns or slots of vectors,
    by default all that the model reads. Each is permuted `repeats` times, at random from `seed`.
    `maxRows` limits the work to a sample of about that many rows. It is ignored for a model that
    makes lags, since a sample would leave those missing.

    The result is a pandas table with a row for each column, the most important first. `importance`
    is the mean loss in the metric, and `std` its standard deviation over the repeats.
    """
    slots, model = find_slots(model, dataset, columns), best_model(model)
    if not (0 < len(slots) <= MAX_COLUMNS and repeats > 0):
        raise InputError(f"Name from 1 to {MAX_COLUMNS:,} columns, and 1 or more repeats.")
    evaluator = evaluator or default_evaluator(final_model(model))
    rows = dataset if reads_other_rows(model) else sample_at_most(dataset, maxRows, seed)
    trials = [(slot, seed + repeat) for slot in slots for repeat in range(repeats)]
    score = _score_staged if _can_stage(model, evaluator, slots) else _score_frames
    baseline, *scores = score(model, rows, evaluator, trials)
    sign = 1 if evaluator.isLargerBetter() else -1
    losses = sign * (baseline - np.reshape(scores, (-1, repeats)))
    index = pd.Index([slot.name for slot in slots], name="column")
    table = pd.DataFrame({"importance": losses.mean(axis=1), "std": losses.std(axis=1)}, index)
    return table.sort_values("importance", ascending=False, kind="stable")


def _can_stage(model: Any, evaluator: Any, slots: Sequence[Slot]) -> bool:
    """Return whether the model, the metric and the permutations can all be computed in NumPy."""
    if not isinstance(model, SupervisedModel) or model._parts_to_save():
        return False
    features = set(model._feature_schema().column_names())
    return bool(evaluation_for(evaluator, model)) and all(slot.name in features for slot in slots)


def _score_staged(
    model: Any, rows: DataFrame, evaluator: Any, trials: list[tuple[Slot, int]]
) -> list[float]:
    """Return the metric of the unchanged rows and then of each trial, from staged blocks."""
    fitted, schema = model._fitted, model._training_schema()
    evaluation = evaluation_for(evaluator, model)(fitted.classes)  # type: ignore[misc]
    indices = {name: index for index, name in enumerate(schema.features.column_names())}
    permutations = [(ColumnSelection(np.empty(0, int), ()), 0)] + [
        (ColumnSelection.of_columns(schema.features, np.array([indices[slot.name]]))[0], seed)
        for slot, seed in trials
    ]

    def evaluate_trials(training: TrainingData) -> list[float]:
        sample = concatenate_features([block.features for block in training.sample.blocks])
        donors = training.rows.share(sample)
        totals: list[Any] = []
        for start in range(0, len(permutations), _TRIALS_PER_PASS):
            batch = permutations[start : start + _TRIALS_PER_PASS]
            predict = partial(_permuted_scores, donors, batch)
            decisions = [model._scorer().decision] * len(batch)
            state = fitted.state.with_options(model._scorer().options)
            totals += evaluation.totals(training.rows, state, predict, decisions)
        return list(map(evaluation.metric.value, totals))

    schema = replace(schema, weight_name=None, id_name=None)
    schema = schema.with_auxiliary(weight_column_of(evaluator))
    execution = "jobs" if model.getExecution() == "jobs" else "auto"
    return fit_frame(rows, schema, evaluate_trials, execution, Monitor())


def _permuted_scores(
    shared_donors: Any,
    permutations: Sequence[tuple[ColumnSelection, int]],
    state: State,
    block: RawBlock,
) -> Iterator[Array]:
    """Yield a block's raw scores once for each selection of columns and its seed."""
    donors, x = shared_donors(), block.features.x
    scratch = x.copy() if is_dense(x) else None
    for selection, seed in permutations:
        donor_rows = (uniform(block.key, seed) * donors.x.shape[0]).astype(int)
        categories, indices = list(block.features.categories), selection.numeric
        for index in selection.categories:
            categories[index] = donors.categories[index].take(donor_rows)
        values = to_format(False, donors.x[:, indices])[donor_rows]
        if scratch is not None:
            scratch[:, indices] = values
            yield state.raw(RawFeatures(scratch, tuple(categories)))
            scratch[:, indices] = x[:, indices]
            continue
        # For sparse rows, zero the selected columns and add the donors' values in their place.
        kept = np.ones(x.shape[1])
        kept[indices] = 0
        others = sparse.csr_array(scale_columns(x, kept))
        others.data[kept[others.indices] == 0] = 0  # a NaN does not scale to zero
        scatter = sparse.eye_array(x.shape[1], format="csr")[indices]
        permuted = to_format(True, others + sparse.csr_array(values) @ scatter)
        yield state.raw(RawFeatures(permuted, tuple(categories)))


def _score_frames(
    model: Any, rows: DataFrame, evaluator: Any, trials: list[tuple[Slot, int]]
) -> list[float]:
    """Return the metric of the unchanged rows and then of each trial, with a Spark job each."""
    with derived_columns.cached(derived_columns.with_keys(rows, None)) as keyed:
        sample = keyed.orderBy(F.xxhash64(KEY)).limit(_DONOR_ROWS)
        order = Window.partitionBy(derived_columns.PLACEHOLDER).orderBy(KEY)
        numbered = sample.withColumn(_DONOR, F.row_number().over(order) - 1)
        with derived_columns.cached(numbered) as donors:
            scores, count = [evaluator.evaluate(model.transform(keyed))], donors.count()
            for slot, seed in trials:
                values = F.broadcast(donors.select(_DONOR, slot.value(donors).alias(_VALUE)))
                donor = F.pmod(F.xxhash64(KEY, F.lit(seed)), F.lit(count))
                joined = keyed.withColumn(_DONOR, donor).join(values, _DONOR)
                permuted = slot.replaced(joined, F.col(_VALUE))
                scores.append(evaluator.evaluate(model.transform(permuted)))
    return scores
