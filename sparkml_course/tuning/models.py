"""The validators' models hold the best model, and the scores of every setting."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from sparkml_course.base.pyspark_bases import Model
from sparkml_course.tuning.evaluators import default_evaluator, is_classifier
from sparkml_course.tuning.params import FoldParams, SplitParams, ValidatorParams


class TunedModel(ValidatorParams, Model):
    """This is the base of the validators' models, which transform with `bestModel`.

    `bestModel` is the chosen setting's model, fitted on all the rows. `subModels` is None unless
    `collectSubModels` was set. `method` tells how the search ran: "staged" read the rows once,
    "refitted" made a DataFrame for each split, and "unfolded" used no folds.
    """

    bestModel: ClassVar[Any]
    subModels: ClassVar[Any] = None

    def _evaluator(self) -> Any:
        """Return the evaluator. If a model of 0.3.0 has none, it scored regressors by RMSE."""
        if evaluator := self._value(self.evaluator):
            return evaluator
        estimator = self._value(self.estimator)
        return default_evaluator(estimator, None if is_classifier(estimator) else "rmse")

    def _notes_to_save(self) -> dict[str, Any]:
        scores = [[None if np.isnan(s) else s for s in row] for row in self._scores.tolist()]
        return {"scores": scores, "method": self.method}

    def _restore_notes(self, notes: dict[str, Any]) -> None:
        self._scores, self.method = np.array(notes["scores"], float), notes["method"]

    def _parts_to_save(self) -> dict[str, Any]:
        return {"bestModel": self.bestModel}

    def _restore_parts(self, parts: dict[str, Any]) -> None:
        vars(self)["bestModel"] = parts["bestModel"]

    def copy(self, extra: Any = None) -> Any:
        """Return a copy of this model and of its `bestModel`, with any `extra` Params set."""
        other = super().copy(extra)
        vars(other)["bestModel"] = self.bestModel.copy(extra)
        return other

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self.bestModel.transform(dataset)

    @property
    def metricName(self) -> str:
        """This is the name of the metric that ranked the settings, and its column in `results`."""
        return self._metric()[0]

    @property
    def bestIndex(self) -> int:
        """This is the index in `estimatorParamMaps` of the chosen setting."""
        return self._choose(self._scores)

    @property
    def bestParams(self) -> dict[str, Any]:
        """This is the chosen setting, as a dict from each Param's name to its value."""
        return self._named_settings()[self.bestIndex]

    def _named_settings(self) -> list[dict[str, Any]]:
        """Return the settings by Param name, prefixed with the stage's uid if two share a name."""
        params = {param for setting in self._grid() for param in setting}
        names = [param.name for param in params]
        return [
            {p.name if names.count(p.name) == 1 else str(p): value for p, value in setting.items()}
            for setting in self._grid()
        ]

    @property
    def results(self) -> pd.DataFrame:
        """This pandas DataFrame has a row for each setting, in the grid's order.

        Its columns are the grid's Params, the mean score under the metric's name, `rank` and
        `chosen`. With several folds it also has `standardError`, and each fold's score in `fold0`,
        `fold1` and so on.
        """
        scores, (name, is_larger_better) = self._scores, self._metric()
        table = pd.DataFrame(self._named_settings(), range(scores.shape[1]))
        table[name] = scores.mean(axis=0)
        if len(scores) > 1:
            table["standardError"] = scores.std(axis=0, ddof=1) / np.sqrt(len(scores))
        ranks = table[name].rank(method="min", ascending=not is_larger_better, na_option="bottom")
        table["rank"], table["chosen"] = ranks.astype(int), table.index == self.bestIndex
        folds = {f"fold{number}": row for number, row in enumerate(scores) if len(scores) > 1}
        return table.assign(**folds)

    def __repr__(self) -> str:
        if "bestModel" not in vars(self):
            return super().__repr__()
        score = f"{self._metric()[0]}={self._scores.mean(axis=0)[self.bestIndex]:.6g}"
        return f"{type(self).__name__}: {score} at {self.bestParams}, by {self.bestModel!r}"


class CrossValidatorModel(FoldParams, TunedModel):
    """This model, fitted by `CrossValidator`, holds the best model and every setting's scores.

    `transform` uses `bestModel`, which is the chosen setting fitted on all the rows. If
    `collectSubModels` was set, `subModels[fold][setting]` holds the models of the search. `method`
    is "staged" if the search read the rows once, "refitted" if it made a DataFrame for each split,
    and "unfolded" if it used no folds.
    """

    @property
    def avgMetrics(self) -> list[float]:
        """These are the settings' mean scores over the folds, in the grid's order."""
        return self._scores.mean(axis=0).tolist()

    @property
    def stdMetrics(self) -> list[float]:
        """These are the standard deviations of the settings' scores over the folds."""
        return self._scores.std(axis=0).tolist()


class TrainValidationSplitModel(SplitParams, TunedModel):
    """This model, fitted by `TrainValidationSplit`, holds the best model and the scores.

    `transform` uses `bestModel`, which is the chosen setting fitted on all the rows. If
    `collectSubModels` was set, `subModels[setting]` holds the models of the search. `method` is
    "staged" if the search read the rows once, and otherwise "refitted".
    """

    @property
    def validationMetrics(self) -> list[float]:
        """These are the settings' scores on the held-out rows, in the grid's order."""
        return self._scores[0].tolist()
