"""This benchmark times the train job beside an MLlib script, each as a whole spark-submit."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.report import header, row, timed

ROOT = Path(__file__).parents[1]


def _write(folder: Path, file_format: str) -> None:
    """Write 2M rows of 20 numbers, 3 categories and a label, in 8 files."""
    folder.mkdir()
    for part in range(8):
        rng, rows = np.random.default_rng(part), 250_000
        x, codes = rng.normal(size=(20, rows)).round(4), rng.integers(30, size=(3, rows))
        score = np.linspace(-0.5, 0.5, 20) @ x + codes[0] % 2 + rng.logistic(size=rows)
        table = {f"x{i}": item for i, item in enumerate(x)}
        table |= {f"c{i}": np.char.add("level", item.astype(str)) for i, item in enumerate(codes)}
        table["late"] = np.where(score > 1, "yes", "no")
        write = csv.write_csv if file_format == "csv" else parquet.write_table
        write(pa.table(table), folder / f"{part}.{file_format}")


def compare_job(formats: list[str]) -> None:
    header("Input", "Ours, s", "MLlib script, s", "Speed-up", "Our AUC", "Its AUC")
    submit = ["spark-submit", "--properties-file", ROOT / "conf/local.conf"]
    for file_format in formats or ("csv", "parquet"):
        with tempfile.TemporaryDirectory() as name:
            _write(source := Path(name, "in"), file_format)
            ours = [ROOT / "jobs/train.py", "--input", source, "--output", f"{name}/ours"]
            ours += ["--label", "late"]
            ours += ["--estimator", "LogisticRegression", "--param", "regParam=0.0001"]
            peer = [ROOT / "benchmarks/mllib_job.py", file_format, source, f"{name}/peer"]
            run = partial(subprocess.run, check=True, capture_output=True, timeout=900)
            seconds = [timed(partial(run, submit + item))[0] for item in (ours, peer)]
            areas = (
                json.loads(Path(name, item, "metrics.json").read_text())["areaUnderROC"]
                for item in ("ours", "peer")
            )
            row(
                file_format,
                *(f"{item:.1f}" for item in seconds),
                f"{seconds[1] / seconds[0]:.1f}x",
                *(f"{a:.4f}" for a in areas),
            )
