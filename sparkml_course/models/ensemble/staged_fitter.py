"""Fit an ensemble's members on rows that were read once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from sparkml_course.base.running import learn_alongside
from sparkml_course.base.shared_params import decision_of
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.data.columns.selection import Selection
from sparkml_course.data.rows.base import Rows, itself
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.data.training import TrainingData
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter, MemberSpec
from sparkml_course.models.ensemble.core.state import Member


def reseeded(learner: Any, draw: int) -> Any:
    if not (draw and learner.hasParam("seed")):
        return learner
    return learner.copy({learner.seed: (learner.getSeed() + draw) % 2**63})


class StagedMemberFitter(MemberFitter):
    def __init__(self, training: TrainingData, classes: Sequence[Any]) -> None:
        self._training, self.classes = training, tuple(classes)
        self.convergence_messages: list[str] = []

    def on_rows[T](self, work: Callable[[TrainingData], T]) -> T:
        return work(self._training)

    def count_columns(self) -> int:
        return self._training.data_stats.features.column_count

    def settle(self, members: Sequence[Member]) -> tuple[FeatureSchema, tuple[Member, ...]]:
        return self._training.data_stats.features, tuple(members)

    def fit(self, orders: Sequence[MemberSpec]) -> list[Member]:
        rows, data_stats = self._training.rows, self._training.data_stats
        found: dict[int, Member] = {}
        if len(orders) == 1 and (weighting := orders[0].weighting):
            # Outside the lane, so that what the weighting keeps is there for the next member.
            rows = rows.stream(weighting.of_shard)  # type: ignore[arg-type]
            return run_concurrently(rows, [partial(self._member, orders[0], True)], 1)
        by_lanes = sorted((order.learner._lanes(data_stats), n) for n, order in enumerate(orders))
        for lanes, group in groupby(by_lanes, lambda pair: pair[0]):
            numbers = [number for _, number in group]
            works = [partial(self._member, orders[number], False) for number in numbers]
            found |= zip(numbers, run_concurrently(rows, works, lanes), strict=True)
        return [found[number] for number in range(len(orders))]

    def _member(self, order: MemberSpec, is_weighted: bool, rows: Rows[RawBlock]) -> Member:
        training, weigh = replace(self._training, rows=rows), order.weighting or itself
        schema, selection, select = training.data_stats.schema, None, itself
        if order.columns is not None:
            selection, part = Selection.of_columns(training.data_stats.features, order.columns)
            schema, select = selection.of_schema(schema, part), selection.of_block  # type: ignore[assignment]
        if order.weighting or selection:
            view = partial(_in_turn, weigh, select)
            training = training.narrowed(view, rows.derive(select if is_weighted else view), schema)
        outcome = learn_alongside(reseeded(order.learner, order.draw), training, self.classes)
        self.convergence_messages += filter(None, [outcome.convergence_message])
        return Member(outcome.state, selection, decision_of(order.learner))


def _in_turn(
    first: Callable[[Any], Any], second: Callable[[Any], Any], block: RawBlock
) -> RawBlock:
    return second(first(block))
