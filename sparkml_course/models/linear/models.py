"""The models of the linear classifiers and regressors give their coefficients."""

from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.sql import DataFrame

from sparkml_course.base.model import ClassificationModel, ExplainedModel, dense_matrix
from sparkml_course.core.scoring import Decision
from sparkml_course.errors import InputError
from sparkml_course.models.linear import params, sql, summary
from sparkml_course.models.linear.core.state import LinearState


class LinearModel(params.LinearParams, ExplainedModel[LinearState]):
    """This is the base of the linear models. A small one is scored in SQL, without Python."""

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """This matrix has a row for each class or output, and a column for each feature name.

        A binomial model has one row.
        """
        return dense_matrix(self._state.weights.T)

    @property
    def interceptVector(self) -> DenseVector:
        """This vector has the intercept for each row of `coefficientMatrix`."""
        return DenseVector(self._state.intercepts.copy())

    @property
    def coefficients(self) -> DenseVector:
        """These are the coefficients, in the order of `featureNames` and in the features' units.

        A model with several sets of them raises an error: use `coefficientMatrix`.
        """
        self._require_one_output("coefficientMatrix")
        return DenseVector(self._state.weights[:, 0].copy())

    @property
    def intercept(self) -> float:
        """This is the intercept. For a model that has several, use `interceptVector`."""
        self._require_one_output("interceptVector")
        return float(self._state.intercepts[0])

    @property
    def _explained_outputs(self) -> int:
        return len(self._state.intercepts)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        state, schema = self._state, self._feature_schema()
        if (
            schema.allows_missing
            or state.weights.size > sql.MAX_COEFFICIENTS
            or state.outputs > sql.MAX_CLASSES
            or self._scorer().decision != Decision()
            or self._value(self.contributionsCol)
        ):
            return super()._transform(dataset)
        outputs = [output for output in self._outputs() if output.name]
        return sql.score_in_sql(dataset, schema, state, self._fitted.classes, outputs)

    def _require_one_output(self, instead: str) -> None:
        if (outputs := len(self._state.intercepts)) > 1:
            raise InputError(f"This model has {outputs} sets of coefficients. Use {instead}.")


class _LinearClassificationModel(LinearModel, ClassificationModel):
    """This is the base of the linear classifiers' models."""

    _summary_type = summary.LinearClassificationSummary


class LogisticRegressionModel(params.LogisticParams, _LinearClassificationModel):
    """This model is fitted by `LogisticRegression`."""


class LinearSVCModel(params.SVCParams, _LinearClassificationModel):
    """This model is fitted by `LinearSVC`."""


class LinearClassifierModel(params.LinearClassifierParams, _LinearClassificationModel):
    """This model is fitted by `LinearClassifier`."""


class _LinearRegressionModel(params.LinearRegressorParams, LinearModel):
    """This is the base of the linear regressors' models."""

    _summary_type = summary.LinearRegressionSummary


class LinearRegressionModel(_LinearRegressionModel):
    """This model is fitted by `LinearRegression`."""

    @property
    def scale(self) -> float:
        """This is the scale of the errors that the Huber loss learnt, or 1 under other losses."""
        return self._state.scale


class RidgeRegressionModel(params.RidgeParams, _LinearRegressionModel):
    """This model is fitted by `RidgeRegression`."""


class LassoRegressionModel(params.LassoParams, _LinearRegressionModel):
    """This model is fitted by `LassoRegression`."""
