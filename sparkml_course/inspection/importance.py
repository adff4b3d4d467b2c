"""How much worse a model does when a column holds other rows' values.

The values come from a uniform sample of the whole input. That has the expectation of a permutation
of all the rows without shuffling them, and a permutation within sorted partitions would not.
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
from sparkml_course.base.subsets import reads_other_rows
from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import RawBlock, RawFeatures, joined_features
from sparkml_course.data.columns.selection import Selection
from sparkml_course.data.rows.base import Monitor
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames import derived_columns
from sparkml_course.engine.frames.columns import KEY
from sparkml_course.errors import InputError
from sparkml_course.inspection.columns import Slot, at_most, chosen_model, final_model, slots_of
from sparkml_course.numerics.hashing import uniform
from sparkml_course.numerics.matrices import Array, in_form, is_dense, scale_columns
from sparkml_course.tuning.evaluators import hearing_for, usual_evaluator, weights_of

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
    """For each column, the mean loss of the metric and its deviation over the repeats.

    The most important come first. Give held-out rows; `maxRows` takes a sample of them.
    """
    slots, model = slots_of(model, dataset, columns), chosen_model(model)
    if not (0 < len(slots) <= MAX_COLUMNS and repeats > 0):
        raise InputError(f"Name from 1 to {MAX_COLUMNS:,} columns, and 1 or more repeats.")
    evaluator = evaluator or usual_evaluator(final_model(model))
    rows = dataset if reads_other_rows(model) else at_most(dataset, maxRows, seed)
    trials = [(slot, seed + repeat) for slot in slots for repeat in range(repeats)]
    is_ours = isinstance(model, SupervisedModel) and not model._parts_to_save()
    if is_ours and hearing_for(evaluator, model):
        is_ours = {slot.name for slot in slots} <= set(model._feature_schema().column_names())
    else:
        is_ours = False
    whole, *scores = (_score_staged if is_ours else _score_frames)(model, rows, evaluator, trials)
    losses = (whole - np.reshape(scores, (-1, repeats))) * (1 if evaluator.isLargerBetter() else -1)
    index = pd.Index([slot.name for slot in slots], name="column")
    table = pd.DataFrame({"importance": losses.mean(axis=1), "std": losses.std(axis=1)}, index)
    return table.sort_values("importance", ascending=False, kind="stable")


def _score_staged(
    model: Any, rows: DataFrame, evaluator: Any, trials: list[tuple[Slot, int]]
) -> list[float]:
    fitted, schema = model._fitted, model._training_schema()
    hearing = hearing_for(evaluator, model)(fitted.classes)  # type: ignore[misc]
    places = {name: place for place, name in enumerate(schema.features.column_names())}
    swaps = [(Selection(np.empty(0, int), ()), 0)] + [
        (Selection.of_columns(schema.features, np.array([places[slot.name]]))[0], seed)
        for slot, seed in trials
    ]

    def learn(training: TrainingData) -> list[float]:
        donors = training.rows.share(joined_features([b.features for b in training.sample.blocks]))
        found: list[Any] = []
        for start in range(0, len(swaps), _TRIALS_PER_PASS):
            own = swaps[start : start + _TRIALS_PER_PASS]
            predict = partial(_swapped_raws, donors, own)
            decisions = [model._scorer().decision] * len(own)
            state = fitted.state.with_options(model._scorer().options)
            found += hearing.totals(training.rows, state, predict, decisions)
        return list(map(hearing.judge.value, found))

    schema = replace(schema, weight_name=None, id_name=None).carrying(weights_of(evaluator))
    return fit_frame(
        rows, schema, learn, "jobs" if model.getExecution() == "jobs" else "auto", Monitor()
    )


def _swapped_raws(
    shared: Any, swaps: Sequence[tuple[Selection, int]], state: State, block: RawBlock
) -> Iterator[Array]:
    donors, x = shared(), block.features.x
    scratch = x.copy() if is_dense(x) else None
    for selection, seed in swaps:
        picks = (uniform(block.key, seed) * donors.x.shape[0]).astype(int)
        categories, places = list(block.features.categories), selection.numeric
        for place in selection.categories:
            categories[place] = donors.categories[place].take(picks)
        values = in_form(False, donors.x[:, places])[picks]
        if scratch is not None:
            scratch[:, places] = values
            yield state.raw(RawFeatures(scratch, tuple(categories)))
            scratch[:, places] = x[:, places]
            continue
        kept = np.ones(x.shape[1])
        kept[places] = 0
        others = sparse.csr_array(scale_columns(x, kept))
        others.data[kept[others.indices] == 0] = 0  # a NaN does not scale to zero
        spread = sparse.csr_array(
            (np.ones(len(places)), places, np.arange(len(places) + 1)), (len(places), x.shape[1])
        )
        yield state.raw(
            RawFeatures(
                in_form(True, others + sparse.csr_array(values) @ spread), tuple(categories)
            )
        )


def _score_frames(
    model: Any, rows: DataFrame, evaluator: Any, trials: list[tuple[Slot, int]]
) -> list[float]:
    """A Spark job for each trial."""
    with derived_columns.cached(derived_columns.with_keys(rows, None)) as keyed:
        sample = keyed.orderBy(F.xxhash64(KEY)).limit(_DONOR_ROWS)
        order = Window.partitionBy(derived_columns.NOTHING).orderBy(KEY)
        with derived_columns.cached(
            sample.withColumn(_DONOR, F.row_number().over(order) - 1)
        ) as donors:
            scores, count = [evaluator.evaluate(model.transform(keyed))], donors.count()
            for slot, seed in trials:
                values = F.broadcast(donors.select(_DONOR, slot.value(donors).alias(_VALUE)))
                pick = F.pmod(F.xxhash64(KEY, F.lit(seed)), F.lit(count))
                swapped = slot.replaced(
                    keyed.withColumn(_DONOR, pick).join(values, _DONOR), F.col(_VALUE)
                )
                scores.append(evaluator.evaluate(model.transform(swapped)))
    return scores
