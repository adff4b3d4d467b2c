"""These estimators combine others by bagging, voting, stacking, calibration or AdaBoost.

`params.py`, `estimators.py`, `adaboost.py` and `models.py` hold the Spark stages. `base.py` chooses
how the members are fitted, and `core/` holds the algorithms, which know nothing of Spark.
"""
