"""Free text as counts of hashed words."""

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
from sparkml_course.data.columns.reader import read_features
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.data.statistics import MAX_FEATURES
from sparkml_course.engine.frames.scoring import Output, score_frame
from sparkml_course.numerics.matrices import Matrix
from sparkml_course.transformers.core.expansions import hashed_words


class WordHasher(Persistent, Transformer):
    """Splits, lowers and hashes in one stage that `serving` can also run. A null has no words.

    >>> frame = spark.createDataFrame([("To be, or NOT to be",)], ["text"])
    >>> sorted(WordHasher().transform(frame).first().words.values.tolist())
    [1.0, 1.0, 2.0, 2.0]
    """

    inputCol: TypedParam[str] = declare(
        default="text", check=checks.text, doc="A column of strings."
    )
    outputCol: TypedParam[str] = declare(default="words", check=checks.text, doc="A Vector column.")
    numFeatures: TypedParam[int] = declare(
        default=1 << 14, check=Number(1, MAX_FEATURES, whole=True), doc="The vectors' size."
    )

    def _feature_schema(self) -> FeatureSchema:
        return FeatureSchema((Feature(self._value(self.inputCol), "category"),), True)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        schema = self._feature_schema()
        output = Output(
            "words", self._value(self.outputCol), VectorUDT(), self._value(self.numFeatures)
        )
        return score_frame(
            dataset, schema, partial(_hash, schema, output.size or 1), [output], lambda _: 1
        )


def _hash(schema: FeatureSchema, width: int, arrays: Sequence[pa.Array]) -> dict[str, Matrix]:
    return {"words": hashed_words(read_features(schema, arrays).categories[0], width)}
