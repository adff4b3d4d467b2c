"""This module computes members' outputs on rows that they were not fitted on.

Stacking and calibration learn from these outputs. Each estimator is fitted once for each fold and
once on all the rows. Executors then score each row with the members that held it out, and cache the
result, with the members' outputs side by side as its features.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from sparkml_course.data.columns.raw import RawBlock, RawFeatures
from sparkml_course.data.folds import FoldPlan, TrainTestSplit
from sparkml_course.data.labels import apply_class_weights, encode_labels
from sparkml_course.data.rows.base import Rows
from sparkml_course.data.rows.blocks import Block
from sparkml_course.data.training import TrainingData
from sparkml_course.models.ensemble.core.member_fitter import MemberFitter, MemberSpec, Weighting
from sparkml_course.models.ensemble.core.state import Member
from sparkml_course.numerics.matrices import Array

_NESTED_SALT = 0x0FF01D  # these folds may lie inside a validator's

# This computes a member's output, (rows,) or (rows, k), from some rows' features and labels.
type Output = Callable[[Member, RawFeatures, Array], Array]


@dataclass(frozen=True, eq=False)
class _TrainingRows(Weighting):
    """This weighting keeps a split's training rows, or all rows, and applies any class weights."""

    split: TrainTestSplit | None
    classes: tuple[Any, ...]
    class_factors: Array | None
    holds_out = True

    @property
    def is_integer(self) -> bool:  # type: ignore[override]
        return self.class_factors is None

    def factors(self, block: RawBlock) -> Array:
        is_training = self.split.is_training(block) if self.split else np.ones(len(block))
        if self.class_factors is None:
            return is_training
        return is_training * self.class_factors[encode_labels(self.classes, block)]


def learn_out_of_fold[T](
    fitter: MemberFitter,
    fold_plan: FoldPlan,
    output: Output,
    learn: Callable[[Rows[Block]], T],
    class_weight: Any = None,
) -> tuple[list[Member], T]:
    """Return members fitted on all the rows, and what `learn` makes of out-of-fold outputs.

    `class_weight` applies to the members' rows, and not to those that `learn` is given.
    """
    fold_plan = replace(fold_plan, seed=fitter.seed + _NESTED_SALT, strata=fitter.classes)
    count = fitter.estimator_count

    def prepare(training: TrainingData) -> tuple[list[TrainTestSplit], Array | None]:
        weighted = apply_class_weights(training, fitter.classes, class_weight)
        return fold_plan.make_folds(training).splits, fitter.class_factors(training, weighted)

    splits, factors = fitter.on_rows(prepare)
    weightings = [None if factors is None else _TrainingRows(None, fitter.classes, factors)]
    weightings += [_TrainingRows(split, fitter.classes, factors) for split in splits]
    specs = [MemberSpec(index, weighting) for weighting in weightings for index in range(count)]
    members, *by_split = map(list, batched(fitter.fit(specs), count, strict=True))

    def on_rows(training: TrainingData) -> T:
        shared = training.rows.share(by_split)
        return learn(training.rows.cache(partial(_outputs, fitter.classes, splits, shared, output)))

    return members, fitter.on_rows(on_rows)


def _outputs(
    classes: Sequence[Any],
    splits: Sequence[TrainTestSplit],
    shared: Callable[[], list[list[Member]]],
    output: Output,
    blocks: Iterable[RawBlock],
) -> Iterator[Block]:
    for block in blocks:
        folds = splits[0].folds(block)
        for split, members in zip(splits, shared(), strict=True):
            held_out = block.take(np.flatnonzero((folds == split.test_fold) & (block.w > 0)))
            if len(held_out):
                y = encode_labels(classes, held_out)
                x = np.column_stack([output(member, held_out.features, y) for member in members])
                yield Block(x, y, held_out.w, held_out.key)
