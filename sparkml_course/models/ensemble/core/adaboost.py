"""AdaBoost over any learner that takes weights, by the rules of `trees.adaboost`."""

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
from sparkml_course.models.trees.core.adaboost import check_one_output, r2_losses, verdict
from sparkml_course.numerics.matrices import Array


class _Round(NamedTuple):
    member: Member
    largest_miss: float = 1.0
    say: float = 0.0
    shift: float = 0.0  # keeps the total weight near what it was


@dataclass(frozen=True)
class _Emphasis(Weighting):
    """A row's score, the logarithm of its factor, is kept beside its block from round to round."""

    classes: tuple[Any, ...]
    loss: str
    name: str
    rounds: tuple[_Round, ...] = ()
    is_whole = False

    def misses(self, block: RawBlock, turn: _Round) -> Array:
        if self.classes:
            return 1.0 * (turn.member.choice(block.features) != class_numbers(self.classes, block))
        sizes = np.abs(turn.member.raw(block.features) - block.label)[:, 0]
        return (
            r2_losses(self.loss, (sizes / turn.largest_miss).clip(0, 1))
            if turn.largest_miss
            else sizes
        )

    def _scores(self, block: RawBlock, first: int = 0) -> Array:
        steps = (turn.say * self.misses(block, turn) + turn.shift for turn in self.rounds[first:])
        return sum(steps, np.zeros(len(block)))

    def factors(self, block: RawBlock) -> Array:
        return np.exp(self._scores(block))

    def of_shard(self, shard: Shard[RawBlock]) -> Iterator[RawBlock]:
        done, scratch = len(self.rounds), shard.scratch
        for number, block in enumerate(shard):
            now, before = (f"{self.name}-{number}-{step}" for step in (done, done - 1))
            if (kept := scratch.find(now)) is None:
                (old,) = scratch.find(before) or [None]
                scores = self._scores(block) if old is None else old + self._scores(block, done - 1)
                kept = scratch.keep(now, partial(list, [scores]))
                scratch.drop(before)
            (scores,) = kept
            yield replace(block, w=block.w * np.exp(scores))


def fit_member_adaboost(rounds: int, step: float, loss: str, fitter: MemberFitter) -> MixtureState:
    emphasis = _Emphasis(fitter.classes, loss, uuid.uuid4().hex[:12])
    for number in range(rounds):
        (member,) = fitter.fit([MemberSpec(0, emphasis, seed_offset=number)])
        if not fitter.classes:
            check_one_output(member.state.outputs)
        turn, error = fitter.on_rows(partial(_judge, emphasis, member))
        say, is_last = verdict(error, max(1, len(fitter.classes) - 1), step, is_first=not number)
        if say:
            emphasis = replace(emphasis, rounds=(*emphasis.rounds, turn._replace(say=say)))
        if is_last:
            break
    schema, members = fitter.finish([turn.member for turn in emphasis.rounds])
    says = np.array([turn.say for turn in emphasis.rounds])
    return MixtureState(schema, members, says, "samme" if fitter.classes else "median")


def _judge(emphasis: _Emphasis, member: Member, training: TrainingData) -> tuple[_Round, float]:
    rows, turn = training.rows.stream(emphasis.of_shard), _Round(member)  # type: ignore[arg-type]
    if not emphasis.classes:
        sizes = rows.reduce(partial(_largest_miss, emphasis, _Round(member, 0.0)))
        turn = _Round(member, max(sizes) or 1.0)
    weight, missed = rows.reduce(partial(_missed_weight, emphasis, turn))
    return turn._replace(shift=math.log(training.data_stats.weight / weight)), missed / weight


def _largest_miss(emphasis: _Emphasis, turn: _Round, blocks: Iterable[RawBlock]) -> list[float]:
    return [max(float(emphasis.misses(b, turn)[b.w > 0].max(initial=0)) for b in blocks)]


def _missed_weight(emphasis: _Emphasis, turn: _Round, blocks: Iterable[RawBlock]) -> Array:
    return np.sum([(b.w.sum(), b.w @ emphasis.misses(b, turn)) for b in blocks], axis=0)
