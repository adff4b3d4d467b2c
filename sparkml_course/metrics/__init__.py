"""How good predictions are: totals that merge across shards, and the figures that follow."""
