"""The default gamma makes a kernel's argument about one for typical rows.

It is chosen on the driver, from the dataset statistics and a sample of rows.
"""

import numpy as np

from sparkml_course.data.feature_scaling import FeatureScaler
from sparkml_course.data.outliers import MAX_INFLATION, reference_rows
from sparkml_course.data.training import TrainingData
from sparkml_course.numerics.distances import squared_norms
from sparkml_course.numerics.matrices import Array, stack_rows

_PAIRS_PER_ROW = 4


def default_gamma(kernel: str, training: TrainingData, scaler: FeatureScaler) -> float:
    """Return one over a mean magnitude, as scikit-learn does, unless outliers dominate it.

    The magnitude is a distance for the RBF and Laplacian kernels, and a squared norm for the
    others. If outliers dominate, the median over a sample replaces the mean, which is known as the
    median heuristic.
    """
    moments = scaler.scale_moments(training.encoding.moments(training.data_stats))
    if kernel == "laplacian":
        mean = np.sqrt(moments.variance).sum()
    else:
        mean = moments.variance.sum() + (kernel != "rbf") * (moments.mean @ moments.mean)
    magnitudes = _sample_magnitudes(kernel, training, scaler, moments.variance > 0)
    magnitudes = magnitudes[magnitudes > 0]  # equal rows say nothing of the scale
    median = np.median(magnitudes) if len(magnitudes) else mean
    return 1 / float((median if mean > MAX_INFLATION * median else mean) or 1)


def _sample_magnitudes(
    kernel: str, training: TrainingData, scaler: FeatureScaler, varies: Array
) -> Array:
    """Return a magnitude for each sampled row, or pair of rows, in the units of the mean."""
    if not (blocks := reference_rows(training)):
        return np.empty(0)
    x = stack_rows([scaler.points(block.features) for block in blocks])
    if kernel not in ("rbf", "laplacian"):
        return squared_norms(x)
    x = x[:, np.flatnonzero(varies)]  # or rounding error would count as a distance
    # The keys give an order that does not depend on the partitions.
    order = np.argsort(np.concatenate([block.key for block in blocks]))
    rng = np.random.default_rng(0)
    differences = (x[order] - x[rng.permutation(order)] for _ in range(_PAIRS_PER_ROW))
    if kernel == "rbf":
        return np.concatenate([squared_norms(difference) / 2 for difference in differences])
    return np.concatenate([abs(difference).sum(axis=1) for difference in differences])
