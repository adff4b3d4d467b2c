"""The fitted ensembles give their members as models, and score with any of another library."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.ml import PipelineModel
from pyspark.sql import DataFrame

from sparkml_course.base.model import ClassificationModel, SupervisedModel
from sparkml_course.core.state import Fitted
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble.core.state import GivenState, Member
from sparkml_course.models.ensemble.frame_fitter import GIVEN, with_output
from sparkml_course.models.ensemble.members import (
    clashing_columns,
    configured_members,
    extra_columns,
    members_of,
)
from sparkml_course.models.ensemble.params import (
    BaggingParams,
    CalibratedParams,
    OutOfFoldParams,
    SeveralMembersParams,
    VotingClassifierParams,
    VotingParams,
)

_USUAL_OUTPUTS = ("predictionCol", "rawPredictionCol", "probabilityCol")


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
        return [name for name in super().featureNames if not name.startswith(GIVEN)]

    @property
    def numFeatures(self) -> int:
        return len(self.featureNames) if self._foreign else super().numFeatures

    @property
    def models(self) -> list[Any]:
        """The fitted members. One that took some slots of a vector expects only those."""
        members, estimators = self._fitted.state.members, configured_members(self)  # type: ignore[attr-defined]
        return [
            self._member_model(m, estimators[n % len(estimators)]) for n, m in enumerate(members)
        ]

    def _member_model(self, member: Member, estimator: Any) -> Any:
        names = [feature.name for feature in member.state.schema.features]
        if isinstance(member.state, GivenState):
            stages = self._foreign[names[0]].stages
            return stages[0] if len(stages) == 1 else self._foreign[names[0]]
        model = estimator._model(
            replace(self._fitted, state=member.state, has_fixed_columns=False), None
        )
        return model.setFeatureCols(names) if model.getFeatureCols() else model

    def _score_one(self, value: Any, extras: Sequence[str] = ()) -> Any:
        if self._foreign:
            raise InputError("A member from another library scores only DataFrames. Use transform.")
        return super()._score_one(value, extras)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        ours, kept = [], {}
        # A model that 0.3.0 fitted may have clashing columns, and still scores without them.
        if any(map(extra_columns, members_of(self))) and not clashing_columns(self):
            members = self._fitted.state.members  # type: ignore[attr-defined]
            for member, estimator in zip(members, configured_members(self), strict=True):
                if isinstance(member.state, GivenState):
                    kept[member.state.schema.features[0].name] = extra_columns(estimator)
                elif extra_columns(estimator):
                    ours.append(self._for_extra_columns(member, estimator))
        for name, model in self._foreign.items():
            dataset = with_output(dataset, name, model, kept.get(name, ()))
        return PipelineModel(ours).transform(super()._transform(dataset)).drop(*self._foreign)

    def _for_extra_columns(self, member: Member, estimator: Any) -> Any:
        """Return the member's model without its predictions, on the columns that are read now."""
        features = zip(
            self._fitted.state.schema.features, self._feature_schema().features, strict=True
        )
        renamed = {fitted.name: present.name for fitted, present in features}
        model = self._member_model(member, estimator)
        model.setFeatureCols([renamed[feature.name] for feature in member.state.schema.features])
        return model._set(**{name: "" for name in _USUAL_OUTPUTS if model.hasParam(name)})


class MixtureModel(EnsembleModel):
    @property
    def memberWeights(self) -> list[float]:
        """These are the members' weights, in the order of `models`."""
        return self._fitted.state.weights.tolist()  # type: ignore[attr-defined]


class BaggingClassifierModel(BaggingParams, MixtureModel, ClassificationModel):
    """This model is fitted by `BaggingClassifier`."""


class BaggingRegressorModel(BaggingParams, MixtureModel):
    """This model is fitted by `BaggingRegressor`."""


class VotingClassifierModel(VotingClassifierParams, MixtureModel, ClassificationModel):
    """This model is fitted by `VotingClassifier`."""


class VotingRegressorModel(VotingParams, MixtureModel):
    """This model is fitted by `VotingRegressor`."""


class StackingClassifierModel(
    SeveralMembersParams, OutOfFoldParams, MixtureModel, ClassificationModel
):
    """This model is fitted by `StackingClassifier`."""


class StackingRegressorModel(SeveralMembersParams, OutOfFoldParams, MixtureModel):
    """This model is fitted by `StackingRegressor`."""


class CalibratedClassifierModel(CalibratedParams, EnsembleModel, ClassificationModel):
    """This model is fitted by `CalibratedClassifier`."""
