"""This module holds a fitted k-nearest-neighbours model, and turns neighbours into predictions."""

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
from sparkml_course.models.neighbors.core.index import METRICS, NeighborIndex
from sparkml_course.numerics.matrices import Array, ratio
from sparkml_course.numerics.stored import StoredMatrix

WEIGHTINGS = ("uniform", "distance", "gaussian")


@dataclass(frozen=True)
class Vote:
    """A vote says how many neighbours count, and how their distances weight them."""

    k: int
    weighting: str
    bandwidth: float | None  # None takes each query's distance to its last neighbour

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Vote:
        """Return the vote that a stage's Params, by name, ask for."""
        return cls(params["k"], params["weighting"], params.get("bandwidth"))

    def weights(self, distances: Array) -> Array:
        """Return each neighbour's weight, as queries x k.

        Weights are relative to the nearest neighbour's, so that they cannot all underflow to zero.
        """
        nearest = distances[:, :1]
        if self.weighting == "uniform":
            return np.ones_like(distances)
        if self.weighting == "distance":  # rows at distance zero share the whole vote
            return np.where(distances == nearest, 1, ratio(nearest, distances))
        bandwidth = np.full_like(nearest, self.bandwidth) if self.bandwidth else distances[:, -1:]
        excess = ratio(distances - nearest, bandwidth) * ratio(distances + nearest, bandwidth)
        return np.exp(-excess / 2)


@dataclass(frozen=True)
class NeighborState(ScaledState):
    """A neighbour state holds the scaled reference rows, with their labels, weights and ids.

    Every process that scores holds all the rows, and builds its own index on first use.
    """

    points: StoredMatrix
    labels: Array  # class indices, or rows x outputs
    weights: Array
    ids: Array  # integer ids, or for text ids the rows + 1 offsets into `id_text`
    id_text: Array  # UTF-8 bytes
    classes: int  # how many there are; zero for regression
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
        """Tell whether the ids are strings and not integers."""
        return len(self.ids) > self.points.rows

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborIndex(self.points.matrix(), self.metric)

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
        """Return a copy for scoring one batch, with `options` as its vote if that is given.

        The copy shares the index. It caches its last search, so several outputs cost one search.
        """
        other = copy.copy(self)
        shared = {"_index": self._index, "_id_array": self._id_array, "_last_search": {}}
        vars(other).update(shared, vote=options or self.vote)
        return other

    def _search(self, features: RawFeatures) -> tuple[Array, Array]:
        """Return the neighbours' distances and row indices, each as queries x k."""
        cache = vars(self).get("_last_search", {})
        if cache.get("features") is not features:
            result = self._index.search(self.scaler.points(features), self.vote.k)
            if not np.isfinite(result[0]).all():
                raise InputError("A distance is too large for a double. Rescale the features.")
            cache.update(features=features, result=result)
        return cache["result"]

    def raw(self, features: RawFeatures) -> Array:
        return self._aggregate(self.vote, *self._search(features))

    def submodel_scores(self, features: RawFeatures, options: Sequence[Vote]) -> list[Array]:
        nearest = self._search(features)
        return [self._aggregate(vote, *nearest) for vote in options]

    def submodel_scores_without(
        self, features: RawFeatures, ids: pa.Array, votes: Sequence[Vote]
    ) -> list[Array]:
        """Return leave-one-out scores under each vote, for the reference rows with these ids."""
        with_one_more = self.with_options(replace(self.vote, k=self.vote.k + 1))
        distances, indices = with_one_more._search(features)
        is_other = indices != pc.index_in(ids, self._id_array).fill_null(-1).to_numpy()[:, None]
        is_other[is_other.all(axis=1), -1] = False
        nearest = [part[is_other].reshape(len(indices), -1) for part in (distances, indices)]
        return [self._aggregate(vote, *nearest) for vote in votes]

    def _aggregate(self, vote: Vote, distances: Array, indices: Array) -> Array:
        """Return each class's share of the vote, or the weighted mean of the labels."""
        distances, indices = distances[:, : vote.k], indices[:, : vote.k]
        votes = vote.weights(distances) * self.weights[indices]
        totals = votes.sum(axis=1, keepdims=True)
        if not self.classes:
            return np.einsum("qk,qko->qo", votes, self.labels[indices]) / totals
        cells = self.labels[indices] + self.classes * np.arange(len(indices))[:, None]
        sums = np.bincount(cells.ravel(), votes.ravel(), len(indices) * self.classes)
        return sums.reshape(len(indices), -1) / totals

    def probability(self, raw: Array) -> Array:
        return raw

    def neighbors(self, features: RawFeatures) -> pa.Array:
        """Return each row's neighbours, nearest first, as a list of `(id, distance)` structs."""
        distances, indices = self._search(features)
        ids = self._id_array.take(indices.ravel())
        ids = ids.cast(pa.string()) if self.has_text_ids else ids
        pairs = pa.StructArray.from_arrays([ids, distances.ravel()], ["id", "distance"])
        offsets = np.arange(len(indices) + 1, dtype=np.int32) * indices.shape[1]
        return pa.ListArray.from_arrays(offsets, pairs)
