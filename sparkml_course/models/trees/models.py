"""The models of trees, forests and boosting give their structure, importances and histories."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pyspark.ml.linalg import DenseVector, SparseVector, VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkml_course.base.model import ClassificationModel, ExplainedModel, SupervisedModel
from sparkml_course.core.state import Fitted
from sparkml_course.data.columns.schema import Target
from sparkml_course.data.labels import find_classes
from sparkml_course.data.rows.base import Monitor
from sparkml_course.data.training import TrainingData
from sparkml_course.data.validation_split import ValidationSplit
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.engine.frames.scoring import OutputColumn
from sparkml_course.errors import InputError
from sparkml_course.models.trees import params
from sparkml_course.models.trees.core.boosting.losses import Loss, staged_losses
from sparkml_course.models.trees.core.dataset import BlockEncoder
from sparkml_course.models.trees.core.describe import tree_lines
from sparkml_course.models.trees.core.pruning import Pruner
from sparkml_course.models.trees.core.state import SingleTreeState, TreeState
from sparkml_course.numerics.matrices import Array

# These need no quantile or threshold, so they can evaluate a model fitted under another loss.
_PARAMETER_FREE_LOSSES = ("squared", "absolute", "logCosh")


class TreeModel(params.TreeParams, SupervisedModel):
    """This is the base of all models that are made of trees."""

    _leaves_hold_classes: ClassVar[bool] = True  # False where a classifier's leaves hold margins

    @property
    def _state(self) -> Any:
        if not isinstance(self._fitted.state, TreeState):  # AdaBoost was given an estimator
            raise InputError(
                "This model boosts an estimator, not trees. See models and memberWeights."
            )
        return self._fitted.state

    @property
    def featureImportances(self) -> SparseVector:
        """This vector has each feature's share of all splits' gain, in `featureNames` order."""
        importances = self._state.importances()
        used = np.flatnonzero(importances)
        return SparseVector(len(importances), used, importances[used])

    def predictLeaf(self, value: Any) -> Any:
        """Return the index of the leaf that one row reaches, counting from the left.

        A single tree gives a float, and an ensemble gives a Vector with an index for each tree.
        """
        leaf = self._score_one(value, ["leaf"])["leaf"][0]
        return DenseVector(leaf) if leaf.ndim else float(leaf)

    def _tree_texts(self) -> Iterator[Iterator[str]]:
        state = self._state
        names = state.features.names(), state.features.level_names()
        for index in range(state.trees.count):
            yield tree_lines(state.trees.tree(index), *names, self._leaf_text)

    def _leaf_text(self, values: Array) -> object:
        if self._fitted.classes and self._leaves_hold_classes:
            return self._fitted.classes[values.argmax()]
        return values.tolist() if len(values) > 1 else values[0]

    @property
    def _explained_outputs(self) -> int:
        return self._state.explained_outputs


class SingleTreeModel(params.SingleTreeParams, TreeModel, ExplainedModel):
    """This is the base of the models of one decision tree."""

    @property
    def depth(self) -> int:
        """This is the number of splits on the longest path from the root to a leaf."""
        return int(self._state.trees.topology.depth.max())

    @property
    def numNodes(self) -> int:
        """This is the number of nodes in the tree, including the leaves."""
        return len(self._state.trees.column)

    @property
    def toDebugString(self) -> str:
        """This text describes the whole tree, with the names of features and levels."""
        lines = (f"  {line}\n" for line in next(self._tree_texts()))
        return f"{self!r}, depth={self.depth}, numNodes={self.numNodes}\n{''.join(lines)}"

    @property
    def pruningPath(self) -> pd.DataFrame:
        """This pandas table shows what cost-complexity pruning does to the unpruned tree.

        Each row has a `ccpAlpha`, and the `numLeaves` and `impurity` that are left from that value
        on.
        """
        path = self._state.path or Pruner(self._state.trees).path()
        columns = {"ccpAlpha": path.alphas, "numLeaves": path.leaves, "impurity": path.impurities}
        return pd.DataFrame(columns)

    @property
    def chosenAlpha(self) -> float:
        """This is the `ccpAlpha` that was set, or the one that AIC chose."""
        return self._state.alpha

    def _outputs(self) -> list[OutputColumn]:
        leaf = OutputColumn("leaf", self._value(self.leafCol), T.DoubleType())
        return [*super()._outputs(), leaf]


class TreeEnsembleModel(TreeModel):
    """This is the base of the models of many trees."""

    @property
    def getNumTrees(self) -> int:
        """This is the number of trees. It is a property, as in PySpark."""
        return self._state.trees.count

    @property
    def totalNumNodes(self) -> int:
        """This is the number of nodes in all the trees, including the leaves."""
        return len(self._state.trees.column)

    @property
    def treeWeights(self) -> list[float]:
        """This lists each tree's weight, which in gradient boosting is the step that it took."""
        return self._state.weights.tolist()

    @property
    def trees(self) -> list[Any]:
        """This lists the trees, each as a decision tree model.

        In gradient boosting with several classes or outputs, each round has a tree for each in
        turn.
        """
        return [self._tree(index) for index in range(self.getNumTrees)]

    def _tree(self, index: int) -> SingleTreeModel:
        state, target, classes = self._state, self._fitted.target, self._fitted.classes
        if not self._leaves_hold_classes:
            target, classes = Target(target.name, "number", False), ()
        tree = state.trees.tree(index)
        base = np.zeros(tree.values.shape[1])
        single = SingleTreeState(state.features, tree, np.ones(1), base, len(classes))
        model_type = DecisionTreeClassificationModel if classes else DecisionTreeRegressionModel
        model: Any = self._copyValues(model_type())
        model._restore(Fitted(single, target, classes, self.fitReport))
        return model

    @property
    def toDebugString(self) -> str:
        """This text describes every tree, with the names of features and levels."""
        lines = [f"{self!r}, numTrees={self.getNumTrees}"]
        weights = self.treeWeights
        for index, text in enumerate(self._tree_texts()):
            lines.append(f"  Tree {index} (weight {weights[index]}):")
            lines += (f"    {line}" for line in text)
        return "\n".join(lines) + "\n"

    def _outputs(self) -> list[OutputColumn]:
        name = self._value(self.leafCol)
        leaves = OutputColumn("leaf", name, VectorUDT(), self.getNumTrees if name else 0)
        return [*super()._outputs(), leaves]


class ForestModel(TreeEnsembleModel, params.ForestParams, ExplainedModel):
    """This is the base of the models of random forests and extra trees."""

    @property
    def outOfBagScore(self) -> float:
        """This is the accuracy or R² when each row is scored by the trees that did not draw it.

        It needs a fit with `computeOutOfBag=True`.
        """
        if self._state.out_of_bag_score is not None:
            return self._state.out_of_bag_score
        if self._value(self.computeOutOfBag):
            raise InputError("No row was left out of any tree, or their label is constant.")
        raise InputError("Fit with computeOutOfBag=True to get outOfBagScore.")


class BoostingModel(TreeEnsembleModel, params.BoostingParams, ExplainedModel):
    """This is the base of the models of gradient boosting."""

    _leaves_hold_classes = False

    @property
    def lossHistory(self) -> list[float]:
        """This lists the mean training loss before the first round, and after each round."""
        return list(self.fitReport.objectiveHistory)

    @property
    def validationHistory(self) -> list[float]:
        """This lists the mean loss on the held-out rows before the first round, and after each.

        It includes the rounds after the best one, which the model does not keep.
        """
        return list(self._state.validation_history)

    def evaluateEachIteration(self, dataset: DataFrame, loss: str | None = None) -> list[float]:
        """Return the mean loss on these rows after each round.

        `loss` is by default the one that was fitted. As in MLlib, the logistic and squared losses
        are twice those of `lossHistory`.
        """
        state, classes = self._state, self._fitted.classes
        name = loss or state.loss
        predicts_margin = not classes and state.loss != "poisson"
        if name != state.loss and not (predicts_margin and name in _PARAMETER_FREE_LOSSES):
            raise InputError(
                f"A model fitted under '{state.loss}' cannot be evaluated by '{name}'."
            )
        encoder = BlockEncoder(state.features, classes, ValidationSplit())
        loss_function = Loss.named(name, state.loss_parameter, len(state.base))

        def sum_losses(training: TrainingData) -> Array:
            if unknown := classes and sorted(set(find_classes(training.data_stats)) - set(classes)):
                raise InputError(f"The label {unknown[0]!r} is not among the model's classes.")
            return training.rows.reduce(partial(staged_losses, state, encoder, loss_function))

        totals = fit_frame(dataset, self._training_schema(), sum_losses, "auto", Monitor())
        return (totals[1:] / totals[0] * (1 + (name in ("logistic", "squared")))).tolist()


class DecisionTreeRegressionModel(SingleTreeModel, params.DecisionTreeRegressorParams):
    """This model is fitted by `DecisionTreeRegressor`."""

    def _outputs(self) -> list[OutputColumn]:
        variance = OutputColumn("variance", self._value(self.varianceCol), T.DoubleType())
        return [*super()._outputs(), variance]


class RandomForestRegressionModel(ForestModel, params.VarianceParams):
    """This model is fitted by `RandomForestRegressor`."""


class ExtraTreesRegressorModel(ForestModel, params.VarianceParams, params.ExtraTreesParams):
    """This model is fitted by `ExtraTreesRegressor`."""


class GBTRegressionModel(BoostingModel, params.GBTRegressorParams):
    """This model is fitted by `GBTRegressor`."""


class DecisionTreeClassificationModel(
    SingleTreeModel, params.TreeClassifierParams, ClassificationModel
):
    """This model is fitted by `DecisionTreeClassifier`."""


class RandomForestClassificationModel(
    ForestModel, params.TreeClassifierParams, ClassificationModel
):
    """This model is fitted by `RandomForestClassifier`."""


class ExtraTreesClassifierModel(
    ForestModel, params.TreeClassifierParams, ClassificationModel, params.ExtraTreesParams
):
    """This model is fitted by `ExtraTreesClassifier`."""


class GBTClassificationModel(BoostingModel, params.GBTClassifierParams, ClassificationModel):
    """This model is fitted by `GBTClassifier`."""
