"""This module holds the stage that expands features into their products."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame

from sparkml_course.base import checks
from sparkml_course.base.checks import Number
from sparkml_course.base.params import TypedParam, declare
from sparkml_course.base.persistence import Persistent
from sparkml_course.base.pyspark_bases import Transformer
from sparkml_course.data.columns.features_from_arrow import read_features
from sparkml_course.data.columns.schema import FeatureSchema
from sparkml_course.engine.frames import columns
from sparkml_course.engine.frames.scoring import OutputColumn, score_frame
from sparkml_course.errors import InputError
from sparkml_course.numerics.matrices import Matrix
from sparkml_course.transformers.core.expansions import polynomial
from sparkml_course.transformers.core.polynomial import Polynomial

_MAX_NAMED_TERMS = 10_000  # A longer vector gets no slot names in its metadata.


class PolynomialFeatures(Persistent, Transformer):
    """This stage adds a vector of all products of up to `degree` features, without a constant.

    It reads one vector column, `inputCol`, or several number columns, `inputCols`. The terms are
    ordered by degree, so that `a` and `b` give `a`, `b`, `a^2`, `a*b` and `b^2`. Sparse rows stay
    sparse.

    >>> frame = spark.createDataFrame([(2.0, 3.0)], ["a", "b"])
    >>> PolynomialFeatures(inputCols=["a", "b"]).transform(frame).first().polynomial
    DenseVector([2.0, 3.0, 4.0, 6.0, 9.0])
    """

    inputCol: TypedParam[str] = declare(
        default="features", check=checks.text, doc="The column of Vectors or arrays to expand."
    )
    inputCols: TypedParam[list[str] | None] = declare(
        default=None, check=checks.names, doc="The number columns to expand, instead of inputCol."
    )
    outputCol: TypedParam[str] = declare(
        default="polynomial", check=checks.text, doc="The Vector column to add."
    )
    degree: TypedParam[int] = declare(
        default=2, check=Number(1, 30, whole=True), doc="The highest degree of a term."
    )
    interactionOnly: TypedParam[bool] = declare(
        default=False, check=checks.flag, doc="Whether to leave out terms that repeat a feature."
    )

    def _transform(self, dataset: DataFrame) -> DataFrame:
        names = self._value(self.inputCols)
        if names and self.isSet(self.inputCol):
            raise InputError("Set inputCol or inputCols, not both.")
        if names:
            schema = columns.raw_schema(dataset, names)
            if others := [f.name for f in schema.features if f.kind != "number"]:
                raise InputError(f"inputCols takes numbers, and '{others[0]}' holds none.")
        else:
            schema = columns.vector_schema(dataset, self._value(self.inputCol))
        settings = self._value(self.degree), self._value(self.interactionOnly)
        size, slots = None, []
        if width := schema.numeric_width:
            terms = polynomial(width, *settings)
            size = terms.term_count()
            slots = terms.names(schema.column_names()) if size <= _MAX_NAMED_TERMS else []
        output = OutputColumn("terms", self._value(self.outputCol), VectorUDT(), size, slots)
        scorer = partial(_expand, schema, *settings)
        return score_frame(dataset, schema, scorer, [output], partial(_max_terms, *settings))


def _max_terms(degree: int, interaction_only: bool, arrays: Sequence[pa.Array]) -> int:
    """Return the number of terms that a batch's longest row gives, which sets the batch size."""
    stored = int(arrays[0].value_lengths().fill_null(0).to_numpy().max(initial=0))
    return Polynomial(stored, degree, interaction_only).term_count()


def _expand(
    schema: FeatureSchema, degree: int, interaction_only: bool, arrays: Sequence[pa.Array]
) -> dict[str, Matrix]:
    if arrays[0].null_count:
        raise InputError(f"Column '{schema.features[0].name}' has null rows. Fill them in.")
    x = read_features(schema, arrays).x
    return {"terms": polynomial(x.shape[1], degree, interaction_only).expand(x)}
