"""This package times our estimators beside their peers. Run it with scripts/benchmark.

- `__main__` and `cases`: the main table of fits and transforms.
- `sweep`, `shapes` and `competitors`: every estimator on every shape of input.
- `deep`, `first`, `job`, `nonlinear`, `public_trees`, `serving` and `tuning`: one table each.
- `boosting`: the tables of gradient boosting.
- `cluster` and `mllib_job`: scripts for spark-submit.
- `data` and `public`: synthetic and public data sets.
- `memory` and `report`: measuring memory and time, and printing tables.
"""
