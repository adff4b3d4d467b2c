"""The models of the linear classifiers and regressors give their coefficients."""

from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.sql import DataFrame

from sparkml_course.base.model import ClassificationModel, ExplainedModel, dense_matrix
from sparkml_course.core.scoring import Decision
from sparkml_course.errors import InputError
from sparkml_course.models.linear import sql
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.models.linear.params import (
    LassoParams,
    LinearClassifierParams,
    LinearParams,
    LinearRegressorParams,
    LogisticParams,
    RidgeParams,
    SVCParams,
)
from sparkml_course.models.linear.summary import (
    LinearClassificationSummary,
    LinearRegressionSummary,
)


class LinearModel(LinearParams, ExplainedModel[LinearState]):
    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """A row for each class or output (one for two classes), a column for each feature name."""
        return dense_matrix(self._state.weights.T)

    @property
    def interceptVector(self) -> DenseVector:
        return DenseVector(self._state.intercepts.copy())

    @property
    def coefficients(self) -> DenseVector:
        self._require_one_output("coefficientMatrix")
        return DenseVector(self._state.weights[:, 0].copy())

    @property
    def intercept(self) -> float:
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
    _summary_type = LinearClassificationSummary


class LogisticRegressionModel(LogisticParams, _LinearClassificationModel):
    """Fitted by `LogisticRegression`."""


class LinearSVCModel(SVCParams, _LinearClassificationModel):
    """Fitted by `LinearSVC`."""


class LinearClassifierModel(LinearClassifierParams, _LinearClassificationModel):
    """Fitted by `LinearClassifier`."""


class _LinearRegressionModel(LinearRegressorParams, LinearModel):
    _summary_type = LinearRegressionSummary


class LinearRegressionModel(_LinearRegressionModel):
    """Fitted by `LinearRegression`."""

    @property
    def scale(self) -> float:
        """That of the errors, as Huber's loss learnt it; otherwise one."""
        return self._state.scale


class RidgeRegressionModel(RidgeParams, _LinearRegressionModel):
    """Fitted by `RidgeRegression`."""


class LassoRegressionModel(LassoParams, _LinearRegressionModel):
    """Fitted by `LassoRegression`."""
