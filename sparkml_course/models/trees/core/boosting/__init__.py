"""This package fits gradient-boosted trees. Start at `fit`.

- `fit` bins the rows and takes the initial scores from `label_statistics`.
- `checked_sampling` grows a few rounds at a time on a sample of a large data set, and checks them
  on all the rows by the rules in `sample_size`. `sampled_rows` asks for its passes, and `sampling`
  is what they run on each shard.
- Two boosters run the rounds, and give the same trees to the bit: `in_memory` on the threads of one
  process, and `distributed` on rows that stay in their shards.
- Both take a round's arithmetic from `rounds`, which calls on `losses`, `schedule` and
  `line_search`. They leave `binned_trees`.
"""
