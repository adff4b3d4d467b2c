"""pack.py ARCHIVE [PACKAGE ...]: an environment for executors, at the driver's own versions."""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

# What tasks import. Spark brings PySpark, and the rest serve the driver alone.
ON_EXECUTORS = ("numba", "numpy", "pandas", "pyarrow", "pyzmq", "scipy", "threadpoolctl")

LAUNCHER = """#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd)
PYTHONPATH="$here${PYTHONPATH:+:$PYTHONPATH}" exec python%d.%d -s "$@"
"""

archive, *others = sys.argv[1:]
Path(archive).parent.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory() as folder:
    pins = [f"{name}=={version(name)}" for name in ON_EXECUTORS]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    subprocess.run([*pip, "--target", folder, *pins, *others], check=True)
    own = Path(__file__).parents[1] / "sparkml_course"
    shutil.copytree(own, Path(folder, own.name))  # with any kernels that are compiled already
    launcher = Path(folder, "python")
    launcher.write_text(LAUNCHER % sys.version_info[:2])
    launcher.chmod(0o755)
    with tarfile.open(f"{archive}.part", "w:gz", compresslevel=1) as packed:
        packed.add(folder, ".", filter=lambda entry: None if "/tests/" in entry.name else entry)
Path(f"{archive}.part").replace(archive)
print(archive)
