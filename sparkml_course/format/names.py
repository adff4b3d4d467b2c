"""The names that a saved model holds, pinned here so that the code's own names may change.

A saved name never changes. If its class is renamed, write `module:NewName` as its location. If a
field is renamed, write `saved_name=new_attribute`. Adding or removing a field changes the format,
and needs a migration in `codec.py`.
"""

from typing import NamedTuple

# A stage is saved under its public name, such as sparkml_course.classification.GBTClassifier.
PUBLIC_MODULES = ("classification", "regression", "feature", "tuning", "evaluation", "deep")


class SavedType(NamedTuple):
    """A saved type says where its dataclass is, and which fields it has."""

    location: str
    fields: str


# These are the fields of the base classes that several saved types share.
_TREE_STATE = "features trees weights base classes"
_NETWORK_STATE = "space=scaler network parameters offsets scales is_class validation_history"

SAVED_TYPES = {
    "Fitted": SavedType("core.state", "state target classes report has_fixed_columns"),
    "FitReport": SavedType(
        "core.state", "rows passes execution converged seconds solver objectiveHistory sampleSizes"
    ),
    "Target": SavedType("data.columns.schema", "name kind is_class declared_classes levels"),
    "FeatureSchema": SavedType("data.columns.schema", "features allows_missing time_zone"),
    "Feature": SavedType(
        "data.columns.schema", "name kind width slot_names indexed_slots uses_position span"
    ),
    "Encoding": SavedType(
        "data.feature_encoding", "schema fill indicated=missing_columns levels weight fill_weight"
    ),
    "Levels": SavedType("data.feature_encoding", "values shares=frequencies"),
    "LinearState": SavedType(
        "models.linear.core.state", "encoding weights intercepts means binary probabilistic scale"
    ),
    "NaiveState": SavedType(
        "models.bayes.core.naive:NaiveBayesState", "features classes settings tallies=statistics"
    ),
    "NaiveSettings": SavedType(
        "models.bayes.core.naive:NaiveBayesSettings",
        "model_type smoothing priors bandwidth variance_smoothing",
    ),
    "Tallies": SavedType(
        "models.bayes.core.naive_statistics:NaiveBayesStatistics", "labels classes flags histograms"
    ),
    "ClassTally": SavedType(
        "models.bayes.core.naive_statistics:ClassStatistics", "weight squared_weight columns levels"
    ),
    "LevelWeights": SavedType("models.bayes.core.naive_statistics", "levels weights"),
    "ColumnMoments": SavedType("numerics.moments", "weight mean squares"),
    "Histogram": SavedType("numerics.histogram", "starts weights exponent"),
    "DiscriminantState": SavedType(
        "models.bayes.core.discriminant",
        "encoding settings scatters log_prior shrinkages centre=center whitening centroids "
        "class_whitenings log_determinants",
    ),
    "DiscriminantSettings": SavedType(
        "models.bayes.core.discriminant", "quadratic shrinkage priors"
    ),
    "Scatters": SavedType("models.bayes.core.scatter", "labels classes pooled"),
    "Scatter": SavedType("models.bayes.core.scatter", "moments squared_weight origin"),
    "CrossMoments": SavedType("numerics.moments", "weight mean products"),
    "SingleTreeState": SavedType("models.trees.core.state", f"{_TREE_STATE} path alpha"),
    "ForestState": SavedType("models.trees.core.state", f"{_TREE_STATE} out_of_bag_score"),
    "BoostedState": SavedType(
        "models.trees.core.state", f"{_TREE_STATE} loss loss_parameter validation_history"
    ),
    "VoteState": SavedType("models.trees.core.state", _TREE_STATE),
    "MedianState": SavedType("models.trees.core.state", _TREE_STATE),
    "TreeFeatures": SavedType("models.trees.core.features", "schema vocabularies nominals"),
    "Vocabulary": SavedType("data.feature_encoding", "values"),
    "Nominal": SavedType("data.columns.schema", "column names"),
    "Trees": SavedType(
        "models.trees.core.trees",
        "column threshold missing_left listed=level_count weight gain levels values impurity",
    ),
    "PruningPath": SavedType("models.trees.core.pruning", "alphas leaves impurities"),
    "Space": SavedType(
        "data.feature_scaling:FeatureScaler", "encoding centre=center inverse_scale tail_slopes"
    ),
    "StoredMatrix": SavedType("numerics.stored", "values indices starts width"),
    "NeighbourState": SavedType(
        "models.neighbors.core.state:NeighborState",
        "space=scaler points labels weights ids id_text classes metric vote",
    ),
    "Vote": SavedType("models.neighbors.core.state", "k weighting bandwidth"),
    "KernelState": SavedType(
        "models.kernel.core.state",
        "space=scaler kernels points coefficients intercepts binary probabilistic",
    ),
    "FourierState": SavedType("models.kernel.core.state", "space=scaler frequencies phases"),
    "Kernel": SavedType("models.kernel.core.functions", "name gamma degree coef0 weight"),
    "PerceptronState": SavedType("models.neural.core.state", _NETWORK_STATE),
    "Perceptron": SavedType(
        "models.neural.core.perceptron", "sizes activation dropout input_energy=mean_squared_norm"
    ),
    "DeepState": SavedType("models.neural.core.deep.fit", _NETWORK_STATE),
    "TorchNetwork": SavedType(
        "models.neural.core.deep.network", "design=config outputs layout seed rest=frozen_state"
    ),
    "Design": SavedType(
        "models.neural.core.deep.network:ModuleConfig",
        "architecture shape channels blocks kernel=kernel_size heads dropout shift=max_shift flips",
    ),
    "MixtureState": SavedType("models.ensemble.core.state", "features members weights rule"),
    "CalibratedState": SavedType("models.ensemble.core.state", "features members curves"),
    "GivenState": SavedType("models.ensemble.core.state:ForeignState", "features probabilistic"),
    "Member": SavedType("models.ensemble.core.state", "state selection decision"),
    "Selection": SavedType("data.columns.selection:ColumnSelection", "numeric categories"),
    "Decision": SavedType("core.scoring", "threshold thresholds costs"),
    "Sigmoid": SavedType("models.ensemble.core.state", "slope intercept"),
    "Steps": SavedType("models.ensemble.core.state:IsotonicCurve", "scores probabilities"),
}


def class_path(name: str) -> str:
    """Return the `module:Class` of a saved type's dataclass."""
    module, _, renamed = SAVED_TYPES[name].location.partition(":")
    return f"sparkml_course.{module}:{renamed or name}"


def attributes(name: str) -> dict[str, str]:
    """Return the dataclass's attribute for each field of a saved type."""
    pairs = (field.split("=") for field in SAVED_TYPES[name].fields.split())
    return {pair[0]: pair[-1] for pair in pairs}
