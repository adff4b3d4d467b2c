"""This module reads LIBSVM files at the vector size that a model expects."""

from collections.abc import Sequence

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame

from sparkml_course.data.columns.features_from_arrow import read_features
from sparkml_course.engine.frames.columns import vector_schema
from sparkml_course.engine.frames.scoring import OutputColumn, score_frame
from sparkml_course.io.source import FileSource
from sparkml_course.numerics.matrices import Matrix


def read_libsvm(source: FileSource, width: int | None) -> tuple[DataFrame, int]:
    """Return the rows and the size of their vectors, which is `width` or else the file's."""
    frame = source.reader.format("libsvm").load(source.pattern)
    file_width = frame.schema["features"].metadata["ml_attr"]["num_attrs"]
    width = width or file_width
    if width >= file_width:
        return source.reader.format("libsvm").load(source.pattern, numFeatures=width), width

    # Features past `width` were zero in every training row, so a model has no use for them.
    schema = vector_schema(frame, "features")

    def narrow(arrays: Sequence[pa.Array]) -> dict[str, Matrix]:
        return {"x": read_features(schema, arrays).x[:, :width]}

    output = OutputColumn("x", "narrow", VectorUDT(), width)
    narrowed = score_frame(frame, schema, narrow, [output], lambda _: 1)
    return narrowed.drop("features").withColumnRenamed("narrow", "features"), width
