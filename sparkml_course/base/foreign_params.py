"""This table gives our Param for each usual parameter of XGBoost, LightGBM and scikit-learn.

The error for an unknown Param quotes it, and so does docs/tutorials/from-xgboost.md. After a
change, `python -m docsite.foreign_table` updates that page.
"""

from collections.abc import Collection

# A group of rows applies only to the stages that have its key as a Param. That keeps a linear
# model, whose `maxIter` counts a solver's steps, from being offered it for `n_estimators`.
TREES, GRADIENT_BOOSTING, ESTIMATORS = "maxDepth", "maxLeaves", "seed"

# A row holds the other libraries' names, our Param ("" if there is none), and a note.
FOREIGN_PARAMS: dict[str, list[tuple[str, str, str]]] = {
    TREES: [
        ("n_estimators num_boost_round num_iterations", "maxIter", "It counts boosting rounds."),
        ("n_estimators", "numTrees", "It counts the trees of a forest."),
        ("max_depth", "maxDepth", "For no limit, set it to -1, not to 0 or None."),
        ("max_bin max_bins", "maxBins", "A category always has a bin for each level."),
        ("min_child_samples min_data_in_leaf min_samples_leaf", "minInstancesPerNode", ""),
        ("min_child_weight", "minInstancesPerNode", "It counts rows, not a sum of hessians."),
        ("gamma min_split_gain", "minInfoGain", "It is a gain per unit of weight, so retune it."),
        ("colsample_bynode max_features", "featureSubsetStrategy", "1 is one feature; 1.0 is all."),
        (
            "colsample_bytree colsample_bylevel feature_fraction",
            "featureSubsetStrategy",
            "Features are drawn anew for each node, not once for each tree or level.",
        ),
        ("categorical_feature enable_categorical", "", "Strings in featureCols are categories."),
        ("missing", "", "Nulls and NaNs are missing values. An absent sparse entry is zero."),
        ("tree_method device", "", "Trees are always grown from histograms, on CPUs."),
    ],
    GRADIENT_BOOSTING: [
        ("learning_rate eta", "stepSize", "A tree that gains a lot may take a longer step."),
        ("num_leaves max_leaves", "maxLeaves", "If unset, it is 31, or unlimited with a maxDepth."),
        ("reg_lambda lambda lambda_l2", "l2", "It is multiplied by the rows' median weight."),
        ("reg_alpha lambda_l1", "", "Leaf values have only an L2 penalty, which is l2."),
        ("objective loss", "lossType", "Losses have short names, such as logistic and squared."),
        ("quantile_alpha", "quantile", "Also set lossType to quantile."),
        ("monotone_constraints", "monotoneConstraints", "It takes a list, or a dict by name."),
        ("early_stopping_rounds", "patience", "Set validationFraction or validationIndicatorCol."),
        ("eval_metric metric", "", "Early stopping follows the loss on the held-out rows."),
        ("booster boosting_type", "", "There is no DART, GOSS or linear booster."),
    ],
    ESTIMATORS: [
        ("n_estimators", "numEstimators", "It counts the members in bagging."),
        (
            "learning_rate learning_rate_init",
            "stepSize",
            "It is the rate of AdaBoost or a network.",
        ),
        ("max_iter", "maxIter", ""),
        ("C", "regParam", "It is 1 / (C * rows), if standardization is False."),
        ("alpha", "regParam", "The loss is a mean, so divide scikit-learn Ridge's by the rows."),
        ("l1_ratio", "elasticNetParam", ""),
        ("criterion", "impurity", ""),
        ("max_features", "featureFraction", "It is the share of the columns in bagging."),
        ("cv", "numFolds", ""),
        ("n_neighbors", "k", ""),
        ("subsample bagging_fraction", "subsamplingRate", "It needs no bagging_freq."),
        ("scale_pos_weight", "classWeight", "Give the weights of both classes, as in [1, 5]."),
        ("class_weight is_unbalance", "classWeight", "It takes 'balanced', a list or a dict."),
        ("num_class", "", "The classes are read from the label column."),
        ("random_state", "seed", ""),
        ("n_jobs nthread num_workers", "", "A fit uses the cores that Spark gives it."),
        ("features_col", "featuresCol", "For a list of raw columns, use featureCols."),
        ("label_col", "labelCol", ""),
        ("weight_col sample_weight", "weightCol", "It names a column of weights."),
        ("validation_indicator_col eval_set", "validationIndicatorCol", "It marks held-out rows."),
        ("pred_contrib_col", "contributionsCol", ""),
    ],
}


def advice_for(name: str, params: Collection[str]) -> str:
    """Return what a stage with these Params takes instead of `name`, or "" if no row applies."""
    for required, rows in FOREIGN_PARAMS.items():
        for names, ours, note in rows:
            if name in names.split() and required in params and (not ours or ours in params):
                return f"Use {ours}. {note}".strip() if ours else note
    return ""
