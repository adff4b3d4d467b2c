"""Gather the reference rows, which are the model."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.labels import labels_of
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.scaling import FeatureScaler
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.neighbors.core.state import NeighborState, Vote
from sparkml_course.numerics.hashing import mix
from sparkml_course.numerics.matrices import in_best_form
from sparkml_course.numerics.stored import StoredMatrix

MAX_BYTES = 8 << 30
_PASS_BYTES = 48 << 20
_ROW_BYTES = 32


class _Part(NamedTuple):
    rows: Block
    ids: pa.Array | None


def fit_neighbors(
    training: TrainingData,
    classes: Sequence[Any],
    metric: str,
    standardizes: bool | None,
    vote: Vote,
) -> FitResult:
    data_stats, scaler = training.data_stats, FeatureScaler.for_distances(training, standardizes)
    size = min(12 * data_stats.stored_values, 8 * data_stats.rows * scaler.encoding.width)
    if (size := size + _ROW_BYTES * data_stats.rows) > MAX_BYTES:
        raise InputError(
            f"Every executor would hold {size / 2**30:,.1f} GB of reference rows, and the limit is "
            f"{MAX_BYTES / 2**30:g} GB. Sample them, or use a kernel machine or trees."
        )
    # A share of the rows in each pass, which keeps every result under Spark's limit on their size.
    passes = math.ceil(size / _PASS_BYTES)
    tasks = (partial(_take_share, scaler, classes, number, passes) for number in range(passes))
    parts = [part for task in tasks for part in training.rows.reduce(task)]
    names = [part.ids for part in parts if part.ids is not None]
    rows = concatenate([part.rows for part in parts])
    del parts
    # The order settles ties.
    order, ids, text = np.argsort(rows.key), np.arange(len(rows.w)), np.empty(0, np.uint8)
    if names:
        given = pa.concat_arrays(names)
        if given.null_count:
            raise InputError(f"idCol is null in {given.null_count:,} rows. Fill them in.")
        order = pc.sort_indices(given).to_numpy()
        given = given.take(order)
        ids = np.frombuffer(given.buffers()[1], np.int64, len(given) + (given.type != pa.int64()))
        text = text if given.type == pa.int64() else np.frombuffer(given.buffers()[2], np.uint8)
    rows = rows.take(order)
    points = StoredMatrix.of(in_best_form(rows.x))
    state = NeighborState(scaler, points, rows.y, rows.w, ids, text, len(classes), metric, vote)
    return FitResult(state, "gather")


def _take_share(
    scaler: FeatureScaler,
    classes: Sequence[Any],
    number: int,
    passes: int,
    blocks: Iterable[RawBlock],
) -> list[_Part]:
    parts = []
    for block in blocks:
        is_due = (mix(block.key) % np.uint64(passes) == number) & (block.w > 0)
        raw = block.take(np.flatnonzero(is_due))
        rows = Block(scaler.points(raw.features), labels_of(classes, raw), raw.w, raw.key)
        parts.append(_Part(rows, raw.ids))
    return parts
