"""The engine is the only place that moves data on Spark. It also runs under Spark Connect.

- `fitting.py` runs a learner on a DataFrame, and `evaluation.py` computes a metric on one.
- `execution/` keeps a fit's rows on the executors, runs its passes and recovers from failures.
- `frames/` turns DataFrame columns into arrays, and appends computed columns.
- `runtime/` deals with Spark itself: its versions, workers, slots, broadcasts and files.
"""
