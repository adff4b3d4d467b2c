"""The estimators of trees, forests and gradient boosting turn their Params into learners."""

from typing import Any

from sparkml_course.base.estimator import SupervisedEstimator
from sparkml_course.base.nesting import value_of
from sparkml_course.core.learner import Learner
from sparkml_course.errors import InputError
from sparkml_course.models.trees import models, params
from sparkml_course.models.trees.core import learners
from sparkml_course.models.trees.core.settings import UNLIMITED, TreeSettings

_DEFAULT_LEAVES = 31


class DecisionTreeClassifier(
    params.SingleTreeParams,
    params.TreeClassifierParams,
    SupervisedEstimator[models.DecisionTreeClassificationModel],
):
    """This classifier grows one decision tree, and prunes it if `ccpAlpha` is set.

    >>> rows = [(1.0, "a", "no"), (None, "b", "no"), (3.0, "c", "yes"), (0.5, "c", "yes")]
    >>> frame = spark.createDataFrame(rows, "size double, kind string, label string")
    >>> model = DecisionTreeClassifier(featureCols=["size", "kind"]).fit(frame)
    >>> model.predict({"size": None, "kind": "c"}), model.numNodes
    ('yes', 3)
    """

    def _make_learner(self) -> Learner:
        return _single_tree_learner(self)


class DecisionTreeRegressor(
    params.DecisionTreeRegressorParams, SupervisedEstimator[models.DecisionTreeRegressionModel]
):
    """This regressor grows one decision tree, and prunes it if `ccpAlpha` is set.

    The label may be an array, for several outputs.

    >>> rows = [([1.0], [0.0, 5.0]), ([2.0], [0.0, 7.0]), ([3.0], [9.0, 1.0])]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> DecisionTreeRegressor(maxDepth=1).fit(frame).predict([1.5])
    [0.0, 6.0]
    """

    def _make_learner(self) -> Learner:
        return _single_tree_learner(self)


class RandomForestClassifier(
    params.ForestParams,
    params.TreeClassifierParams,
    SupervisedEstimator[models.RandomForestClassificationModel],
):
    """This classifier averages the class probabilities of many deep trees.

    Each tree is grown on a bootstrap sample of all the rows, and each node tries a random subset of
    the features.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> RandomForestClassifier(numTrees=20).fit(frame).predict([14.5])
    1.0
    """

    def _make_learner(self) -> Learner:
        return _forest_learner(self, "sqrt", has_random_splits=False)


class RandomForestRegressor(
    params.ForestParams,
    params.VarianceParams,
    SupervisedEstimator[models.RandomForestRegressionModel],
):
    """This regressor averages the predictions of many deep trees.

    Each tree is grown on a bootstrap sample of all the rows, and each node tries a random subset of
    the features.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> round(RandomForestRegressor(numTrees=20).fit(frame).predict([14.5]))
    1
    """

    def _make_learner(self) -> Learner:
        return _forest_learner(self, "0.5", has_random_splits=False)


class ExtraTreesClassifier(
    params.ExtraTreesParams,
    params.TreeClassifierParams,
    SupervisedEstimator[models.ExtraTreesClassifierModel],
):
    """This classifier averages the class probabilities of extremely randomised trees.

    Each node draws one random split for each feature that it tries, and takes the best of them.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> ExtraTreesClassifier(numTrees=20).fit(frame).predict([14.5])
    1.0
    """

    def _make_learner(self) -> Learner:
        return _forest_learner(self, "sqrt", has_random_splits=True)


class ExtraTreesRegressor(
    params.ExtraTreesParams,
    params.VarianceParams,
    SupervisedEstimator[models.ExtraTreesRegressorModel],
):
    """This regressor averages the predictions of extremely randomised trees.

    Each node draws one random split for each feature that it tries, and takes the best of them.

    >>> rows = [([i * 1.0], i // 10) for i in range(30)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> ExtraTreesRegressor(numTrees=20).fit(frame).predict([14.5])
    1.0
    """

    def _make_learner(self) -> Learner:
        return _forest_learner(self, "all", has_random_splits=True)


class GBTClassifier(params.GBTClassifierParams, SupervisedEstimator[models.GBTClassificationModel]):
    """This classifier fits gradient-boosted trees, for any number of classes.

    Like LightGBM, it grows each tree from histograms, best split first, and takes missing values
    and categories as they are.

    >>> rows = [(i * 1.0, "abc"[i % 3], i % 3 == 1 or i > 40) for i in range(60)]
    >>> frame = spark.createDataFrame(rows, ["size", "kind", "label"])
    >>> model = GBTClassifier(featureCols=["size", "kind"], maxIter=20).fit(frame)
    >>> model.predict({"size": 5, "kind": "b"}), model.predict({"size": 5, "kind": "new"})
    (True, False)
    """

    def _make_learner(self) -> Learner:
        return learners.BoostingLearner(_boosting_settings(self), self._value(self.lossType))


class GBTRegressor(params.GBTRegressorParams, SupervisedEstimator[models.GBTRegressionModel]):
    """This regressor fits gradient-boosted trees, to predict means, medians, quantiles or counts.

    Like LightGBM, it grows each tree from histograms, best split first, and takes missing values
    and categories as they are.

    >>> rows = [([i % 2 * 1.0], i) for i in range(100)]
    >>> frame = spark.createDataFrame(rows, ["features", "label"])
    >>> round(GBTRegressor(lossType="quantile", quantile=0.89).fit(frame).predict([0.0]))
    88
    """

    def _make_learner(self) -> Learner:
        loss = self._value(self.lossType)
        for param, its_loss in ((self.quantile, "quantile"), (self.huberDelta, "huber")):
            if self.isSet(param) and loss != its_loss:
                raise InputError(f"{param.name} belongs to lossType='{its_loss}'.")
        parameter = value_of(self, "quantile" if loss == "quantile" else "huberDelta")
        return learners.BoostingLearner(_boosting_settings(self), loss, parameter)


def tree_settings(stage: params.TreeParams, **others: Any) -> TreeSettings:
    """Return the settings of the Params that all trees share, together with `others`."""
    depth = stage._value(stage.maxDepth)
    return TreeSettings(
        impurity=stage.getOrDefault("impurity"),
        max_depth=UNLIMITED if depth < 0 else depth,
        max_bins=stage._value(stage.maxBins),
        min_rows=stage._value(stage.minInstancesPerNode),
        min_weight_share=stage._value(stage.minWeightFractionPerNode),
        min_gain=stage._value(stage.minInfoGain),
        memory_bytes=stage._value(stage.maxMemoryInMB) << 20,
        **others,
    )


def _single_tree_learner(stage: params.SingleTreeParams) -> Learner:
    alpha, prunes = stage._value(stage.ccpAlpha), bool(value_of(stage, "pruneTree"))
    return learners.SingleTreeLearner(
        tree_settings(stage), None if alpha == "aic" else alpha, prunes
    )


def _forest_learner(
    stage: params.ForestParams, auto_subset: str, has_random_splits: bool
) -> Learner:
    """Return a forest's learner. `auto_subset` is what featureSubsetStrategy="auto" stands for."""
    trees, subset = stage._value(stage.numTrees), stage._value(stage.featureSubsetStrategy)
    if subset == "auto":
        subset = auto_subset if trees > 1 else "all"
    settings = tree_settings(
        stage,
        trees=trees,
        subset=subset,
        rate=stage._value(stage.subsamplingRate),
        bootstrap=stage._value(stage.bootstrap),
        is_random=has_random_splits,
        chooses_depth=not (stage.isSet(stage.maxDepth) or stage.isSet(stage.minInstancesPerNode)),
    )
    prunes = bool(value_of(stage, "pruneTree"))
    return learners.ForestLearner(settings, stage._value(stage.computeOutOfBag), prunes)


def _boosting_settings(stage: params.BoostingParams) -> TreeSettings:
    default_leaves = _DEFAULT_LEAVES if stage._value(stage.maxDepth) < 0 else UNLIMITED
    subset = stage._value(stage.featureSubsetStrategy)
    return tree_settings(
        stage,
        trees=stage._value(stage.maxIter),
        samples_rows=stage._value(stage.rowSampling) == "auto",
        sample_bytes=stage._value(stage.maxSampleMemoryInMB) << 20,
        step_size=stage._value(stage.stepSize),
        subset="all" if subset == "auto" else subset,
        rate=stage._value(stage.subsamplingRate),
        max_leaves=stage._value(stage.maxLeaves) or default_leaves,
        l2=stage._value(stage.l2),
        monotone=stage._value(stage.monotoneConstraints) or (),
        held_out_fraction=stage._value(stage.validationFraction),
        patience=stage._value(stage.patience),
        tolerance=stage._value(stage.validationTol),
    )
