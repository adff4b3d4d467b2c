"""Draw the README's picture: python scripts/picture.py docs/regions.png"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sparkml_course import classification, plot
from sparkml_course.session import local_spark

NAMES = "LogisticRegression", "KNNClassifier", "KernelSVC", "GBTClassifier"

rng = np.random.default_rng(0)
is_upper, angle = rng.random(300) < 0.5, rng.uniform(0, np.pi, 300)
moons = np.where(is_upper, [np.cos(angle), np.sin(angle)], [1 - np.cos(angle), 0.5 - np.sin(angle)])
x, y = moons + rng.normal(0, 0.2, moons.shape)
rows = local_spark().createDataFrame(pd.DataFrame({"x": x, "y": y, "label": is_upper}))
figure = Figure(figsize=(10, 2.2), layout="constrained")
for name, ax in zip(NAMES, figure.subplots(1, len(NAMES)), strict=True):
    plot.decision_regions(
        getattr(classification, name)(featureCols=["x", "y"]).fit(rows), rows, ax=ax
    )
    ax.set(title=name, xlabel="", ylabel="", xticks=[], yticks=[])
    ax.get_legend().remove()
figure.savefig(sys.argv[1], dpi=90)
