"""This package shows what a model relies on, how it responds, and whether more rows would help.

The functions take any model or pipeline, and return pandas tables that `plot` can draw.
"""

from sparkml_course.inspection.dependence import partial_dependence
from sparkml_course.inspection.importance import permutation_importance
from sparkml_course.inspection.learning import learning_curve

__all__ = ["learning_curve", "partial_dependence", "permutation_importance"]
