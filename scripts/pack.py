"""Pack a Python environment for executors, with the versions that the driver has.

Usage: pack.py ARCHIVE [PACKAGE ...]
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

# Tasks import these. Spark brings PySpark, and only the driver needs the other dependencies.
ON_EXECUTORS = ("joblib", "numba", "numpy", "pandas", "pyarrow", "pyzmq", "scipy", "threadpoolctl")

LAUNCHER = """#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd)
PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}" exec python%d.%d -s "$@"
"""

archive, *extra_packages = sys.argv[1:]
Path(archive).parent.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory() as folder:
    pins = [f"{name}=={version(name)}" for name in ON_EXECUTORS]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    subprocess.run([*pip, "--target", folder, *pins, *extra_packages], check=True)
    package = Path(__file__).parents[1] / "sparkml_course"
    shutil.copytree(package, Path(folder, package.name))  # with any code that Numba has compiled
    launcher = Path(folder, "python")
    launcher.write_text(LAUNCHER % sys.version_info[:2])
    launcher.chmod(0o755)
    with tarfile.open(f"{archive}.part", "w:gz", compresslevel=1) as packed:
        packed.add(folder, ".", filter=lambda entry: None if "/tests/" in entry.name else entry)
Path(f"{archive}.part").replace(archive)
print(archive)
