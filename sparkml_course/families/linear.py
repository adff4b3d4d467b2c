"""The Params and model attributes that the linear classifiers and regressors share."""

from typing import Any

from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame

from sparkml_course.algorithms.linear.combinations import SOLVERS
from sparkml_course.algorithms.linear.settings import Bounds, LinearSettings
from sparkml_course.algorithms.linear.sgd import OPTIMIZERS
from sparkml_course.algorithms.linear.state import LinearState
from sparkml_course.algorithms.scoring import Decision
from sparkml_course.errors import InputError
from sparkml_course.families import linear_sql
from sparkml_course.numerics.corners import PENALTIES
from sparkml_course.stage import checks
from sparkml_course.stage.checks import Bound, Number, OneOf
from sparkml_course.stage.model import ExplainedModel, dense_matrix
from sparkml_course.stage.params import Setting, setting
from sparkml_course.stage.shared import ExplainedParams


class LinearParams(ExplainedParams):
    regParam: Setting[float] = setting(default=0.0, check=Number(0), doc="The penalty's strength.")
    elasticNetParam: Setting[float] = setting(
        default=0.0, check=Number(0, 1), doc="The share of the penalty that is L1; the rest is L2."
    )
    penalty: Setting[str] = setting(
        default="elasticNet", check=OneOf.keys_of(PENALTIES), doc=f"One of {', '.join(PENALTIES)}."
    )
    groups: Setting[list[int] | None] = setting(
        default=None,
        check=TypeConverters.toListInt,
        doc="For groupLasso, the group of each feature name; by default each column is one.",
    )
    penaltyMatrix: Setting[list[list[float]] | None] = setting(
        default=None, check=checks.square_matrix, doc="For mahalanobis, the M in b'Mb / 2."
    )
    concavity: Setting[float | None] = setting(
        default=None,
        check=Number(1, above_low=True),
        doc="The multiple of regParam from which mcp (by default 3) and scad (3.7) are flat.",
    )
    lowerBoundsOnCoefficients: Setting[Any] = setting(
        default=None, check=Bound(2), doc="Shaped like coefficientMatrix."
    )
    upperBoundsOnCoefficients: Setting[Any] = setting(
        default=None, check=Bound(2), doc="Shaped like coefficientMatrix."
    )
    lowerBoundsOnIntercepts: Setting[Any] = setting(
        default=None, check=Bound(1), doc="Shaped like interceptVector."
    )
    upperBoundsOnIntercepts: Setting[Any] = setting(
        default=None, check=Bound(1), doc="Shaped like interceptVector."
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
        check=OneOf("auto", *SOLVERS),
        doc=f"One of {', '.join(SOLVERS)}; 'auto' takes the one with the fewest passes.",
    )
    optimizer: Setting[str] = setting(
        default="svrg", check=OneOf(*OPTIMIZERS), doc=f"For sgd, one of {', '.join(OPTIMIZERS)}."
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
        strength, penalty = self._value(self.regParam), self._value(self.penalty)
        if penalty != "elasticNet" and self.isSet(self.elasticNetParam):
            raise InputError(f"elasticNetParam belongs to penalty='elasticNet', not '{penalty}'.")
        shares = {"elasticNet": self._value(self.elasticNetParam), "ridge": 0, "lasso": 1}
        elastic, share = strength * (penalty in shares), shares.get(penalty, 0)
        return LinearSettings(
            l1=elastic * share,
            l2=elastic * (1 - share),
            penalty="elasticNet" if penalty in shares else penalty,
            strength=strength - elastic,
            groups=self._value(self.groups),
            concavity=self._value(self.concavity),
            matrix=self._value(self.penaltyMatrix),
            bounds=Bounds(
                self._value(self.lowerBoundsOnCoefficients),
                self._value(self.upperBoundsOnCoefficients),
                self._value(self.lowerBoundsOnIntercepts),
                self._value(self.upperBoundsOnIntercepts),
            ),
            optimizer=self._value(self.optimizer),
            fit_intercept=self._value(self.fitIntercept),
            standardization=self._value(self.standardization),
            solver=self._value(self.solver),
            max_iter=self._value(self.maxIter),
            tol=self._value(self.tol),
            seed=self._value(self.seed),
        )


class LinearModel(LinearParams, ExplainedModel):
    @property
    def _linear(self) -> LinearState:
        assert isinstance(self._fitted.state, LinearState)
        return self._fitted.state

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        """A row for each class or output (one for two classes), a column for each feature name."""
        return dense_matrix(self._linear.weights.T)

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

    @property
    def _explained_outputs(self) -> int:
        return len(self._linear.intercepts)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        state, schema = self._linear, self._feature_schema()
        if (
            schema.allows_missing
            or state.weights.size > linear_sql.MOST_COEFFICIENTS
            or state.outputs > linear_sql.MOST_CLASSES
            or self._scorer().decision != Decision()
            or self._value(self.contributionsCol)
        ):
            return super()._transform(dataset)
        outputs = [output for output in self._outputs() if output.name]
        return linear_sql.score_in_sql(dataset, schema, state, self._fitted.classes, outputs)

    def _require_one_output(self, instead: str) -> None:
        if (outputs := len(self._linear.intercepts)) > 1:
            raise InputError(f"This model has {outputs} sets of coefficients. Use {instead}.")
