"""The train job beside an MLlib script, each a whole spark-submit."""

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


def _write(folder: Path, form: str) -> None:
    """2M rows of 20 numbers, 3 categories and a label, in 8 files."""
    folder.mkdir()
    for part in range(8):
        rng, rows = np.random.default_rng(part), 250_000
        x, codes = rng.normal(size=(20, rows)).round(4), rng.integers(30, size=(3, rows))
        score = np.linspace(-0.5, 0.5, 20) @ x + codes[0] % 2 + rng.logistic(size=rows)
        table = {f"x{i}": own for i, own in enumerate(x)}
        table |= {f"c{i}": np.char.add("level", own.astype(str)) for i, own in enumerate(codes)}
        table["late"] = np.where(score > 1, "yes", "no")
        write = csv.write_csv if form == "csv" else parquet.write_table
        write(pa.table(table), folder / f"{part}.{form}")


def compare_job(forms: list[str]) -> None:
    header("Input", "Ours, s", "MLlib script, s", "Speed-up", "Our AUC", "Its AUC")
    submit = ["spark-submit", "--properties-file", ROOT / "conf/local.conf"]
    for form in forms or ("csv", "parquet"):
        with tempfile.TemporaryDirectory() as name:
            _write(source := Path(name, "in"), form)
            ours = [
                ROOT / "jobs/train.py",
                "--input",
                source,
                "--label",
                "late",
                "--output",
                f"{name}/ours",
            ]
            ours += ["--estimator", "LogisticRegression", "--param", "regParam=0.0001"]
            peer = [ROOT / "benchmarks/mllib_job.py", form, source, f"{name}/peer"]
            run = partial(subprocess.run, check=True, capture_output=True, timeout=900)
            seconds = [timed(partial(run, submit + own))[0] for own in (ours, peer)]
            areas = (
                json.loads(Path(name, own, "metrics.json").read_text())["areaUnderROC"]
                for own in ("ours", "peer")
            )
            row(
                form,
                *(f"{own:.1f}" for own in seconds),
                f"{seconds[1] / seconds[0]:.1f}x",
                *(f"{a:.4f}" for a in areas),
            )
