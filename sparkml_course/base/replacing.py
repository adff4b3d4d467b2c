"""This module holds the one rule for what a job or a save may replace.

A path may be written if it does not exist or is an empty folder. If the user asks to overwrite, so
may a job's output or a saved stage, ours or MLlib's, to which nothing has been added. Nothing else
may. A name is foreign if neither a job nor a save put it there, and one such name protects a path.

A job's output lists its files in its `_SUCCESS`. A saved stage is known by its metadata and its
layout, and so is an output without that list: 0.3.0 wrote none, and Spark Connect cannot read it.
Predictions have the layout of any table that Spark writes, so only that list identifies them.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkml_course.engine.runtime import files
from sparkml_course.engine.runtime.deployment import is_connect
from sparkml_course.errors import InputError
from sparkml_course.format import archive

MARKER = "_SUCCESS"
_MANIFEST_KEY = "sparkmlCourseFiles"

# Files that Hadoop, its committers and desktops add by themselves.
_INCIDENTAL = re.compile(
    r"\..+\.crc|_SUCCESS|_(started|committed)_\w+|.*_\$folder\$"
    r"|\.DS_Store|\._.+|Thumbs\.db|desktop\.ini|\.nfs[0-9a-f]+"
)
# The group is the id that all the files of one DataFrame write share.
_PART_FILE = re.compile(
    r"part-(?:r-)?\d{5,}(?:-(?:tid-\d+-)?([0-9a-f]{8}-[0-9a-f-]{27})[-\w]*)?"
    r"(?:\.(?:c\d+|txt|csv|parquet|snappy|gz|zstd?|lz4\w*|lzo|br|bz2|deflate))*"
)
_WRITE_LEFTOVERS = ("_temporary", "_metadata", "_common_metadata")
_STATE, _INNER_STAGE = re.compile(r"state-[0-9a-f]{12}"), re.compile(r"state-[0-9a-f]{12}-.+")
_MLLIB_TABLES = re.compile(r"data|treesMetadata|(item|user)Factors")
_MLLIB_NESTING = re.compile("Pipeline|CrossValidator|TrainValidationSplit|OneVsRest|RFormula")
_MLLIB_STAGES = re.compile(
    r"bestModel|estimator|evaluator|classifier|model_\d+|pipelineModel|pipeline|epm_.+"
)


def check_replaceable(spark: SparkSession, path: str, overwrite: bool, advice: str) -> list[str]:
    """Refuse a path that may not be written, or return the names in it that are to be replaced.

    `advice` tells how to ask for an overwrite, and is shown only where one would be allowed.
    """
    if files.is_file(spark, path):
        raise InputError(f"{path} is a file, so it is not replaced. Choose another path.")
    folder = _Folder(spark, path)
    if (foreign := next(_foreign_to_output(folder), None)) is not None:
        raise InputError(
            f"{path} exists already and holds '{foreign}', which is not part of a saved model or "
            "of a job's output as it was written. It is never replaced: choose another path, or "
            "move that away."
        )
    if folder.children and not overwrite:
        raise InputError(f"{path} exists already. {advice}")
    return list(folder.children)


def saves_at(spark: SparkSession, path: str) -> list[dict[str, Any]]:
    """Return the metadata of each save in a folder, as far as it can be read."""
    return archive.all_metadata(_Folder(spark, path).lines("metadata", archive.MAX_METADATA_LINES))


def file_sizes(spark: SparkSession, path: str) -> dict[str, int]:
    """Return the size of each file under a folder, by its name within the folder."""
    return dict(_Folder(spark, path).walk())


def marker_text(sizes: Mapping[str, int]) -> str:
    """Return what a job writes to `MARKER`, for an output with files of these sizes."""
    return json.dumps({_MANIFEST_KEY: sizes}, indent=2) + "\n"


@dataclass(frozen=True)
class _Folder:
    """A folder lists its children once, and names them relative to the path being checked."""

    spark: SparkSession
    path: str
    prefix: str = ""  # this folder's path within the one that is to be replaced

    def __truediv__(self, name: str) -> _Folder:
        return _Folder(self.spark, f"{self.path}/{name}", f"{self.prefix}{name}/")

    @cached_property
    def children(self) -> dict[str, int | None]:
        """The size of each child, or None for a subfolder. Incidental files are left out."""
        entries = sorted(files.children(self.spark, self.path).items())
        return {n: size for n, size in entries if size is None or not _INCIDENTAL.fullmatch(n)}

    def has_folder(self, name: str) -> bool:
        """Return whether the child of that name exists and is a folder."""
        return self.children.get(name, 0) is None

    def walk(self) -> Iterator[tuple[str, int]]:
        """Yield the relative name and the size of every file below this folder."""
        for name, size in self.children.items():
            yield from (self / name).walk() if size is None else [(self.prefix + name, size)]

    def lines(self, name: str, limit: int) -> list[str]:
        """Return the first lines of a child. A damaged one has none, and so proves nothing."""
        try:
            return files.read_lines(self.spark, f"{self.path}/{name}", limit)
        except (Py4JJavaError, PySparkException) as error:
            if files.is_corrupt_file(error):
                return []
            raise


def _foreign_to_output(folder: _Folder) -> Iterator[str]:
    """Yield the names under a folder that neither a job nor a save put there."""
    if not folder.children:
        return
    if (manifest := _manifest(folder)) is not None:
        yield from _unlisted(folder, manifest)
    elif _has_key(folder, "profile.json", "sampleRows"):
        for name in folder.children:
            if name in ("train", "test") and folder.has_folder(name):
                yield from _foreign_to_table(folder / name)
            elif name != "profile.json":
                yield name
    elif "report.html" in folder.children and _has_key(folder, "metrics.json", "testRows"):
        for name, size in folder.children.items():
            if name == "model" and size is None:
                yield from _foreign_to_stage(folder / name)
            elif size is None or name not in ("metrics.json", "report.html", "leaderboard.json"):
                yield name
    else:
        yield from _foreign_to_stage(folder)


def _manifest(folder: _Folder) -> dict[str, int] | None:
    """Return the file sizes that a job listed in the folder's marker, if it can be read."""
    if is_connect(folder.spark):
        return None
    try:
        text = files.HadoopPath(folder.spark, f"{folder.path}/{MARKER}").read_text()
        return dict(json.loads(text)[_MANIFEST_KEY])
    except Py4JJavaError, ValueError, LookupError, TypeError:  # absent, or Spark's own
        return None


def _unlisted(folder: _Folder, manifest: Mapping[str, int]) -> Iterator[str]:
    """Yield the names that the manifest lacks, or lists with another size."""
    for name, size in folder.children.items():
        relative = folder.prefix + name
        if size is None and any(listed.startswith(f"{relative}/") for listed in manifest):
            yield from _unlisted(folder / name, manifest)
        elif size is None or manifest.get(relative) != size:
            yield relative


def _has_key(folder: _Folder, name: str, key: str) -> bool:
    """Return whether a child is JSON as the jobs write it, with this top-level key."""
    is_there = bool(folder.children.get(name))
    return is_there and any(line.startswith(f'  "{key}": ') for line in folder.lines(name, 100))


def _foreign_to_table(folder: _Folder, *, is_appended: bool = False) -> Iterator[str]:
    """Yield the names that are not the part files of one write, or of several if appended."""
    writes = set()
    for name, size in folder.children.items():
        if size is not None and (part := _PART_FILE.fullmatch(name)):
            writes.add(part[1])
            if len(writes) > 1 and not is_appended:
                yield folder.prefix + name
        elif name not in _WRITE_LEFTOVERS:
            yield folder.prefix + name


def _foreign_to_stage(folder: _Folder) -> Iterator[str]:
    """Yield the names in a folder that are no part of a saved stage, ours or MLlib's."""
    saves = []
    if folder.has_folder("metadata"):
        yield from _foreign_to_table(folder / "metadata", is_appended=True)
        candidates = saves_at(folder.spark, folder.path)
        saves = [save for save in candidates if {"class", "uid", "paramMap"} <= save.keys()]
    mllib_saves = [save for save in saves if "formatVersion" not in save]
    # A save that was cut off leaves its state, without metadata or beside the older model's.
    has_state = any(name.startswith("state-") for name in folder.children)
    # A save of ours lists the files that other libraries' stages wrote inside it.
    listed = {n: size for s in saves for n, size in s.get("parts", {}).get("files", {}).items()}
    for name, size in folder.children.items():
        child = folder / name
        if size is not None:
            yield folder.prefix + name
        elif name == "metadata" and (saves or has_state):
            continue
        elif _STATE.fullmatch(name):
            yield from _foreign_to_table(child, is_appended=True)
        elif any(file.startswith(f"{name}/") for file in listed):
            yield from _unlisted(child, {folder.prefix + file: listed[file] for file in listed})
        elif _INNER_STAGE.fullmatch(name):
            yield from _foreign_to_stage(child)
        else:
            yield from _foreign_to_mllib(child, name, mllib_saves)


def _foreign_to_mllib(folder: _Folder, name: str, saves: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the foreign names at or under a subfolder of the stage that `saves` describe."""
    class_names = " ".join(str(save["class"]) for save in saves)
    is_nesting = _MLLIB_NESTING.search(class_names)
    if name == "stages" and (
        uids := [u for s in saves for u in s["paramMap"].get("stageUids", ())]
    ):
        yield from _foreign_to_group(folder, rf"\d+_({'|'.join(map(re.escape, uids))})")
    elif is_nesting and name == "subModels":
        yield from _foreign_to_group(folder, r"(fold)?\d+")
    elif is_nesting and _MLLIB_STAGES.fullmatch(name):
        yield from _foreign_to_stage(folder)
    elif saves and _MLLIB_TABLES.fullmatch(name) and (not is_nesting or "RFormula" in class_names):
        yield from _foreign_to_table(folder)
    else:
        yield folder.prefix.rstrip("/")


def _foreign_to_group(folder: _Folder, pattern: str) -> Iterator[str]:
    """Yield the foreign names in a folder of stages, whose own names match `pattern`."""
    for name, size in folder.children.items():
        if size is not None or not re.fullmatch(pattern, name):
            yield folder.prefix + name
        elif name.startswith("fold"):
            yield from _foreign_to_group(folder / name, r"\d+")
        else:
            yield from _foreign_to_stage(folder / name)
