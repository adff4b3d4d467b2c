"""This module fits an ensemble whose members are all learners, on rows that were read once.

A member's rows are a view with other weights or fewer columns. Members that are requested together
are fitted concurrently, so that each pass over the rows serves them all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from sparkml_course.core.learner import Learner, group_indices
from sparkml_course.core.state import FitResult
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.data.columns.selection import ColumnSelection
from sparkml_course.data.rows.base import Rows, identity
from sparkml_course.data.rows.concurrent_fits import run_concurrently
from sparkml_course.data.training import TrainingData
from sparkml_course.models.ensemble.core import member_fitter
from sparkml_course.models.ensemble.core.state import Member


@dataclass(frozen=True)
class EnsembleLearner(Learner):
    """This learner runs an ensemble's algorithm over the learners of its members."""

    algorithm: member_fitter.EnsembleAlgorithm
    members: Sequence[Learner]

    def reseeded(self, offset: int) -> Self:
        members = [member.reseeded(offset) for member in self.members]
        return replace(super().reseeded(offset), members=members)

    def fit(self, training: TrainingData, classes: Sequence[Any]) -> FitResult:
        fitter = _StagedMemberFitter(self, training, classes)
        state = self.algorithm(fitter)
        return FitResult(state, "members", (), next(iter(fitter.convergence_messages), None))


class _StagedMemberFitter(member_fitter.MemberFitter):
    """This fitter serves one fit of an `EnsembleLearner`."""

    def __init__(
        self, ensemble: EnsembleLearner, training: TrainingData, classes: Sequence[Any]
    ) -> None:
        self._learners, self._training = ensemble.members, training
        self.classes, self.estimator_count = tuple(classes), len(ensemble.members)
        self.seed = ensemble.seed
        self.convergence_messages: list[str] = []

    def on_rows[T](self, work: Callable[[TrainingData], T]) -> T:
        return work(self._training)

    def count_columns(self) -> int:
        return self._training.data_stats.features.column_count

    def finish(self, members: Sequence[Member]) -> tuple[FeatureSchema, tuple[Member, ...]]:
        return self._training.data_stats.features, tuple(members)

    def fit(self, specs: Sequence[member_fitter.MemberSpec]) -> list[Member]:
        rows, data_stats = self._training.rows, self._training.data_stats
        if len(specs) == 1 and (weighting := specs[0].weighting):
            # Weight the rows outside the fit's scratch space, so that what the weighting caches
            # is still there for the next member.
            rows = rows.map_shards(weighting.apply_to_shard)  # type: ignore[arg-type]
            return run_concurrently(rows, [partial(self._fit_member, specs[0], True)], 1)
        limits = [self._learners[spec.estimator].max_concurrent_fits(data_stats) for spec in specs]
        members: dict[int, Member] = {}
        for limit, indices in group_indices(limits).items():
            fits = [partial(self._fit_member, specs[index], False) for index in indices]
            members |= zip(indices, run_concurrently(rows, fits, limit), strict=True)
        return [members[index] for index in range(len(specs))]

    def _fit_member(
        self, spec: member_fitter.MemberSpec, is_weighted: bool, rows: Rows[RawBlock]
    ) -> Member:
        """Fit one member. `is_weighted` tells that `rows` already carry the spec's weighting."""
        training, weigh = replace(self._training, rows=rows), spec.weighting or identity
        schema, selection, select = training.data_stats.schema, None, identity
        if spec.columns is not None:
            all_features = training.data_stats.features
            selection, features = ColumnSelection.of_columns(all_features, spec.columns)
            schema, select = selection.select_schema(schema, features), selection.select_block  # type: ignore[assignment]
        if spec.weighting or selection:
            view = partial(_compose, weigh, select)
            rows = rows.map_blocks(select if is_weighted else view)
            training = training.subset(view, rows, schema)
        learner = self._learners[spec.estimator].reseeded(spec.seed_offset)
        result = learner.fit(*learner.prepare(training, self.classes))
        self.convergence_messages += filter(None, [result.convergence_message])
        return Member(result.state, selection, learner.decision)


def _compose(
    first: Callable[[Any], Any], second: Callable[[Any], Any], block: RawBlock
) -> RawBlock:
    return second(first(block))
