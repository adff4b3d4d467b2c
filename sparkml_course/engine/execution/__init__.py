"""These modules keep a fit's rows on the executors, run its passes and recover from failures.

A shard is the rows that one task reads. A pass runs one function on every shard.

- `layout.py` chooses the number of shards, and `packing.py` speeds their transfer to Python.
- `first_pass.py` reads the DataFrame once, and `staging.py` writes the shards to local files.
- `jobs.py` runs each later pass as a Spark job, whose tasks run the functions in `tasks.py`.
- `stores.py` keeps the shards between passes, in staged files or in Spark's cache.
- `shuffle.py` moves pieces of the shards between tasks.
- `loops.py` runs a learner's many steps inside long tasks, usually those of a barrier stage
  (`barrier.py`), which exchange arrays through `zmq_communicator.py`.
- `checkpoints.py` carries the state of such a task to the driver while it runs.
- `recovery.py` handles a lost executor, file or barrier stage: it retries, rebuilds or restarts.
"""
