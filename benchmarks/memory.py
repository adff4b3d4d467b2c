"""Peak resident memory of this process and of Spark's Python workers, on Linux."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Peaks(NamedTuple):
    driver: int
    worker: int
    jvm: int


def _processes() -> dict[int, str]:
    roles = {psutil.Process().pid: "driver"}
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            roles[child.pid] = "jvm" if child.name() == "java" else "worker"
    return roles


def reset_peaks() -> None:
    for pid in _processes():
        with suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text("5")


def read_peaks() -> Peaks:
    """In MB, since `reset_peaks`: the kernel's own high-water marks, mapped files included."""
    peaks = dict.fromkeys(Peaks._fields, 0)
    for pid, role in _processes().items():
        with suppress(OSError):
            if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
                peaks[role] = max(peaks[role], int(found[1]) >> 10)
    return Peaks(**peaks)
