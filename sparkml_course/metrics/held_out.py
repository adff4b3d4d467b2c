"""Judge fitted states on some of the staged rows, without writing a prediction anywhere."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparkml_course.core.scoring import Decision
from sparkml_course.core.state import State
from sparkml_course.data.columns.raw import RawBlock
from sparkml_course.data.columns.schema import Holdout
from sparkml_course.data.rows.base import ResultList, Rows
from sparkml_course.metrics.predictions import Predicted
from sparkml_course.numerics.matrices import Array

# For a state and a block, the `raw` of each model that is judged.
type Predict = Callable[[Any, RawBlock], Iterable[Array]]

_HELD_VALUES = 1 << 22


@dataclass(frozen=True)
class HeldOutEvaluation:
    judge: Any  # a ClassJudge or a NumberJudge
    classes: tuple[Any, ...]
    weights: Holdout | None  # the judge's, which need not be the learner's

    def totals(
        self,
        rows: Rows[RawBlock],
        state: State,
        predict: Predict,
        decisions: Sequence[Decision],
        chooses: Callable[[RawBlock], Array] | None = None,
    ) -> list[Any]:
        """One for each decision, which go with what `predict` gives."""
        task = partial(self._shard_totals, rows.share(state), predict, decisions, chooses)
        return rows.reduce(task, len(decisions) * self.judge.result_bytes).values

    def _shard_totals(
        self,
        shared: Callable[[], State],
        predict: Predict,
        decisions: Sequence[Decision],
        chooses: Callable[[RawBlock], Array] | None,
        blocks: Iterable[RawBlock],
    ) -> ResultList:
        state, held = shared(), 0
        runs: list[list[Predicted]] = [[] for _ in decisions]
        total = ResultList([self.judge.totals([]) for _ in decisions])
        for block in blocks:
            block = block.take(np.flatnonzero(chooses(block))) if chooses else block
            if not len(block):
                continue
            w = block.marks[self.weights] if self.weights else np.ones(len(block))
            for own, raw, decision in zip(runs, predict(state, block), decisions, strict=True):
                own.append(Predicted.of(state, raw, block.label, w, self.classes, decision))
                held += raw.size
            if held > _HELD_VALUES:
                total += ResultList(list(map(self.judge.totals, runs)))
                runs, held = [[] for _ in decisions], 0
        return total + ResultList(list(map(self.judge.totals, runs)))


def submodel_scores(options: Sequence[Any], state: State, block: RawBlock) -> list[Array]:
    return state.submodel_scores(block.features, options)
