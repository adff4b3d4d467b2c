"""This module holds the stage that turns free text into counts of hashed words."""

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
from sparkml_course.data.columns.schema import Feature, FeatureSchema
from sparkml_course.data.statistics import MAX_FEATURES
from sparkml_course.engine.frames.scoring import OutputColumn, score_frame
from sparkml_course.numerics.matrices import Matrix
from sparkml_course.transformers.core.expansions import hashed_words


class WordHasher(Persistent, Transformer):
    """A word hasher turns a column of text into sparse vectors of word counts.

    It lowers the text's case, splits it into words, and counts each word in one of `numFeatures`
    slots, chosen by a hash. A null has no words. Unlike MLlib's `Tokenizer` and `HashingTF`, it
    can also be run by `serving`.

    >>> frame = spark.createDataFrame([("To be, or NOT to be",)], ["text"])
    >>> sorted(WordHasher().transform(frame).first().words.values.tolist())
    [1.0, 1.0, 2.0, 2.0]
    """

    inputCol: TypedParam[str] = declare(
        default="text", check=checks.text, doc="The column of text to read."
    )
    outputCol: TypedParam[str] = declare(
        default="words", check=checks.text, doc="The Vector column to add."
    )
    numFeatures: TypedParam[int] = declare(
        default=1 << 14, check=Number(1, MAX_FEATURES, whole=True), doc="The size of the vectors."
    )

    def _feature_schema(self) -> FeatureSchema:
        return FeatureSchema((Feature(self._value(self.inputCol), "category"),), True)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        schema, width = self._feature_schema(), self._value(self.numFeatures)
        output = OutputColumn("words", self._value(self.outputCol), VectorUDT(), width)
        return score_frame(dataset, schema, partial(_hash, schema, width), [output], lambda _: 1)


def _hash(schema: FeatureSchema, width: int, arrays: Sequence[pa.Array]) -> dict[str, Matrix]:
    return {"words": hashed_words(read_features(schema, arrays).categories[0], width)}
