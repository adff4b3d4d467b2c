"""This module fits k-nearest neighbours by collecting the reference rows, which are the model.

Nothing is minimised. Executors scale the rows that have weight, and the driver collects them into
one matrix of rows x features. That takes one pass for every 48 MB, up to a limit of 8 GB.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_course.core.learner import Learner, Submodel
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.feature_scaling import FeatureScaler
from sparkml_course.data.labels import encode_labels
from sparkml_course.data.rows.blocks import Block, concatenate
from sparkml_course.data.training import TrainingData
from sparkml_course.errors import InputError
from sparkml_course.models.neighbors.core.state import NeighborState, Vote
from sparkml_course.numerics.hashing import mix
from sparkml_course.numerics.matrices import Array, to_best_format
from sparkml_course.numerics.stored import StoredMatrix

MAX_BYTES = 8 << 30
_PASS_BYTES = 48 << 20
_ROW_BYTES = 32


class _Part(NamedTuple):
    """A part holds some scaled reference rows, and their ids if `idCol` is set."""

    rows: Block
    ids: pa.Array | None


@dataclass(frozen=True)
class NeighborLearner(Learner):
    """This learner collects the training rows, which are the model."""

    keeps_ids = True

    metric: str
    standardizes: bool | None
    vote: Vote

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        """Collect the reference rows into a model, or raise if they would not fit an executor."""
        data_stats = training.data_stats
        scaler = FeatureScaler.for_distances(training, self.standardizes)
        size = min(12 * data_stats.stored_values, 8 * data_stats.rows * scaler.encoding.width)
        if (size := size + _ROW_BYTES * data_stats.rows) > MAX_BYTES:
            raise InputError(
                f"Every executor would hold {size / 2**30:,.1f} GB of reference rows, and the "
                f"limit is {MAX_BYTES / 2**30:g} GB. Sample them, or use a kernel machine or trees."
            )
        # Each pass collects a fraction of the rows, to stay under Spark's limit on a result's size.
        passes = math.ceil(size / _PASS_BYTES)
        tasks = (partial(_collect_fraction, scaler, classes, i, passes) for i in range(passes))
        parts = [part for task in tasks for part in training.rows.reduce(task)]
        id_parts = [part.ids for part in parts if part.ids is not None]
        rows = concatenate([part.rows for part in parts])
        del parts
        order, ids, text = _sort_ids(id_parts, rows.key)
        rows = rows.take(order)
        points = StoredMatrix.of(to_best_format(rows.x))
        reference = points, rows.y, rows.w, ids, text
        state = NeighborState(scaler, *reference, len(classes), self.metric, self.vote)
        return FitResult(state, "gather")

    def submodel(self) -> Submodel:
        """A search for the largest k serves every other vote too."""
        return Submodel(replace(self, vote=Vote(1, "uniform", None)), self.vote.k, self.vote)


def _sort_ids(id_parts: list[pa.Array], keys: Array) -> tuple[Array, Array, Array]:
    """Return the order of the rows, which breaks ties, and `NeighborState`'s `ids` and `id_text`.

    Rows are sorted by their ids. If they have none, they are sorted by key and then numbered.
    """
    no_text = np.empty(0, np.uint8)
    if not id_parts:
        return np.argsort(keys), np.arange(len(keys)), no_text
    ids = pa.concat_arrays(id_parts)
    if ids.null_count:
        raise InputError(f"idCol is null in {ids.null_count:,} rows. Fill them in.")
    order, is_text = pc.sort_indices(ids).to_numpy(), ids.type != pa.int64()
    buffers = ids.take(order).buffers()
    text = np.frombuffer(buffers[2], np.uint8) if is_text else no_text
    return order, np.frombuffer(buffers[1], np.int64, len(ids) + is_text), text


def _collect_fraction(
    scaler: FeatureScaler,
    classes: Sequence[Any],
    pass_index: int,
    passes: int,
    blocks: Iterable[RawBlock],
) -> list[_Part]:
    """Return the scaled rows whose keys hash to this pass."""
    parts = []
    for block in blocks:
        is_selected = (mix(block.key) % np.uint64(passes) == pass_index) & (block.w > 0)
        raw = block.take(np.flatnonzero(is_selected))
        rows = Block(scaler.points(raw.features), encode_labels(classes, raw), raw.w, raw.key)
        parts.append(_Part(rows, raw.ids))
    return parts
