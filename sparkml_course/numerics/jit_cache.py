"""This module keys Numba's disk cache by a function's code and by all that the code depends on.

Numba stamps a cached function with its own file alone, so it misses a change to a callee or a
constant in another file. A cache locator, its supported extension, cannot mend that by itself: it
is asked at decoration, when later callees are undefined and the argument types unknown. So
`attach_cache` replaces the dispatcher's private `_cache` with one that works out the key at the
first call, and then lets Numba read and write the files. If Numba changes those private parts,
functions compile in every process but stay correct, and tests/numerics/test_jit.py fails.

The key is in each file's name, not inside the file. Numba writes an index before its data, so with
reused names a concurrent process could load old code. It also unpickles an index before it checks
the stamp, which fails once a class that the index names has moved.
"""

import os
import stat
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from sparkml_course.numerics.fingerprint import fingerprint

_VERSIONS = sys.version_info[:3], llvmlite.__version__, numba.__version__, np.__version__


def attach_cache(dispatcher: Any) -> None:
    """Make a Numba dispatcher keep its machine code on disk. No file is touched until it runs."""
    if hasattr(dispatcher, "_cache"):
        dispatcher._cache = _SourceKeyedCache(dispatcher)


class _SourceKeyedCache:
    """A source-keyed cache gives each version of a function, and each signature, its own files."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher, self._null_cache = dispatcher, dispatcher._cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._null_cache, name)

    def load_overload(self, signature: Any, *arguments: Any) -> Any:
        """Return the cached machine code, or None to have Numba compile it."""
        with _tolerating_failure():
            cache = _numba_cache(self._dispatcher.py_func, self._locate(signature))
            try:
                return cache.load_overload(signature, *arguments)
            except Exception:  # a damaged file can raise almost anything when it is unpickled
                cache.flush()
        return None

    def save_overload(self, signature: Any, *arguments: Any) -> None:
        """Save newly compiled machine code, and delete what it supersedes."""
        with _tolerating_failure():
            locator = self._locate(signature)
            _numba_cache(self._dispatcher.py_func, locator).save_overload(signature, *arguments)
            locator.delete_other_versions()

    def _locate(self, signature: Any) -> _Locator:
        function = self._dispatcher.py_func
        name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        folder = _writable_folder(Path(function.__code__.co_filename))
        version = fingerprint((self._dispatcher, _VERSIONS))
        return _Locator(folder, name, version, fingerprint(signature))


@contextmanager
def _tolerating_failure() -> Iterator[None]:
    """Go on without the cache if it fails, since it only saves time."""
    try:
        yield
    except OSError:  # no folder is writable, or the disk is full
        pass
    except Exception as error:
        message = f"Compiled code cannot be cached, so every process compiles it again: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


@dataclass(frozen=True)
class _Locator:
    """A locator names one cache entry's files. It implements Numba's cache locator interface."""

    folder: Path
    function_name: str
    version: str  # the fingerprint of the function
    signature: str  # the fingerprint of its argument types

    def from_function(self, *_: Any) -> _Locator:
        """Accept the function, since a locator is made for only one."""
        return self

    def ensure_cache_path(self) -> None:
        """Do nothing, since the folder was created when it was chosen."""

    def get_cache_path(self) -> str:
        """Return the folder of the files."""
        return str(self.folder)

    def get_source_stamp(self) -> str:
        """Return the value that Numba stores in the index and checks on loading."""
        return self.version

    def get_disambiguator(self) -> str:
        """Return the key, which tells this entry from the function's other entries."""
        return f"{self.version}-{self.signature}"

    def delete_other_versions(self) -> None:
        """Delete the function's older files, unless other installs may share the folder."""
        if self.folder.name == "__pycache__":
            for path in self.folder.glob(f"{self.function_name}-*.nb[ic]"):
                if self.version not in path.name:
                    path.unlink(missing_ok=True)


def _numba_cache(function: Any, locator: _Locator) -> Any:
    """Return Numba's own cache of a function, redirected to the locator's files."""
    from numba.core import caching  # it is private, so a failure to import must be survivable

    stem = f"{locator.function_name}-{locator.get_disambiguator()}"

    class Implementation(caching.CompileResultCacheImpl):
        """This names the files by their key even if NUMBA_CACHE_LOCATOR_CLASSES moves them."""

        _locator_classes = (locator,)

        def get_filename_base(self, *_: Any) -> str:
            return stem

    class Cache(caching.FunctionCache):
        """This is Numba's function cache with the implementation above."""

        _impl_class = Implementation

    cache = Cache(function)
    if cache._impl.filename_base != stem:
        raise RuntimeError("Numba ignores the names that are chosen for its cache files.")
    return cache


def _writable_folder(source: Path) -> Path:
    """Return the first cache folder that can be written, or raise `OSError`."""
    for folder in _candidate_folders(source):
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    raise OSError("No folder for compiled code is writable.")


def _candidate_folders(source: Path) -> Iterator[Path]:
    """Yield NUMBA_CACHE_DIR, the source's `__pycache__`, the user's cache and a temporary one."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR)
    if source.is_file():  # a module in a zip is not
        yield source.parent / "__pycache__"
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if user_cache.is_absolute():
        yield user_cache / "sparkml-course" / "compiled"
    if hasattr(os, "getuid"):
        folder = Path(tempfile.gettempdir(), f"sparkml-course-compiled-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        # The cache holds code, so nobody else may be able to write there.
        if (status.st_uid, status.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700):
            yield folder
