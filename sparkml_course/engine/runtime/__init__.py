"""These modules deal with Spark itself: its versions, workers, slots, broadcasts and files.

- `deployment.py` tells what kind of session this is, and how many task slots it has.
- `worker_memory.py` works out how much memory each Python worker has.
- `background.py` runs a Spark action from another thread, so that it can be watched or ended.
- `versions.py` holds what differs between releases of Spark.
- `internals.py` guards the calls into Spark's private parts.
- `workers.py` wraps every function that runs in a Python worker.
- `broadcasts.py` sends large values to tasks, and `task_results.py` brings results back.
- `files.py` reads and writes on any Hadoop file system.
- `cluster_errors.py` turns a failure of the cluster into an error that says what to do.
- `progress.py`, `deadline.py` and `blas_threads.py` apply to the driver while a fit runs.
"""
