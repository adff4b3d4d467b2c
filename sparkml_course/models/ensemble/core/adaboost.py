"""This module runs AdaBoost (SAMME for classes, R2 for numbers) over any estimator with weights.

The rules are those of `trees/core/adaboost.py`. The driver runs the rounds. Each round fits a
member, and then executors sum its weighted error in one pass. Regression takes another pass first,
for the largest error.
"""

import math
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.labels import class_numbers
from sparkml_course.data.rows.shards import Shard
from sparkml_course.data.training import TrainingData
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter, MemberSpec, Weighting
from sparkml_course.models.ensemble.core.state import Member, MixtureState
from sparkml_course.models.trees.core.adaboost import check_one_output, estimator_weight, r2_losses
from sparkml_course.numerics.matrices import Array


class _Round(NamedTuple):
    """A round holds one member, and the numbers with which its errors change the rows' weights."""

    member: Member
    max_error: float = 1.0  # regression errors are divided by this; zero leaves them unscaled
    weight: float = 0.0  # the member's weight in the ensemble
    shift: float = 0.0  # keeps the total weight near what it was


@dataclass(frozen=True)
class _BoostingWeights(Weighting):
    """This weighting multiplies each row's weight by a factor that grows with past rounds' errors.

    The factors' logarithms are cached beside each block, so a round need score only one member.
    """

    classes: tuple[Any, ...]
    loss: str
    cache_key: str  # unique to this fit
    rounds: tuple[_Round, ...] = ()
    is_integer = False

    def errors(self, block: RawBlock, round_: _Round) -> Array:
        """Return each row's loss under the round's member: 0 or 1 for a classifier."""
        if self.classes:
            predicted = round_.member.choice(block.features)
            return 1.0 * (predicted != class_numbers(self.classes, block))
        residuals = np.abs(round_.member.raw(block.features) - block.label)[:, 0]
        if not round_.max_error:
            return residuals
        return r2_losses(self.loss, (residuals / round_.max_error).clip(0, 1))

    def _log_factors(self, block: RawBlock, first: int = 0) -> Array:
        """Return the sum for each row over the rounds from `first` on."""
        steps = (r.weight * self.errors(block, r) + r.shift for r in self.rounds[first:])
        return sum(steps, np.zeros(len(block)))

    def factors(self, block: RawBlock) -> Array:
        return np.exp(self._log_factors(block))

    def apply_to_shard(self, shard: Shard[RawBlock]) -> Iterator[RawBlock]:
        done, scratch = len(self.rounds), shard.scratch
        for number, block in enumerate(shard):
            now, before = (f"{self.cache_key}-{number}-{step}" for step in (done, done - 1))
            if (cached := scratch.find(now)) is None:
                (old,) = scratch.find(before) or [None]
                logs = self._log_factors(block, 0 if old is None else done - 1)
                cached = scratch.cache(now, partial(list, [logs if old is None else old + logs]))
                scratch.drop(before)
            (logs,) = cached
            yield replace(block, w=block.w * np.exp(logs))


def fit_member_adaboost(rounds: int, step: float, loss: str, fitter: MemberFitter) -> MixtureState:
    """Fit up to `rounds` members in turn, each with more weight on the earlier ones' errors."""
    weighting = _BoostingWeights(fitter.classes, loss, uuid.uuid4().hex[:12])
    other_classes = max(1, len(fitter.classes) - 1)
    for number in range(rounds):
        (member,) = fitter.fit([MemberSpec(0, weighting, seed_offset=number)])
        if not fitter.classes:
            check_one_output(member.state.outputs)
        round_, error = fitter.on_rows(partial(_evaluate_member, weighting, member))
        weight, is_last = estimator_weight(error, other_classes, step, is_first=not number)
        if weight:
            round_ = round_._replace(weight=weight)
            weighting = replace(weighting, rounds=(*weighting.rounds, round_))
        if is_last:
            break
    schema, members = fitter.finish([round_.member for round_ in weighting.rounds])
    weights = np.array([round_.weight for round_ in weighting.rounds])
    return MixtureState(schema, members, weights, "samme" if fitter.classes else "median")


def _evaluate_member(
    weighting: _BoostingWeights, member: Member, training: TrainingData
) -> tuple[_Round, float]:
    """Return a new member's round, still without its weight, and its weighted mean error."""
    rows, round_ = training.rows.map_shards(weighting.apply_to_shard), _Round(member)  # type: ignore[arg-type]
    if not weighting.classes:
        maxima = rows.reduce(partial(_max_error, weighting, _Round(member, 0.0)))
        round_ = _Round(member, max(maxima) or 1.0)
    weight, error = rows.reduce(partial(_weighted_error, weighting, round_))
    return round_._replace(shift=math.log(training.data_stats.weight / weight)), error / weight


def _max_error(
    weighting: _BoostingWeights, round_: _Round, blocks: Iterable[RawBlock]
) -> list[float]:
    return [max(float(weighting.errors(b, round_)[b.w > 0].max(initial=0)) for b in blocks)]


def _weighted_error(
    weighting: _BoostingWeights, round_: _Round, blocks: Iterable[RawBlock]
) -> Array:
    return np.sum([(b.w.sum(), b.w @ weighting.errors(b, round_)) for b in blocks], axis=0)
