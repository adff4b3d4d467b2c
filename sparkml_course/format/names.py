"""The names that a saved model holds, pinned here so that the code's own names may change.

A saved name never changes. To rename or move a class, change its `location`. To rename a field,
write `saved_name=new_attribute` in its `fields`. Adding or removing a field changes the format,
and needs a migration in `codec.py`.
"""

from dataclasses import dataclass

# A stage is saved under its public name, such as sparkml_course.classification.GBTClassifier.
PUBLIC_MODULES = ("classification", "regression", "feature", "tuning", "evaluation", "deep")


@dataclass(frozen=True)
class SavedType:
    """A saved type says which dataclass of this package holds it, and which fields it has."""

    location: str
    fields: str

    @property
    def attributes(self) -> dict[str, str]:
        """The dataclass's attribute for each saved field."""
        return {field.split("=")[0]: field.split("=")[-1] for field in self.fields.split()}


SAVED_TYPES = {
    "Fitted": SavedType("core.state.Fitted", "state target classes report has_fixed_columns"),
    "FitReport": SavedType(
        "core.state.FitReport", "rows passes execution converged seconds solver objectiveHistory"
    ),
    "Target": SavedType("data.columns.schema.Target", "name kind is_class declared_classes levels"),
    "FeatureSchema": SavedType(
        "data.columns.schema.FeatureSchema", "features allows_missing time_zone"
    ),
    "Feature": SavedType(
        "data.columns.schema.Feature", "name kind width slot_names indexed_slots uses_position span"
    ),
    "Encoding": SavedType(
        "data.feature_encoding.Encoding",
        "schema fill indicated=missing_columns levels weight fill_weight",
    ),
    "Levels": SavedType("data.feature_encoding.Levels", "values shares=frequencies"),
    "LinearState": SavedType(
        "models.linear.core.state.LinearState",
        "encoding weights intercepts means binary probabilistic scale",
    ),
    "NaiveState": SavedType(
        "models.bayes.core.naive.NaiveBayesState", "features classes settings tallies=statistics"
    ),
    "NaiveSettings": SavedType(
        "models.bayes.core.naive.NaiveBayesSettings",
        "model_type smoothing priors bandwidth variance_smoothing",
    ),
    "Tallies": SavedType(
        "models.bayes.core.naive_statistics.NaiveBayesStatistics", "labels classes flags histograms"
    ),
    "ClassTally": SavedType(
        "models.bayes.core.naive_statistics.ClassStatistics", "weight squared_weight columns levels"
    ),
    "LevelWeights": SavedType("models.bayes.core.naive_statistics.LevelWeights", "levels weights"),
    "ColumnMoments": SavedType("numerics.moments.ColumnMoments", "weight mean squares"),
    "Histogram": SavedType("numerics.histogram.Histogram", "starts weights exponent"),
    "DiscriminantState": SavedType(
        "models.bayes.core.discriminant.DiscriminantState",
        "encoding settings scatters log_prior shrinkages centre=center whitening centroids "
        "class_whitenings log_determinants",
    ),
    "DiscriminantSettings": SavedType(
        "models.bayes.core.discriminant.DiscriminantSettings", "quadratic shrinkage priors"
    ),
    "Scatters": SavedType("models.bayes.core.scatter.Scatters", "labels classes pooled"),
    "Scatter": SavedType("models.bayes.core.scatter.Scatter", "moments squared_weight origin"),
    "CrossMoments": SavedType("numerics.moments.CrossMoments", "weight mean products"),
    "SingleTreeState": SavedType(
        "models.trees.core.state.SingleTreeState", "features trees weights base classes path alpha"
    ),
    "ForestState": SavedType(
        "models.trees.core.state.ForestState",
        "features trees weights base classes out_of_bag_score",
    ),
    "BoostedState": SavedType(
        "models.trees.core.state.BoostedState",
        "features trees weights base classes loss loss_parameter validation_history",
    ),
    "VoteState": SavedType(
        "models.trees.core.state.VoteState", "features trees weights base classes"
    ),
    "MedianState": SavedType(
        "models.trees.core.state.MedianState", "features trees weights base classes"
    ),
    "TreeFeatures": SavedType(
        "models.trees.core.features.TreeFeatures", "schema vocabularies nominals"
    ),
    "Vocabulary": SavedType("data.feature_encoding.Vocabulary", "values"),
    "Nominal": SavedType("data.columns.schema.Nominal", "column names"),
    "Trees": SavedType(
        "models.trees.core.trees.Trees",
        "column threshold missing_left listed=level_count weight gain levels values impurity",
    ),
    "PruningPath": SavedType("models.trees.core.pruning.PruningPath", "alphas leaves impurities"),
    "Space": SavedType(
        "data.feature_scaling.FeatureScaler", "encoding centre=center inverse_scale tail_slopes"
    ),
    "StoredMatrix": SavedType("numerics.stored.StoredMatrix", "values indices starts width"),
    "NeighbourState": SavedType(
        "models.neighbors.core.state.NeighborState",
        "space=scaler points labels weights ids id_text classes metric vote",
    ),
    "Vote": SavedType("models.neighbors.core.state.Vote", "k weighting bandwidth"),
    "KernelState": SavedType(
        "models.kernel.core.state.KernelState",
        "space=scaler kernels points coefficients intercepts binary probabilistic",
    ),
    "FourierState": SavedType(
        "models.kernel.core.state.FourierState", "space=scaler frequencies phases"
    ),
    "Kernel": SavedType("models.kernel.core.functions.Kernel", "name gamma degree coef0 weight"),
    "PerceptronState": SavedType(
        "models.neural.core.state.PerceptronState",
        "space=scaler network parameters offsets scales is_class validation_history",
    ),
    "Perceptron": SavedType(
        "models.neural.core.perceptron.Perceptron",
        "sizes activation dropout input_energy=mean_squared_norm",
    ),
    "DeepState": SavedType(
        "models.neural.core.deep.fit.DeepState",
        "space=scaler network parameters offsets scales is_class validation_history",
    ),
    "TorchNetwork": SavedType(
        "models.neural.core.deep.network.TorchNetwork",
        "design=config outputs layout seed rest=frozen_state",
    ),
    "Design": SavedType(
        "models.neural.core.deep.network.ModuleConfig",
        "architecture shape channels blocks kernel=kernel_size heads dropout shift=max_shift flips",
    ),
    "MixtureState": SavedType(
        "models.ensemble.core.state.MixtureState", "features members weights rule"
    ),
    "CalibratedState": SavedType(
        "models.ensemble.core.state.CalibratedState", "features members curves"
    ),
    "GivenState": SavedType("models.ensemble.core.state.ForeignState", "features probabilistic"),
    "Member": SavedType("models.ensemble.core.state.Member", "state selection decision"),
    "Selection": SavedType("data.columns.selection.ColumnSelection", "numeric categories"),
    "Decision": SavedType("core.scoring.Decision", "threshold thresholds costs"),
    "Sigmoid": SavedType("models.ensemble.core.state.Sigmoid", "slope intercept"),
    "Steps": SavedType("models.ensemble.core.state.IsotonicCurve", "scores probabilities"),
}
