"""These tests check the memory that Spark's settings give to a Python worker."""

from types import SimpleNamespace

import psutil
import pytest
from pyspark.errors import AnalysisException

from sparkml_course.engine.runtime import worker_memory
from sparkml_course.engine.runtime.worker_memory import worker_bytes

MB = 1 << 20
K8S, STANDALONE = "k8s://server", "spark://server"


class ClassicSession:
    sparkContext = None

    def __init__(self, master, settings):
        settings = {"master": master} | settings
        self.conf = {f"spark.{name}": value for name, value in settings.items()}


@pytest.mark.parametrize(
    ("master", "settings", "mb"),
    [
        ("yarn", {}, 384),
        ("yarn", {"executor.minMemoryOverhead": "1g"}, 1024),
        ("yarn", {"executor.memory": "40G", "executor.cores": "4"}, 1024),
        ("yarn", {"executor.memory": "4g", "executor.memoryOverheadFactor": "0.5"}, 2048),
        ("yarn", {"executor.memoryOverhead": "6144", "executor.cores": "4"}, 1536),
        ("yarn", {"executor.memoryOverhead": "6gb", "executor.cores": "4", "task.cpus": "2"}, 3072),
        ("yarn", {"executor.pyspark.memory": "8g", "executor.cores": "4", "task.cpus": "2"}, 2048),
        (K8S, {"executor.memory": "10g", "kubernetes.memoryOverheadFactor": "0.4"}, 4096),
        (STANDALONE, {}, 1536),
        (STANDALONE, {"executor.memoryOverhead": "16g", "executor.cores": "4"}, 4096),
        (STANDALONE, {"executor.memoryOverhead": "16g"}, 1536),
        (STANDALONE, {"executor.pyspark.memory": "900m"}, 900),
        ("local-cluster[2,1,1024]", {}, 1536),
        ("local[3]", {"driver.memory": "4g"}, 3072),
        ("local[3]", {"executor.pyspark.memory": "1g"}, 1024),
    ],
)
def test_a_workers_memory_follows_the_settings(monkeypatch, master, settings, mb):
    monkeypatch.setattr(worker_memory, "_machine_bytes", lambda: 16 << 30)
    assert worker_bytes(ClassicSession(master, settings), 3) == mb * MB


def test_a_connect_server_need_not_tell_its_settings():
    def refuse(name, default):
        raise AnalysisException(f"{name} is not available")

    assert worker_bytes(SimpleNamespace(conf=SimpleNamespace(get=refuse)), 3) == 1536 * MB


@pytest.mark.parametrize(("limit", "is_limited"), [("1048576\n", True), ("max\n", False)])
def test_a_containers_limit_counts_as_the_machines_memory(monkeypatch, tmp_path, limit, is_limited):
    (tmp_path / "limit").write_text(limit)
    monkeypatch.setattr(worker_memory, "_CGROUP_LIMITS", [tmp_path / "limit", tmp_path / "none"])
    assert worker_memory._machine_bytes() == (MB if is_limited else psutil.virtual_memory().total)
