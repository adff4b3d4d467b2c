"""The reference rows, and their vote."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_course.core.state import ScaledState
from sparkml_course.data.columns.raw import RawFeatures
from sparkml_course.errors import InputError
from sparkml_course.models.neighbors.core.index import METRICS, Index
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.numerics.stored import StoredMatrix

WEIGHTINGS = ("uniform", "distance", "gaussian")


@dataclass(frozen=True)
class Vote:
    k: int
    weighting: str
    bandwidth: float | None  # None takes each query's distance to its last neighbour

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Vote:
        """Return the vote that a stage's Params, by name, ask for."""
        return cls(params["k"], params["weighting"], params.get("bandwidth"))

    def weights(self, distances: Array) -> Array:
        """Relative to the nearest neighbour's, so that they cannot all vanish."""
        nearest = distances[:, :1]
        if self.weighting == "uniform":
            return np.ones_like(distances)
        if self.weighting == "distance":  # rows at no distance share the whole vote
            return np.where(distances == nearest, 1, ratio(nearest, distances))
        width = np.full_like(nearest, self.bandwidth) if self.bandwidth else distances[:, -1:]
        return np.exp(-ratio(distances - nearest, width) * ratio(distances + nearest, width) / 2)


@dataclass(frozen=True)
class NeighborState(ScaledState):
    points: StoredMatrix
    labels: Array  # class numbers, or rows x outputs
    weights: Array
    ids: Array  # or, if they are text, where each starts in `id_text`, and then its end
    id_text: Array
    classes: int
    metric: str
    vote: Vote
    has_vote_shares = True

    def __post_init__(self) -> None:
        rows = self.points.rows
        if not (
            self.points.width == self.width
            and len(self.labels) == len(self.weights) == rows > 0
            and len(self.ids) in (rows, rows + 1)
            and self.metric in METRICS
            and (not self.classes or 0 <= self.labels.min() <= self.labels.max() < self.classes)
        ):
            raise InputError("The reference rows do not match their labels or features.")

    @property
    def outputs(self) -> int:
        return self.classes or self.labels.shape[1]

    @property
    def has_probability(self) -> bool:
        return self.classes > 0

    @property
    def has_text_ids(self) -> bool:
        return len(self.ids) > self.points.rows

    @cached_property
    def _index(self) -> Index:
        return Index(self.points.matrix(), self.metric)

    @cached_property
    def _id_array(self) -> pa.Array:
        if not self.has_text_ids:
            return pa.array(self.ids)
        buffers = map(pa.py_buffer, (self.ids, self.id_text))
        texts = pa.LargeStringArray.from_buffers(self.points.rows, *buffers)
        texts.validate(full=True)
        return texts

    def scoring_options(self, params: Mapping[str, Any]) -> Vote:
        if params["metric"] != self.metric:
            raise InputError(f"This model was fitted with metric='{self.metric}'.")
        return Vote.from_params(params)

    def with_options(self, options: Any) -> NeighborState:
        """A copy for one batch, which shares the index and so may remember its search."""
        other = copy.copy(self)
        shared = {"_index": self._index, "_id_array": self._id_array, "_found": {}}
        vars(other).update(shared, vote=options or self.vote)
        return other

    def _search(self, features: RawFeatures) -> tuple[Array, Array]:
        found = vars(self).get("_found", {})
        if found.get("features") is not features:
            result = self._index.search(self.scaler.points(features), self.vote.k)
            if not np.isfinite(result[0]).all():
                raise InputError("A distance is too large for a double. Rescale the features.")
            found.update(features=features, result=result)
        return found["result"]

    def raw(self, features: RawFeatures) -> Array:
        return self._tally(self.vote, *self._search(features))

    def submodel_scores(self, features: RawFeatures, options: Sequence[Vote]) -> list[Array]:
        found = self._search(features)
        return [self._tally(vote, *found) for vote in options]

    def submodel_scores_without(
        self, features: RawFeatures, ids: pa.Array, votes: Sequence[Vote]
    ) -> list[Array]:
        """For reference rows, each without its own vote."""
        distances, places = self.with_options(replace(self.vote, k=self.vote.k + 1))._search(
            features
        )
        is_other = places != pc.index_in(ids, self._id_array).fill_null(-1).to_numpy()[:, None]
        is_other[is_other.all(axis=1), -1] = False
        found = [part[is_other].reshape(len(places), -1) for part in (distances, places)]
        return [self._tally(vote, *found) for vote in votes]

    def _tally(self, vote: Vote, distances: Array, places: Array) -> Array:
        """Each class's share of the vote, or the weighted mean of the labels."""
        distances, places = distances[:, : vote.k], places[:, : vote.k]
        votes = vote.weights(distances) * self.weights[places]
        totals = votes.sum(axis=1, keepdims=True)
        if not self.classes:
            return np.einsum("qk,qko->qo", votes, self.labels[places]) / totals
        cells = self.labels[places] + self.classes * np.arange(len(places))[:, None]
        sums = np.bincount(cells.ravel(), votes.ravel(), len(places) * self.classes)
        return sums.reshape(len(places), -1) / totals

    def probability(self, raw: Array) -> Array:
        return raw

    def neighbors(self, features: RawFeatures) -> pa.Array:
        distances, places = self._search(features)
        ids = self._id_array.take(places.ravel())
        ids = ids.cast(pa.string()) if self.has_text_ids else ids
        pairs = pa.StructArray.from_arrays([ids, distances.ravel()], ["id", "distance"])
        return pa.ListArray.from_arrays(
            np.arange(len(places) + 1, dtype=np.int32) * places.shape[1], pairs
        )
