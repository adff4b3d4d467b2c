"""This module reads the peak resident memory of the driver, the JVM and the workers, on Linux."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Peaks(NamedTuple):
    """The peaks are in MB, for the largest process of each role."""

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
    """Return the kernel's high-water marks since `reset_peaks`, mapped files included."""
    peaks = dict.fromkeys(Peaks._fields, 0)
    for pid, role in _processes().items():
        with suppress(OSError):
            if match := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
                peaks[role] = max(peaks[role], int(match[1]) >> 10)
    return Peaks(**peaks)
