"""This module saves and loads a stage, without pickle, on any Hadoop file system.

    metadata/part-*     one line of JSON, in the form that Pipeline and CrossValidator read
    state-<id>/part-*   a model's fitted state as Parquet: numbered buffers cut into chunks
    state-<id>-<name>/  a stage within this one, as it saves itself

A save writes a new state folder, then adds a metadata file that points to it, and only then
removes what was there. So a failure at any point leaves a whole model, without the rename that
object stores and Spark Connect lack. `replacing.py` decides what may be removed.
"""

import gc
import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, Self

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.ml.util import DefaultParamsReader, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from sparkml_course.base import replacing
from sparkml_course.base.params import DeclaredParams
from sparkml_course.base.saved_params import describe, our_class, public_name, rebuild
from sparkml_course.core.state import Fitted
from sparkml_course.engine.runtime import files, task_results
from sparkml_course.errors import InputError
from sparkml_course.format import archive, codec
from sparkml_course.numerics import chunks

_FILE_BYTES = 32 << 20


class Persistent(DeclaredParams, MLWritable, MLReadable[Any]):
    """This is the base of the stages that can be saved and loaded.

    Params are saved as they are. A subclass overrides pairs of hooks to add a fitted state, fitted
    inner stages (parts), or results that JSON can hold (notes).
    """

    def write(self) -> MLWriter:
        """Return a writer for this stage, as in `stage.write().overwrite().save(path)`."""
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        """Return a reader for stages of this class."""
        return _Reader(cls)

    @classmethod
    def load(cls, path: str) -> Self:
        """Load a stage of this class from a folder that `save` wrote."""
        return cls.read().load(path)

    def _state_to_save(self) -> Fitted | None:
        return None

    def _restore(self, fitted: Fitted | None) -> None:
        pass

    def _parts_to_save(self) -> dict[str, Any]:
        """Return the fitted stages within this one, by name."""
        return {}

    def _restore_parts(self, parts: dict[str, Any]) -> None:
        pass

    def _notes_to_save(self) -> dict[str, Any]:
        """Return any results that are saved as JSON, such as a validator's metrics."""
        return {}

    def _restore_notes(self, notes: dict[str, Any]) -> None:
        pass


class _Writer(MLWriter):
    """This writer saves a stage so that a failure leaves the old or the new one whole."""

    def __init__(self, stage: Persistent) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str) -> None:
        spark, stage, path = self.sparkSession, self._stage, str(path).rstrip("/")
        advice = "To replace it, use write().overwrite().save()."
        old_names = replacing.check_replaceable(spark, path, self.shouldOverwrite, advice)
        old_metadata = list(files.children(spark, f"{path}/metadata")) if old_names else []
        older = replacing.saves_at(spark, path) if old_names else []
        folder, parts = f"state-{uuid.uuid4().hex[:12]}", dict(stage._parts_to_save())
        fitted_parts = list(parts)

        def add_part(inner: Any) -> str:
            parts[name := f"param{len(parts)}"] = inner
            return name

        metadata: dict[str, Any] = describe(stage, add_part) | {
            "timestamp": int(time.time() * 1000),
            "sparkVersion": spark.version,
            "formatVersion": codec.FORMAT_VERSION,
            "generation": max((save.get("generation", 0) for save in older), default=0) + 1,
            "replaces": [save.get("timestamp") for save in older],
        }
        if parts:
            metadata["parts"] = {"folder": folder, "fitted": fitted_parts}
        if notes := stage._notes_to_save():
            metadata["notes"] = notes
        try:
            if (fitted := stage._state_to_save()) is not None:
                written = _write_state(spark, fitted, f"{path}/{folder}")
                metadata["state"] = {"folder": folder, **written}
            if parts:
                metadata["parts"]["files"] = _write_parts(spark, parts, path, folder)
            present = (save.get("timestamp") for save in replacing.saves_at(spark, path))
            if any(timestamp not in metadata["replaces"] for timestamp in present):
                raise InputError(f"Another model was saved to {path} meanwhile, and is kept.")
            _write_metadata(spark, metadata, path)
        except Exception:
            if folder not in json.dumps(replacing.saves_at(spark, path)):
                for name in (folder, *(f"{folder}-{name}" for name in parts)):
                    files.delete(spark, f"{path}/{name}")
            raise
        stale = [f"metadata/{name}" for name in old_metadata if name.startswith("part-")]
        for name in (*stale, *(name for name in old_names if name != "metadata")):
            files.delete(spark, f"{path}/{name}")
        if "metadata" not in old_names and old_names:  # a job's output, whose list is now wrong
            files.delete(spark, f"{path}/{replacing.MARKER}")


def _write_metadata(spark: SparkSession, metadata: dict[str, Any], path: str) -> None:
    line = spark.createDataFrame(pa.table({"value": [json.dumps(metadata)]}))
    line.coalesce(1).write.mode("append").text(f"{path}/metadata")


def _write_parts(
    spark: SparkSession, parts: dict[str, Any], path: str, folder: str
) -> dict[str, int]:
    """Save the inner stages, and return each file's size: another library may write any files."""
    sizes = {}
    for name, part in parts.items():
        if not isinstance(part, MLWritable):
            raise InputError(f"{type(part).__name__} cannot be saved: it is not MLWritable.")
        part.save(f"{path}/{folder}-{name}")
        for file, size in replacing.file_sizes(spark, f"{path}/{folder}-{name}").items():
            sizes[f"{folder}-{name}/{file}"] = size
    return sizes


def _write_state(spark: SparkSession, fitted: Fitted, path: str) -> dict[str, Any]:
    """Write the state's buffers as Parquet, and return their digest and size."""
    buffers = archive.to_buffers(fitted)
    rows: Iterator[dict[str, Any]] = (
        {"buffer": number, "start": start, "bytes": part}
        for number, buffer in enumerate(buffers)
        for start, part in chunks.split(buffer)
    )
    ends = np.cumsum([0, *map(len, buffers)])
    # A file at a time, since the driver's JVM holds several copies of what passes through it.
    for number, part in groupby(rows, lambda c: (ends[c["buffer"]] + c["start"]) // _FILE_BYTES):
        if number:
            # The JVM keeps an earlier file's rows while Py4J's proxies live, which are in cycles.
            gc.collect()
        frame = spark.createDataFrame(pa.Table.from_pylist(list(part)))
        frame.coalesce(1).write.mode("append").parquet(path)
    return {"sha256": archive.digest(buffers), "bytes": int(ends[-1])}


def read_metadata(spark: SparkSession, path: str) -> dict[str, Any] | None:
    """Return the metadata of the stage that is saved at `path`, or None if there is none."""
    with _explain_damage(path):
        lines = files.read_lines(spark, f"{path}/metadata", archive.MAX_METADATA_LINES)
    return archive.current_metadata(path, lines)


@contextmanager
def _explain_damage(path: str) -> Iterator[None]:
    """Turn Spark's error about a corrupt file into one that names the model."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        if not files.is_corrupt_file(error):
            raise
        raise InputError(
            f"The model at {path} is damaged: one of its files is cut short or altered."
        ) from None


class _Reader(MLReader[Any]):
    """This reader loads a stage, and refuses a folder that holds one of another class."""

    def __init__(self, stage_type: type[Persistent]) -> None:
        super().__init__()
        self._stage_type = stage_type

    def load(self, path: str) -> Persistent:
        spark, path = self.sparkSession, str(path).rstrip("/")
        metadata = read_metadata(spark, path)
        if metadata is None:
            raise InputError(f"There is no saved model at {path}: its metadata cannot be read.")
        if metadata.get("class") != (expected := public_name(self._stage_type)):
            raise InputError(f"{path} holds a {metadata.get('class')}, not a {expected}.")
        with archive.explain_load_errors(path, metadata, PySparkException), _explain_damage(path):
            parts = metadata.get("parts", {})

            def load_part(name: str) -> Any:
                return load_stage(spark, f"{path}/{parts['folder']}-{name}")

            stage = rebuild(self._stage_type, metadata, load_part)
            state = metadata.get("state")
            stage._restore(_read_state(spark, path, state) if state else None)
            stage._restore_parts({name: load_part(name) for name in parts.get("fitted", ())})
            stage._restore_notes(metadata.get("notes", {}))
        return stage


def load_stage(spark: SparkSession, path: str) -> Any:
    """Load whatever stage is saved at `path`: one of ours, one of MLlib's, or a Pipeline."""
    if (metadata := read_metadata(spark, path)) is None:
        raise InputError(f"There is no saved model at {path}.")
    with _explain_damage(path):
        if stage_type := our_class(metadata.get("class", "")):
            return stage_type.load(path)
        return DefaultParamsReader.loadParamsInstance(path, spark)


def _read_state(spark: SparkSession, path: str, state: dict[str, Any]) -> Fitted:
    reader = spark.read.schema(task_results.CHUNK_SCHEMA)
    patterns = [files.escape_glob(f"{path}/{state['folder']}")]
    if state.get("bytes", 0) > task_results.DRIVER_BYTES:  # a file at a time, as it was written
        patterns = [files.escape_glob(file) for file in files.list_files(spark, patterns[0])]
    tables = (reader.parquet(each).toArrow() for each in patterns)
    return archive.from_buffers(list(chunks.join(tables)), state["sha256"])
