"""The Params and model attributes that the linear classifiers and regressors share."""

from pyspark.ml.linalg import DenseMatrix, DenseVector

from sparkml_course.algorithms.linear.settings import LinearSettings
from sparkml_course.algorithms.linear.state import LinearState
from sparkml_course.errors import InputError
from sparkml_course.stage import checks
from sparkml_course.stage.checks import Number, OneOf
from sparkml_course.stage.model import SupervisedModel
from sparkml_course.stage.params import Setting, setting
from sparkml_course.stage.shared import SupervisedParams


class LinearParams(SupervisedParams):
    regParam: Setting[float] = setting(default=0.0, check=Number(0), doc="The penalty's strength.")
    elasticNetParam: Setting[float] = setting(
        default=0.0, check=Number(0, 1), doc="The share of the penalty that is L1; the rest is L2."
    )
    fitIntercept: Setting[bool] = setting(
        default=True, check=checks.flag, doc="Whether to fit an intercept, which is not penalised."
    )
    standardization: Setting[bool] = setting(
        default=True,
        check=checks.flag,
        doc="Whether the penalty sees features scaled to unit variance. Coefficients are always "
        "given in the features' own units.",
    )
    solver: Setting[str] = setting(
        default="auto",
        check=OneOf("auto", "newton", "l-bfgs", "sgd"),
        doc="'auto' takes the one with the fewest passes; 'l-bfgs' is OWL-QN under an L1 penalty.",
    )
    maxIter: Setting[int] = setting(
        default=100, check=Number(0, whole=True), doc="Most steps of the solver on all the rows."
    )
    tol: Setting[float] = setting(
        default=1e-6,
        check=Number(0),
        doc="Stop when a step would lower the objective by less than this share of it.",
    )
    aggregationDepth: Setting[int] = setting(
        default=2,
        check=Number(2, whole=True),
        doc="No effect: the depth follows the result's size.",
    )
    maxBlockSizeInMB: Setting[float] = setting(
        default=0.0, check=Number(0), doc="No effect: a block is one Arrow batch."
    )

    def _settings(self) -> LinearSettings:
        strength, share = self._value(self.regParam), self._value(self.elasticNetParam)
        return LinearSettings(
            l1=strength * share,
            l2=strength * (1 - share),
            fit_intercept=self._value(self.fitIntercept),
            standardization=self._value(self.standardization),
            solver=self._value(self.solver),
            max_iter=self._value(self.maxIter),
            tol=self._value(self.tol),
            seed=self._value(self.seed),
        )


class LinearModel(SupervisedModel):
    @property
    def _linear(self) -> LinearState:
        assert isinstance(self._fitted.state, LinearState)
        return self._fitted.state

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """A row for each class or output (one for two classes), a column for each feature name."""
        features, outputs = self._linear.weights.shape
        return DenseMatrix(outputs, features, self._linear.weights.flatten())

    @property
    def interceptVector(self) -> DenseVector:
        return DenseVector(self._linear.intercepts.copy())

    @property
    def coefficients(self) -> DenseVector:
        self._require_one_output("coefficientMatrix")
        return DenseVector(self._linear.weights[:, 0].copy())

    @property
    def intercept(self) -> float:
        self._require_one_output("interceptVector")
        return float(self._linear.intercepts[0])

    def _require_one_output(self, instead: str) -> None:
        if (outputs := len(self._linear.intercepts)) > 1:
            raise InputError(f"This model has {outputs} sets of coefficients. Use {instead}.")
