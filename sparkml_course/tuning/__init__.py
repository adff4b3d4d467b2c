"""The validators choose an estimator's Params by cross-validation or on a held-out split.

`validators.py` turns their Params into a `SearchPlan`. `search.py` runs the plan in
`staged_search.py` if the rows can be read once, and otherwise in `refit_search.py`.
`without_folds.py` has leave-one-out, AIC and BIC, and `selection.py` picks the winner.
"""

from pyspark.ml.tuning import ParamGridBuilder

from sparkml_course.tuning.models import CrossValidatorModel, TrainValidationSplitModel
from sparkml_course.tuning.validators import CrossValidator, TrainValidationSplit

__all__ = [
    "CrossValidator",
    "CrossValidatorModel",
    "ParamGridBuilder",
    "TrainValidationSplit",
    "TrainValidationSplitModel",
]
