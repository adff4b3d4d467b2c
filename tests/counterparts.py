"""These are the estimators' counterparts in scikit-learn or LightGBM, set to our defaults."""

import warnings

from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import (
    calibration,
    discriminant_analysis,
    ensemble,
    kernel_ridge,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
    tree,
)
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SEED = {"random_state": 0}
QUIET = {"verbose": -1, "n_jobs": 1}


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


def with_scaled_label(estimator):
    return TransformedTargetRegressor(estimator, transformer=StandardScaler(), check_inverse=False)


def logistic():
    return linear_model.LogisticRegression(alpha=1e-12, solver="newton-cholesky")


def forest_regressor():
    return ensemble.RandomForestRegressor(max_features=0.5, **SEED)


def classifiers():
    return [("linear", logistic()), ("forest", ensemble.RandomForestClassifier(**SEED))]


def regressors():
    return [("linear", linear_model.LinearRegression()), ("forest", forest_regressor())]


def counterpart(name, x):
    """Return an unfitted estimator like ours of that name, for the training features `x`."""
    rounds = {"n_estimators": 100, "learning_rate": 0.2, **SEED}
    gamma = 1 / x.var(axis=0).sum()
    return {
        "AdaBoostClassifier": ensemble.AdaBoostClassifier(
            tree.DecisionTreeClassifier(max_depth=5), **rounds
        ),
        "AdaBoostRegressor": ensemble.AdaBoostRegressor(
            tree.DecisionTreeRegressor(max_depth=8), **rounds
        ),
        "BaggingClassifier": ensemble.BaggingClassifier(**SEED),
        "BaggingRegressor": ensemble.BaggingRegressor(**SEED),
        "CalibratedClassifier": calibration.CalibratedClassifierCV(
            scaled(svm.LinearSVC()), ensemble=False
        ),
        "DecisionTreeClassifier": tree.DecisionTreeClassifier(max_depth=5, **SEED),
        "DecisionTreeRegressor": tree.DecisionTreeRegressor(max_depth=5, **SEED),
        "ExtraTreesClassifier": ensemble.ExtraTreesClassifier(**SEED),
        "ExtraTreesRegressor": ensemble.ExtraTreesRegressor(**SEED),
        "GBTClassifier": LGBMClassifier(**QUIET),
        "GBTRegressor": LGBMRegressor(**QUIET),
        "KNNClassifier": neighbors.KNeighborsClassifier(),
        "KNNRegressor": neighbors.KNeighborsRegressor(),
        "KernelRidge": with_scaled_label(kernel_ridge.KernelRidge(kernel="rbf", gamma=gamma)),
        "KernelSVC": svm.SVC(gamma=gamma),
        "KernelSVR": with_scaled_label(svm.SVR(gamma=gamma)),
        "LassoRegression": scaled(linear_model.Lasso(alpha=1e-3)),
        "LinearClassifier": logistic(),
        "LinearDiscriminantAnalysis": discriminant_analysis.LinearDiscriminantAnalysis(),
        "LinearRegression": linear_model.LinearRegression(),
        "LinearSVC": scaled(svm.LinearSVC(loss="hinge", **SEED)),
        "LogisticRegression": logistic(),
        "MultilayerPerceptronClassifier": scaled(neural_network.MLPClassifier([128], **SEED)),
        "MultilayerPerceptronRegressor": with_scaled_label(
            scaled(neural_network.MLPRegressor(hidden_layer_sizes=[128], **SEED))
        ),
        "NaiveBayes": naive_bayes.GaussianNB(),
        "QuadraticDiscriminantAnalysis": discriminant_analysis.QuadraticDiscriminantAnalysis(),
        "RandomForestClassifier": ensemble.RandomForestClassifier(**SEED),
        "RandomForestRegressor": forest_regressor(),
        "RidgeRegression": scaled(linear_model.Ridge()),
        "StackingClassifier": ensemble.StackingClassifier(classifiers()),
        "StackingRegressor": ensemble.StackingRegressor(
            regressors(), linear_model.LinearRegression(positive=True)
        ),
        "VotingClassifier": ensemble.VotingClassifier(classifiers(), voting="soft"),
        "VotingRegressor": ensemble.VotingRegressor(regressors()),
    }[name]


def counterparts_predictions(stage_type, x, y, new_x):
    with warnings.catch_warnings(action="ignore"):
        return counterpart(stage_type.__name__, x).fit(x, y).predict(new_x)
