"""This package defines `Rows`, the interface that every algorithm is written against.

- `base.py`: `Rows` and its passes, and `Loop` for algorithms of many rounds. Start here.
- `shards.py`: the `Shard` that a task receives, and the `Scratch` in which it caches results.
- `blocks.py`: `Block`, a batch of rows whose features have been encoded.
- `communicator.py`: `Communicator`, the collective operations between the ranks of a `Loop`.
- `execution_policy.py`: every decision about where a fit runs, with its reason.
- `concurrent_fits.py`: `run_concurrently`, which lets several fits share their passes.

`engine/execution/` implements `Rows` and `Communicator` on Spark.
"""
