"""These are the ensembles' fitted models. They hold any members of other libraries too."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle, starmap
from typing import Any

from pyspark.ml import PipelineModel
from pyspark.sql import DataFrame

from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.base.nesting import OUTPUT_PARAMS
from sparkml_course.core.state import Fitted
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble import members, params
from sparkml_course.models.ensemble.core.state import ForeignState, Member
from sparkml_course.models.ensemble.frame_fitter import FOREIGN_PREFIX, with_output


class EnsembleModel(SupervisedModel):
    """This is the base of the fitted ensembles."""

    def _restore(self, fitted: Fitted | None) -> None:
        self._foreign: dict[str, Any] = {}  # other libraries' models, by their column
        super()._restore(fitted)

    def _parts_to_save(self) -> dict[str, Any]:
        return self._foreign

    def _restore_parts(self, parts: dict[str, Any]) -> None:
        self._foreign |= parts

    @property
    def featureNames(self) -> list[str]:
        """These are the names of the features that the members of this library read."""
        return [name for name in super().featureNames if not name.startswith(FOREIGN_PREFIX)]

    @property
    def numFeatures(self) -> int:
        """This is the number of features that the members of this library read."""
        return len(self.featureNames) if self._foreign else super().numFeatures

    @property
    def models(self) -> list[Any]:
        """These are the fitted members, each as a model that can be used alone.

        A member that was fitted on only some slots of a vector expects a vector of only those.
        """
        return list(starmap(self._member_model, self._members_with_estimators()))

    def _members_with_estimators(self) -> Iterable[tuple[Member, Any]]:
        state: Any = self._fitted.state
        return zip(state.members, cycle(members.configured_members(self)))

    def _member_model(self, member: Member, estimator: Any) -> Any:
        names = [feature.name for feature in member.state.schema.features]
        if isinstance(member.state, ForeignState):
            stages = self._foreign[names[0]].stages
            return stages[0] if len(stages) == 1 else self._foreign[names[0]]
        fitted = replace(self._fitted, state=member.state, has_fixed_columns=False)
        model = estimator._model(fitted, None)
        return model.setFeatureCols(names) if model.getFeatureCols() else model

    def _score_one(self, value: Any, extras: Sequence[str] = ()) -> Any:
        if self._foreign:
            raise InputError("A member from another library scores only DataFrames. Use transform.")
        return super()._score_one(value, extras)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        ours, kept = [], {}
        has_extra_columns = any(map(members.extra_columns, members.members_of(self)))
        # A model that 0.3.0 fitted may have clashing columns, and still scores without them.
        if has_extra_columns and not members.clashing_columns(self):
            for member, estimator in self._members_with_estimators():
                if isinstance(member.state, ForeignState):
                    kept[member.state.schema.features[0].name] = members.extra_columns(estimator)
                elif members.extra_columns(estimator):
                    ours.append(self._for_extra_columns(member, estimator))
        for name, model in self._foreign.items():
            dataset = with_output(dataset, name, model, kept.get(name, ()))
        return PipelineModel(ours).transform(super()._transform(dataset)).drop(*self._foreign)

    def _for_extra_columns(self, member: Member, estimator: Any) -> Any:
        """Return the member's model without its predictions, on the columns that are read now."""
        fitted, current = self._fitted.state.schema.features, self._feature_schema().features
        renamed = {old.name: new.name for old, new in zip(fitted, current, strict=True)}
        model = self._member_model(member, estimator)
        model.setFeatureCols([renamed[feature.name] for feature in member.state.schema.features])
        return model._set(**{name: "" for name in OUTPUT_PARAMS if model.hasParam(name)})


class MixtureModel(EnsembleModel):
    """This is the base of the fitted ensembles that give each member a weight."""

    @property
    def memberWeights(self) -> list[float]:
        """These are the members' weights, in the order of `models`."""
        return self._fitted.state.weights.tolist()  # type: ignore[attr-defined]


class BaggingClassifierModel(params.BaggingParams, MixtureModel, ClassificationModel):
    """This model, fitted by `BaggingClassifier`, averages its members' probabilities or votes."""


class BaggingRegressorModel(params.BaggingParams, MixtureModel):
    """This model, fitted by `BaggingRegressor`, averages its members' predictions."""


class VotingClassifierModel(params.VotingClassifierParams, MixtureModel, ClassificationModel):
    """This model, fitted by `VotingClassifier`, averages probabilities or votes by weight."""


class VotingRegressorModel(params.VotingParams, MixtureModel):
    """This model, fitted by `VotingRegressor`, predicts the weighted mean of its members."""


class StackingClassifierModel(params.StackingParams, MixtureModel, ClassificationModel):
    """This model, fitted by `StackingClassifier`, mixes probabilities by learnt weights."""


class StackingRegressorModel(params.StackingParams, MixtureModel):
    """This model, fitted by `StackingRegressor`, mixes predictions by learnt weights."""


class CalibratedClassifierModel(params.CalibratedParams, EnsembleModel, ClassificationModel):
    """This model, fitted by `CalibratedClassifier`, turns scores into probabilities."""
