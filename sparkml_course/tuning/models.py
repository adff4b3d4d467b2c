"""The validators' models hold the best model, and the scores of every setting."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from sparkml_course.base.pyspark_bases import Model
from sparkml_course.tuning.evaluators import is_classifier, usual_evaluator
from sparkml_course.tuning.params import FoldParams, SplitParams, ValidatorParams


class TunedModel(ValidatorParams, Model):
    bestModel: ClassVar[Any]
    subModels: ClassVar[Any] = None

    def _evaluator(self) -> Any:
        """A model notes its evaluator, unless 0.3.0 saved it, which judged regressors by RMSE."""
        estimator = self._value(self.estimator)
        return self._value(self.evaluator) or usual_evaluator(
            estimator, None if is_classifier(estimator) else "rmse"
        )

    def _notes_to_save(self) -> dict[str, Any]:
        scores = [[None if np.isnan(s) else s for s in own] for own in self._scores.tolist()]
        return {"scores": scores, "method": self.method}

    def _restore_notes(self, notes: dict[str, Any]) -> None:
        self._scores, self.method = np.array(notes["scores"], float), notes["method"]

    def _parts_to_save(self) -> dict[str, Any]:
        return {"bestModel": self.bestModel}

    def _restore_parts(self, parts: dict[str, Any]) -> None:
        vars(self)["bestModel"] = parts["bestModel"]

    def copy(self, extra: Any = None) -> Any:
        other = super().copy(extra)
        vars(other)["bestModel"] = self.bestModel.copy(extra)
        return other

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self.bestModel.transform(dataset)

    @property
    def bestIndex(self) -> int:
        return self._choose(self._scores)

    @property
    def bestParams(self) -> dict[str, Any]:
        return self._named()[self.bestIndex]

    def _named(self) -> list[dict[str, Any]]:
        """A Param's name alone, unless several stages vary one of that name."""
        params = {param for own in self._grid() for param in own}
        names = [param.name for param in params]
        return [
            {p.name if names.count(p.name) == 1 else str(p): value for p, value in own.items()}
            for own in self._grid()
        ]

    @property
    def results(self) -> pd.DataFrame:
        """A row for each setting, in the grid's order."""
        scores, (name, is_larger_better) = self._scores, self._metric()
        table = pd.DataFrame(self._named(), range(scores.shape[1]))
        table[name] = scores.mean(axis=0)
        if len(scores) > 1:
            table["standardError"] = scores.std(axis=0, ddof=1) / np.sqrt(len(scores))
        ranks = table[name].rank(method="min", ascending=not is_larger_better, na_option="bottom")
        table["rank"], table["chosen"] = ranks.astype(int), table.index == self.bestIndex
        folds = {f"fold{number}": own for number, own in enumerate(scores) if len(scores) > 1}
        return table.assign(**folds)

    def __repr__(self) -> str:
        if "bestModel" not in vars(self):
            return super().__repr__()
        score = f"{self._metric()[0]}={self._scores.mean(axis=0)[self.bestIndex]:.6g}"
        return f"{type(self).__name__}: {score} at {self.bestParams}, by {self.bestModel!r}"


class CrossValidatorModel(FoldParams, TunedModel):
    """Fitted by `CrossValidator`."""

    @property
    def avgMetrics(self) -> list[float]:
        return self._scores.mean(axis=0).tolist()

    @property
    def stdMetrics(self) -> list[float]:
        return self._scores.std(axis=0).tolist()


class TrainValidationSplitModel(SplitParams, TunedModel):
    """Fitted by `TrainValidationSplit`."""

    @property
    def validationMetrics(self) -> list[float]:
        return self._scores[0].tolist()
