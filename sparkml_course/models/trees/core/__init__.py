"""Trees, forests and boosting on histograms of integers.

`prepare` turns rows into bins. `splitting` picks a node's split from its histogram, for both
`levelwise`, which adds histograms up over all the shards, and `depthfirst`, which finishes a
subtree whose rows are in hand. `forest` and `stagewise` drive them; `state` scores the result.
"""
