"""The Params and model attributes that the linear classifiers and regressors share."""

from typing import Any

from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame

from sparkml_course.base import checks
from sparkml_course.base.checks import Bound, Number, OneOf
from sparkml_course.base.model import ExplainedModel, dense_matrix
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.shared_params import ExplainedParams
from sparkml_course.core.scoring import Decision
from sparkml_course.errors import InputError
from sparkml_course.models.linear import sql
from sparkml_course.models.linear.core.combinations import SOLVERS
from sparkml_course.models.linear.core.settings import Bounds, LinearSettings
from sparkml_course.models.linear.core.sgd import OPTIMIZERS
from sparkml_course.models.linear.core.state import LinearState
from sparkml_course.optim.nonsmooth import PENALTIES


class LinearParams(ExplainedParams):
    regParam: TypedParam[float] = declare(
        default=0.0, check=Number(0), doc="The penalty's strength."
    )
    elasticNetParam: TypedParam[float] = declare(
        default=0.0, check=Number(0, 1), doc="The share of the penalty that is L1; the rest is L2."
    )
    penalty: TypedParam[str] = declare(
        default="elasticNet", check=OneOf.keys_of(PENALTIES), doc=f"One of {', '.join(PENALTIES)}."
    )
    groups: TypedParam[list[int] | None] = declare(
        default=None,
        check=TypeConverters.toListInt,
        doc="For groupLasso, the group of each feature name; by default each column is one.",
    )
    penaltyMatrix: TypedParam[list[list[float]] | None] = declare(
        default=None, check=checks.square_matrix, doc="For mahalanobis, the M in b'Mb / 2."
    )
    concavity: TypedParam[float | None] = declare(
        default=None,
        check=Number(1, above_low=True),
        doc="The multiple of regParam from which mcp (by default 3) and scad (3.7) are flat.",
    )
    lowerBoundsOnCoefficients: TypedParam[Any] = declare(
        default=None, check=Bound(2), doc="Shaped like coefficientMatrix."
    )
    upperBoundsOnCoefficients: TypedParam[Any] = declare(
        default=None, check=Bound(2), doc="Shaped like coefficientMatrix."
    )
    lowerBoundsOnIntercepts: TypedParam[Any] = declare(
        default=None, check=Bound(1), doc="Shaped like interceptVector."
    )
    upperBoundsOnIntercepts: TypedParam[Any] = declare(
        default=None, check=Bound(1), doc="Shaped like interceptVector."
    )
    fitIntercept: TypedParam[bool] = declare(
        default=True, check=checks.flag, doc="Whether to fit an intercept, which is not penalised."
    )
    standardization: TypedParam[bool] = declare(
        default=True,
        check=checks.flag,
        doc="Whether the penalty sees features scaled to unit variance. Coefficients are always "
        "given in the features' own units.",
    )
    solver: TypedParam[str] = declare(
        default="auto",
        check=OneOf("auto", *SOLVERS),
        doc=f"One of {', '.join(SOLVERS)}; 'auto' takes the one with the fewest passes.",
    )
    optimizer: TypedParam[str] = declare(
        default="svrg", check=OneOf(*OPTIMIZERS), doc=f"For sgd, one of {', '.join(OPTIMIZERS)}."
    )
    maxIter: TypedParam[int] = declare(
        default=100, check=Number(0, whole=True), doc="Most steps of the solver on all the rows."
    )
    tol: TypedParam[float] = declare(
        default=1e-6,
        check=Number(0),
        doc="Stop when a step would lower the objective by less than this share of it.",
    )
    aggregationDepth: TypedParam[int] = declare(
        default=2,
        check=Number(2, whole=True),
        doc="No effect: the depth follows the result's size.",
    )
    maxBlockSizeInMB: TypedParam[float] = declare(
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
            or state.weights.size > sql.MAX_COEFFICIENTS
            or state.outputs > sql.MAX_CLASSES
            or self._scorer().decision != Decision()
            or self._value(self.contributionsCol)
        ):
            return super()._transform(dataset)
        outputs = [output for output in self._outputs() if output.name]
        return sql.score_in_sql(dataset, schema, state, self._fitted.classes, outputs)

    def _require_one_output(self, instead: str) -> None:
        if (outputs := len(self._linear.intercepts)) > 1:
            raise InputError(f"This model has {outputs} sets of coefficients. Use {instead}.")
