"""This module reads a schema off a DataFrame, and selects the flat arrays that go to Python."""

import difflib
from collections import Counter
from collections.abc import Sequence
from os import PathLike
from typing import Any

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_course.data.columns.name_order import check_level_order, check_name_order
from sparkml_course.data.columns.schema import (
    CALENDAR_PARTS,
    AuxiliaryColumn,
    Feature,
    FeatureKind,
    FeatureSchema,
    LabelKind,
    Nominal,
    Target,
    TrainingSchema,
)
from sparkml_course.errors import InputError

# A column that holds the rows' keys as they are, so that several reads draw alike.
KEY = "__sparkml_course_key"

_NUMBERS = (T.NumericType, T.BooleanType, T.NullType)
_KINDS: dict[FeatureKind, Any] = {
    "number": _NUMBERS,
    "category": (T.StringType, T.CharType, T.VarcharType),
    "date": T.DateType,
    "timestamp": (T.TimestampType, T.TimestampNTZType),
    "vector": VectorUDT,
}


def check_frame(dataset: Any) -> DataFrame:
    """Return the dataset if it is a Spark DataFrame, and otherwise say how to make it one."""
    if isinstance(dataset, DataFrame):
        return dataset
    cls = type(dataset)
    package, advice = cls.__module__.partition(".")[0], "Make one with spark.createDataFrame."
    if hasattr(cls, "to_spark"):
        package, advice = "pyspark.pandas", "Convert it with its to_spark method."
    elif isinstance(dataset, str | PathLike):
        advice = "Read a file with sparkml_course.io.read, or a table with spark.table."
    name = cls.__name__ if package == "builtins" else f"{package}.{cls.__name__}"
    raise InputError(f"The dataset must be a Spark DataFrame, not {name}. {advice}")


def column(name: str) -> Column:
    """Return the column of exactly this name, whatever dots or backticks the name holds."""
    return F.col(_in_backticks(name))


def quoted(name: str) -> str:
    """Return a column's name for SQL text, as in `F.expr`. For a Column, use `column`."""
    text = _in_backticks(name)
    if "${" in text and _substitutes_variables():
        # Spark replaces ${variable} before it parses, even inside backticks, and has no escape.
        # It makes one pass, though, so an unset variable between "$" and "{" leaves them as text.
        return text.replace("${", "$${sparkml_course.unset}{")
    return text


def _in_backticks(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _substitutes_variables() -> bool:
    setting = SparkSession.active().conf.get("spark.sql.variable.substitute")
    return str(setting).strip().lower() == "true"


def suggestion(name: str, known: Sequence[str]) -> str:
    """Return a sentence that offers the closest of the `known` names, or else lists them."""
    close = difflib.get_close_matches(name, known, n=1)
    listed = ", ".join(known[:20]) + f" and {len(known) - 20} more" * (len(known) > 20)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {listed}."


def find_field(schema: T.StructType, name: str) -> T.StructField:
    """Return the field of this name. Letter case counts only where it tells columns apart."""
    exact = [f for f in schema if f.name == name]
    matches = exact or [f for f in schema if f.name.lower() == name.lower()]
    if not matches:
        raise InputError(f"There is no column '{name}'. {suggestion(name, schema.names)}")
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are named '{name}'. Rename or drop all but one.")
    return matches[0]


def kind_of(field: T.StructField) -> FeatureKind:
    """Return the kind of feature that a column holds, or raise if its type is not supported."""
    data_type = field.dataType
    if isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, _NUMBERS):
        return "vector"
    for kind, types in _KINDS.items():
        if isinstance(data_type, types):
            return kind
    raise InputError(
        f"Column '{field.name}' is of type {data_type.simpleString()}. Use numbers, booleans, "
        "strings, dates, timestamps, arrays of numbers or pyspark.ml.linalg vectors."
    )


def vector_schema(frame: DataFrame, name: str) -> FeatureSchema:
    """Return the schema of a `featuresCol`: one vector, with no missing values."""
    field = find_field(frame.schema, name)
    if kind_of(field) != "vector":
        raise InputError(
            f"featuresCol '{name}' is of type {field.dataType.simpleString()}, not a vector or an "
            "array of numbers. Pass raw columns as featureCols=[...]."
        )
    return FeatureSchema((_describe_feature(field),), allows_missing=False)


def raw_schema(frame: DataFrame, names: Sequence[str]) -> FeatureSchema:
    """Return the schema of `featureCols`: columns of any kind, which may have missing values."""
    schema = frame.schema
    fields = [find_field(schema, name) for name in names]
    name, count = Counter(field.name for field in fields).most_common(1)[0]
    if count > 1:
        raise InputError(f"featureCols names '{name}' {count} times.")
    features = tuple(_describe_feature(field, frame) for field in fields)
    zone = str(frame.sparkSession.conf.get("spark.sql.session.timeZone"))
    return FeatureSchema(features, allows_missing=True, time_zone=zone)


def _describe_feature(field: T.StructField, to_measure: DataFrame | None = None) -> Feature:
    """Describe a column. A vector of unknown width is measured in `to_measure`, if given."""
    kind = kind_of(field)
    with_names = (slot for slot in _nominal_slots(field) if "vals" in slot)
    indexed = tuple(Nominal(slot["idx"], tuple(slot["vals"])) for slot in with_names)
    if kind != "vector":
        return Feature(field.name, kind, indexed_slots=indexed)
    attributes = field.metadata.get("ml_attr", {})
    width = attributes.get("num_attrs")
    if width is None and to_measure is not None:
        width = _measure_width(to_measure, field)
    groups = attributes.get("attrs", {}).values()
    named = {slot["idx"]: slot["name"] for group in groups for slot in group if "name" in slot}
    names = (named.get(i, f"{field.name}_{i}") for i in range(width if named and width else 0))
    return Feature(field.name, kind, width, tuple(names), indexed)


def _nominal_slots(field: T.StructField) -> list[dict[str, Any]]:
    """Return the ML attributes of the column's categorical slots."""
    attributes = field.metadata.get("ml_attr", {})
    if attributes.get("type") == "nominal":
        return [attributes | {"idx": 0}]
    return attributes.get("attrs", {}).get("nominal", [])


def _check_order(fitted: Feature, field: T.StructField) -> None:
    """Refuse a column whose ML attributes put slots or levels in another order than in training."""
    if not (fitted.slot_names or fitted.indexed_slots):
        return
    current, subject = _describe_feature(field), f"Column '{field.name}'"
    check_name_order(subject, fitted.slot_names, current.slot_names)
    # The slots of a one-hot vector are levels, so not even a shift is harmless.
    binary = field.metadata.get("ml_attr", {}).get("attrs", {}).get("binary", [])
    is_binary = {slot["idx"] for slot in binary}
    one_hot = [name if i in is_binary else "" for i, name in enumerate(current.slot_names)]
    check_level_order(subject, fitted.slot_names, one_hot)
    levels = {slot.column: slot.names for slot in fitted.indexed_slots}
    for slot in current.indexed_slots:
        if current.kind == "vector":
            name = current.slot_names[slot.column] if current.slot_names else slot.column
            subject = f"Slot {name!r} of column '{field.name}'"
        check_level_order(subject, levels.get(slot.column, ()), slot.names)


def check_label_order(frame: DataFrame, target: Target) -> None:
    """Refuse an indexed label whose classes are numbered otherwise than in training."""
    if target.levels:
        attribute = find_field(frame.schema, target.name).metadata.get("ml_attr", {})
        check_level_order(f"Label column '{target.name}'", target.levels, attribute.get("vals", ()))


def _measure_width(frame: DataFrame, field: T.StructField) -> int:
    """Return the first vector's width, which must be known before a block of nulls is read."""
    values, _, size = _vector_arrays(field)
    width = F.when(size < 0, F.size(values)).otherwise(size)
    first = frame.where(column(field.name).isNotNull()).select(width).first()
    if first is None:
        raise InputError(f"Column '{field.name}' has no value in any row.")
    return int(first[0])


def nominals_of(frame: DataFrame, schema: FeatureSchema) -> tuple[Nominal, ...]:
    """Return the numeric columns that ML attributes declare categorical, with their levels."""
    nominals, start, frame_schema = [], 0, frame.schema
    for feature in schema.numeric_features:
        for slot in _nominal_slots(find_field(frame_schema, feature.name)):
            if names := slot.get("vals") or range(slot.get("num_vals", 0)):
                nominals.append(Nominal(start + slot["idx"], tuple(map(str, names))))
        start += feature.numeric_width
    return tuple(nominals)


def target_of(frame: DataFrame, name: str, is_class: bool) -> Target:
    """Describe the label column, with any classes that its ML attributes declare."""
    field = find_field(frame.schema, name)
    kind = "boolean" if isinstance(field.dataType, T.BooleanType) else kind_of(field)
    kinds: dict[str, LabelKind] = {"number": "number", "boolean": "number", "vector": "vector"}
    if is_class:
        kinds = {"number": "number", "boolean": "boolean", "category": "string"}
    if kind not in kinds:
        wanted = "numbers, booleans or strings" if is_class else "a number or an array of numbers"
        raise InputError(
            f"Label column '{name}' is of type {field.dataType.simpleString()}; a "
            f"{'classifier' if is_class else 'regressor'} needs {wanted}."
        )
    declared, attribute = 0, field.metadata.get("ml_attr", {})
    if is_class and kinds[kind] == "number" and attribute.get("type") in ("nominal", "binary"):
        declared = attribute.get("num_vals") or len(attribute.get("vals", ()))
        declared = 2 if attribute["type"] == "binary" else declared
    levels = tuple(attribute.get("vals", ())) if declared else ()
    return Target(field.name, kinds[kind], is_class, declared, levels)


def feature_arrays(frame: DataFrame, schema: FeatureSchema) -> list[Column]:
    """Check the feature columns against `schema`, and select them as `read_block` expects."""
    frame_schema = frame.schema
    fields = {f.name: find_field(frame_schema, f.name) for f in schema.features}
    for feature in schema.features:
        field = fields[feature.name]
        if kind_of(field) != feature.kind and not isinstance(field.dataType, T.NullType):
            raise InputError(
                f"Column '{field.name}' is of type {field.dataType.simpleString()}, but the model "
                f"was fitted on a {feature.kind}. Cast it."
            )
        _check_order(feature, field)
    arrays = []
    if numbers := schema.of_kind("number"):
        # One expression, since a call to the JVM for each of a thousand columns takes seconds.
        casts = (f"CAST({quoted(fields[f.name].name)} AS DOUBLE)" for f in numbers)
        arrays.append(F.expr(f"array({', '.join(casts)})"))
    for feature in schema.of_kind("vector"):
        arrays += _vector_arrays(fields[feature.name])
    for feature in schema.categorical_features:
        field = fields[feature.name]
        source = column(field.name)
        if feature.kind == "category" or isinstance(field.dataType, T.NullType):
            source = source.cast("string" if feature.kind == "category" else feature.kind)
        arrays.append(source)
    return arrays


def _vector_arrays(field: T.StructField) -> list[Column]:
    """Return a vector's values, indices and size. A dense one has no indices, and size -1."""
    no_indices, dense = F.expr("CAST(array() AS ARRAY<INT>)"), F.lit(-1)
    if not isinstance(field.dataType, VectorUDT):
        return [column(field.name).cast("array<double>"), no_indices, dense]
    # Null indices, which dense rows have, make Spark's Arrow writer six times slower.
    vector = F.unwrap_udt(column(field.name))
    indices, size = F.coalesce(vector["indices"], no_indices), F.coalesce(vector["size"], dense)
    return [vector["values"], indices, size]


def training_columns(frame: DataFrame, schema: TrainingSchema) -> list[Column]:
    """Select the features, the label, and any weight, id and auxiliary columns of `schema`."""
    arrays = feature_arrays(frame, schema.features)
    selected = [array.alias(f"feature{i}") for i, array in enumerate(arrays)]
    field = find_field(frame.schema, schema.target.name)
    check_label_order(frame, schema.target)
    if isinstance(field.dataType, VectorUDT):
        raise InputError(f"Label column '{field.name}' is a Vector. Apply vector_to_array to it.")
    types = {"number": "double", "vector": "array<double>"}
    label_type = types.get(schema.target.kind, schema.target.kind)
    selected.append(column(field.name).cast(label_type).alias("label"))
    if schema.weight_name:
        weight = find_field(frame.schema, schema.weight_name)
        if kind_of(weight) != "number":
            raise InputError(f"weightCol '{weight.name}' must hold numbers.")
        selected.append(column(weight.name).cast("double").alias("weight"))
    if schema.id_name:
        id_field = find_field(frame.schema, schema.id_name)
        key = column(id_field.name)
        selected.append((key if id_field.name == KEY else F.xxhash64(key)).alias("id"))
        if schema.keeps_ids:
            id_type = "long" if isinstance(id_field.dataType, T.IntegralType) else "string"
            selected.append(column(id_field.name).cast(id_type).alias("name"))
    for number, aux in enumerate(schema.auxiliary_columns):
        selected.append(_auxiliary_column(frame, aux).cast("double").alias(f"auxiliary{number}"))
    return selected


def _auxiliary_column(frame: DataFrame, auxiliary: AuxiliaryColumn) -> Column:
    """Return each row's value as a number: a group's hash, a time, a flag, a fold or a weight."""
    field = find_field(frame.schema, auxiliary.name)
    source = column(field.name)
    if auxiliary.kind == "group":
        return F.shiftrightunsigned(F.xxhash64(source), 12)  # a double holds it exactly
    if auxiliary.kind in ("indicator", "number"):
        if kind_of(field) != "number":
            raise InputError(f"Column '{field.name}' must hold numbers or booleans.")
        return source
    if kind_of(field) not in ("number", *CALENDAR_PARTS):
        raise InputError(f"timeCol '{field.name}' must hold numbers, dates or timestamps.")
    return source if kind_of(field) == "number" else source.cast("timestamp")
