"""This module evaluates fitted states on staged rows, without writing predictions anywhere.

Each task scores its shard and returns only the metric's totals. One pass serves all the sub-models
of a state, such as the first 10, 20 and 50 trees of one boosted model.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.scoring import Decision
from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import AuxiliaryColumn
from sparkml_course.data.rows.base import ResultList, Rows
from sparkml_course.metrics.predictions import PredictionBatch
from sparkml_course.numerics.matrices import Array

# A raw scorer takes a state and a block, and gives the raw scores of each model to evaluate.
type RawScorer = Callable[[Any, RawBlock], Iterable[Array]]

_MAX_BUFFERED_SCORES = 1 << 22


@dataclass(frozen=True)
class HeldOutEvaluation:
    """A held-out evaluation is an evaluator's metric and weights, in a form that needs no Spark."""

    metric: Any  # a `ClassificationMetric` or a `RegressionMetric`
    classes: tuple[Any, ...]  # empty for regression
    weights: AuxiliaryColumn | None  # the evaluator's weightCol, which may not be the learner's

    def totals(
        self,
        rows: Rows[RawBlock],
        state: State,
        predict: RawScorer,
        decisions: Sequence[Decision],
        mask: Callable[[RawBlock], Array] | None = None,
    ) -> list[Any]:
        """Return the metric's totals for each model that `predict` scores, in one pass.

        `decisions` has one entry for each of those models. `mask` picks the rows of each block to
        evaluate on; by default, all of them.
        """
        task = partial(self._shard_totals, rows.share(state), predict, decisions, mask)
        return rows.reduce(task, len(decisions) * self.metric.result_bytes).values

    def _shard_totals(
        self,
        shared: Callable[[], State],
        predict: RawScorer,
        decisions: Sequence[Decision],
        mask: Callable[[RawBlock], Array] | None,
        blocks: Iterable[RawBlock],
    ) -> ResultList:
        state, buffered = shared(), 0
        pending: list[list[PredictionBatch]] = [[] for _ in decisions]
        total = ResultList([self.metric.totals([]) for _ in decisions])
        for block in blocks:
            block = block.take(np.flatnonzero(mask(block))) if mask else block
            if not len(block):
                continue
            w = block.auxiliary[self.weights] if self.weights else np.ones(len(block))
            for i, (raw, decision) in enumerate(zip(predict(state, block), decisions, strict=True)):
                batch = PredictionBatch.of(state, raw, block.label, w, self.classes, decision)
                pending[i].append(batch)
                buffered += raw.size
            if buffered > _MAX_BUFFERED_SCORES:
                total += ResultList(list(map(self.metric.totals, pending)))
                pending, buffered = [[] for _ in decisions], 0
        return total + ResultList(list(map(self.metric.totals, pending)))


def submodel_scores(options: Sequence[Any], state: State, block: RawBlock) -> list[Array]:
    """Return the raw scores of the sub-model for each of `options`, as a `RawScorer` does."""
    return state.submodel_scores(block.features, options)
