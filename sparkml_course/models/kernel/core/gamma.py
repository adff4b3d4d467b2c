"""The default gamma, which makes a kernel's argument about one for typical rows."""

import numpy as np

from sparkml_course.data.outliers import MAX_INFLATION, reference_rows
from sparkml_course.data.scaling import FeatureScaler
from sparkml_course.data.training import TrainingData
from sparkml_course.numerics.distances import squared_lengths
from sparkml_course.numerics.matrices import Array, stack_rows

_PAIRS_PER_ROW = 4


def default_gamma(kernel: str, training: TrainingData, scaler: FeatureScaler) -> float:
    """Return one over a mean size, as scikit-learn does, unless outliers dominate that mean.

    Then the median over a sample takes its place, which is known as the median heuristic.
    """
    moments = scaler.scaled(training.encoding.moments(training.data_stats))
    if kernel == "laplacian":
        mean = np.sqrt(moments.variance).sum()
    else:
        mean = moments.variance.sum() + (kernel != "rbf") * (moments.mean @ moments.mean)
    sizes = _sampled_sizes(kernel, training, scaler, moments.variance > 0)
    sizes = sizes[sizes > 0]  # equal rows say nothing of the scale
    median = np.median(sizes) if len(sizes) else mean
    return 1 / float((median if mean > MAX_INFLATION * median else mean) or 1)


def _sampled_sizes(
    kernel: str, training: TrainingData, scaler: FeatureScaler, varies: Array
) -> Array:
    """Return a size for each row, or pair of rows, in the units of the mean that it may replace."""
    if not (blocks := reference_rows(training)):
        return np.empty(0)
    x = stack_rows([scaler.points(block.features) for block in blocks])
    if kernel not in ("rbf", "laplacian"):
        return squared_lengths(x)
    x = x[:, np.flatnonzero(varies)]  # or rounding error would count as a distance
    # The keys give an order that does not depend on the partitions.
    order = np.argsort(np.concatenate([block.key for block in blocks]))
    rng = np.random.default_rng(0)
    differences = (x[order] - x[rng.permutation(order)] for _ in range(_PAIRS_PER_ROW))
    if kernel == "rbf":
        return np.concatenate([squared_lengths(difference) / 2 for difference in differences])
    return np.concatenate([abs(difference).sum(axis=1) for difference in differences])
