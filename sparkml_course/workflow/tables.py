"""Open a job's input, whatever its format, and give its columns their types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_course.engine import files
from sparkml_course.engine.columns import column, find_field
from sparkml_course.engine.vectors import vector_array
from sparkml_course.errors import InputError
from sparkml_course.inputs.reader import read_features
from sparkml_course.inputs.schema import Feature, FeatureSchema
from sparkml_course.workflow import delimited

FORMATS = ("csv", "parquet", "libsvm")
_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
}


@dataclass(frozen=True)
class Reading:
    """What the user has said about the files."""

    form: str | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Table:
    frame: DataFrame  # as in the file
    text: delimited.Text | None = None
    width: int | None = None  # of a LIBSVM file

    @property
    def named_columns(self) -> list[str]:
        """Without those that a header leaves blank, such as the row numbers that pandas saves."""
        return [n for i, n in enumerate(self.frame.columns) if not self.text or n != f"_c{i}"]

    def names(self, wanted: Sequence[str]) -> list[str]:
        schema = self.frame.schema
        return [find_field(schema, name).name for name in wanted]

    def typed(self, kinds: Mapping[str, str | None]) -> tuple[list[Column], dict[str, str | None]]:
        """The named columns as those kinds, and the kinds with a text file's Nones inferred."""
        found = dict(zip(kinds, self.names(list(kinds)), strict=True))
        if self.text:
            settled = delimited.settle_kinds(self.text, {found[n]: k for n, k in kinds.items()})
            kinds = {name: settled[found[name]] for name in kinds}
        columns = []
        for name, kind in kinds.items():
            if self.text and kind:
                value = delimited.typed(found[name], kind)
            else:
                value = column(found[name])
                value = value.cast("string") if kind == "category" else value
            columns.append(value.alias(name))
        return columns, dict(kinds)


def open_table(spark: SparkSession, path: str, reading: Reading, width: int | None = None) -> Table:
    """`path` is a file, a folder or a glob. A LIBSVM file is read at `width`, if given."""
    pattern = files.literal(path)
    if not (found := files.list_files(spark, pattern)):
        pattern, found = path, files.list_files(spark, path)
    if not found:
        raise InputError(f"There is no file at {path}, or it is empty.")
    form = reading.form or _format_of(path, found)
    if form == "csv":
        text = delimited.read_text(spark, pattern, len(found) == 1, reading.decimal)
        return Table(text.frame, text)
    if form == "parquet":
        return Table(spark.read.parquet(pattern, mergeSchema=True))
    return _read_libsvm(spark, pattern, width)


def _format_of(path: str, found: Sequence[str]) -> str:
    def named(file: str) -> str | None:
        suffixes = PurePosixPath(file.lower()).suffixes
        return next((_SUFFIXES[s] for s in reversed(suffixes) if s in _SUFFIXES), None)

    forms = set(map(named, found))
    form = forms.pop() if len(forms) == 1 else None
    if form is None:
        raise InputError(
            f"The file names at {path} do not tell one format. Give --input-format "
            f"{', '.join(FORMATS)}."
        )
    return form


def _read_libsvm(spark: SparkSession, pattern: str, width: int | None) -> Table:
    frame = spark.read.format("libsvm").load(pattern)
    own_width = frame.schema["features"].metadata["ml_attr"]["num_attrs"]
    width = width or own_width
    if width >= own_width:
        return Table(spark.read.format("libsvm").load(pattern, numFeatures=width), width=width)

    # Features past `width` were zero in every training row, so a model has no use for them.
    def narrow(vectors: pa.Array) -> pa.Array:
        _, sizes, indices, values = vectors.flatten()
        schema = FeatureSchema((Feature("features", "vector"),), allows_missing=False)
        return vector_array(read_features(schema, [values, indices, sizes]).x[:, :width])

    udf = F.arrow_udf(narrow, VectorUDT())  # type: ignore[call-overload]
    return Table(frame.withColumn("features", udf(F.unwrap_udt("features"))), width=width)
