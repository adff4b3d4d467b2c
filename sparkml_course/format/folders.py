"""This module reads a saved model's folder with Arrow, so that serving needs no Spark."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pyarrow import fs, parquet

from sparkml_course.core.state import Fitted
from sparkml_course.errors import InputError
from sparkml_course.format import archive
from sparkml_course.numerics import chunks


@dataclass(frozen=True)
class ModelFolder:
    """A model folder is a path on one of Arrow's file systems. `folder / name` is a child."""

    filesystem: Any
    path: str

    @classmethod
    def at(cls, path: str) -> ModelFolder:
        """Return the folder at a local path or a URI."""
        if "://" in path or path.startswith("file:"):
            return cls(*fs.FileSystem.from_uri(path))
        return cls(fs.LocalFileSystem(), str(Path(path).absolute()))

    def __truediv__(self, name: str) -> ModelFolder:
        if "/" in name or name == "..":
            raise InputError(f"{name!r} leads out of the model's folder.")
        return ModelFolder(self.filesystem, f"{self.path.rstrip('/')}/{name}")

    def has(self, name: str) -> bool:
        """Return whether the folder has a file or folder of this name."""
        return self.filesystem.get_file_info((self / name).path).type != fs.FileType.NotFound

    def files(self) -> list[str]:
        """Return the sorted paths of the data files, without hidden ones such as `_SUCCESS`.

        If the path is itself a file, it is the only one.
        """
        if self.filesystem.get_file_info(self.path).is_file:
            return [self.path]
        infos = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(info.path for info in infos if info.is_file and info.base_name[0] not in "._")

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The metadata of the one model that is saved here."""
        if self.has("metadata") and self.has("model") and (self / "model").has("metadata"):
            # One is a job's output, and the other was saved alone.
            raise archive.several_models_error(self.path, 2)
        lines = []
        for name in (self / "metadata").files():
            with self.filesystem.open_input_stream(name) as file:
                lines += file.read().splitlines()
        if (metadata := archive.current_metadata(self.path, lines)) is None:
            raise InputError(
                f"There is no saved model at {self.path}: its metadata cannot be read."
            )
        return metadata

    def fitted(self) -> Fitted:
        """Return the fitted model that is saved here, after verifying its checksum."""
        state = self.metadata["state"]
        tables = map(self._table, (self / state["folder"]).files())
        return archive.from_buffers(list(chunks.join(tables)), state["sha256"])

    def _table(self, name: str) -> Any:
        with self.filesystem.open_input_file(name) as file:
            return parquet.ParquetFile(file).read()
