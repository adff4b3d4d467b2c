"""This module finds an ensemble's member estimators, and agrees the columns that they read.

An ensemble and its fitted model both need this, so it is written as functions of either stage.
"""

from collections.abc import Sequence
from typing import Any

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.nesting import nested_stages, stages_of, value_of
from sparkml_course.base.shared_params import SupervisedParams
from sparkml_course.errors import InputError
from sparkml_course.models.ensemble import params
from sparkml_course.models.linear.estimators import LinearSVC, LogisticRegression, RidgeRegression
from sparkml_course.models.trees import estimators as trees

_FEATURE_PARAMS = ("featuresCol", "featureCols")
# An ensemble and its members agree on these: whichever has one set lends it to the others.
_FOREIGN_SHARED_PARAMS = ("labelCol", "weightCol")
_SHARED_PARAMS = (*_FOREIGN_SHARED_PARAMS, "idCol", "groupCol", "timeCol")
_EXTRA_OUTPUTS = ("contributionsCol", "leafCol", "varianceCol", "neighborsCol", "projectionCol")


def set_values(stage: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return the values of those of the named Params that are set on the stage."""
    return {n: stage.getOrDefault(n) for n in names if stage.hasParam(n) and stage.isSet(n)}


def members_of(stage: Any) -> list[Any]:
    """Return the estimators that a stage was given as members, or else its default ones.

    The list is empty for a stage that is no ensemble, and for AdaBoost over its own trees.
    """
    if isinstance(stage, params.SeveralMembersParams):
        if estimators := stage._value(stage.estimators):
            return estimators
        if stage._is_classifier:
            return [LogisticRegression(regParam=1e-3), trees.RandomForestClassifier()]
        return [RidgeRegression(), trees.RandomForestRegressor()]
    if isinstance(stage, params.OneMemberParams) and (estimator := stage._value(stage.estimator)):
        return [estimator]
    if isinstance(stage, params.BaggingParams):
        tree = trees.DecisionTreeClassifier if stage._is_classifier else trees.DecisionTreeRegressor
        return [tree(maxDepth=-1)]
    if isinstance(stage, params.CalibratedParams):
        return [LinearSVC(loss="squaredHinge", regParam=1e-3)]
    return []


def shared_columns(ensemble: SupervisedParams) -> dict[str, Any]:
    """Return the label, weight, id, group and time Params of the ensemble and all within it."""
    agreed = set_values(ensemble, _SHARED_PARAMS)
    for member in members_of(ensemble):
        is_ours = isinstance(member, SupervisedEstimator)
        values = shared_columns(member) if is_ours else set_values(member, _FOREIGN_SHARED_PARAMS)
        for name, value in values.items():
            if agreed.setdefault(name, value) != value:
                raise InputError(f"An ensemble has one {name}, not '{agreed[name]}' and '{value}'.")
    return agreed


def configured_members(ensemble: SupervisedParams) -> list[Any]:
    """Return copies of the member estimators, with the ensemble's columns, execution and seed."""
    shared = shared_columns(ensemble) | set_values(ensemble, ["execution"])
    copies = []
    for member in members_of(ensemble):
        last = stages_of(member)[-1]
        if isinstance(last, SupervisedEstimator) and last._is_classifier != ensemble._is_classifier:
            raise InputError(
                f"{type(last).__name__} cannot be a member of {type(ensemble).__name__}."
            )
        has_features = set_values(member, _FEATURE_PARAMS)
        values = {} if has_features else set_values(ensemble, _FEATURE_PARAMS)
        if isinstance(member, SupervisedEstimator):
            seed = (member._value(member.seed) + ensemble._value(ensemble.seed)) % 2**63
            values |= shared | {"seed": seed}
        copies.append(member.copy()._set(**{n: v for n, v in values.items() if member.hasParam(n)}))
    return copies


def clear_label_and_weight_within(ensemble: Any) -> None:
    """Unset these Params on all of an ensemble's members, which then take the ensemble's."""
    for member in members_of(ensemble):
        for name in set_values(member, _FOREIGN_SHARED_PARAMS):
            member.clear(member.getParam(name))
        clear_label_and_weight_within(member)


def _feature_source(stage: Any) -> Any:
    """Return an estimator that reads the same features as all of this one's members, or None."""
    if not isinstance(stage, SupervisedEstimator):
        return None
    sources = list(map(_feature_source, configured_members(stage))) or [stage]
    features = {
        each and tuple(each.getFeatureCols() or [each.getFeaturesCol()]) for each in sources
    }
    return sources[0] if len(features) == 1 else None


def can_share_rows(stage: Any) -> bool:
    """Tell whether an estimator is ours, and any members are too and all read the same features."""
    return _feature_source(stage) is not None


def with_members_columns(stage: Any) -> Any:
    """Return an ensemble with its column Params set as its model's will be; else the stage."""
    if not (isinstance(stage, SupervisedEstimator) and members_of(stage)):
        return stage
    values = shared_columns(stage)
    if source := _feature_source(stage):
        values |= dict.fromkeys(_FEATURE_PARAMS) | set_values(source, _FEATURE_PARAMS)
    return stage.copy()._set(**values)


def extra_columns(member: Any) -> list[str]:
    """List the output columns that a member was asked for, beyond its predictions."""
    stages = nested_stages(stages_of(member)[-1])
    return [name for stage in stages for p in _EXTRA_OUTPUTS if (name := value_of(stage, p))]


def clashing_columns(ensemble: SupervisedParams) -> list[str]:
    """List the members' extra columns that more than one fitted model would write."""
    names = [name for member in members_of(ensemble) for name in extra_columns(member)]
    repeats_members = isinstance(ensemble, params.BaggingParams | params.AdaBoostParams)
    return [name for name in names if repeats_members or names.count(name) > 1]
