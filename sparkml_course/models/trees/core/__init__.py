"""This package fits trees, forests and boosted trees on histograms of integers, without Spark.

A node's split is chosen in `splitting`. The files, in the order in which a fit uses them, are:

- Fitting: each of the `learners` takes the user's `settings`, and hands them to `forest` (which
  also grows a single tree), `boosting` (gradient boosting) or `adaboost`.
- Binning: `dataset` reads the `features`, makes a `sketch` of them and calls `binning` to choose
  the bins. `binned` holds the binned rows, and `targets` quantises their labels.
- Finding a split: `partitioner` groups the rows by node, `histograms` adds them up, and `splitting`
  searches the sums for the largest gain, as measured by `criteria`.
- Growing: `level_wise_grower` works across shards and `depth_first_grower` within one task. Both
  fill a `growing_tree`, which `tree_builder` starts and finalises.
- Forests: `forest` divides the work between the two growers. `out_of_bag` and `pruning` follow it.
- Boosting: `boosting_loop` runs the rounds and recovers lost scores. `label_statistics`, `schedule`
  and `line_search` give the initial scores, the step sizes and the leaf values of robust losses.
- The fitted model: `trees` stores it, `state` and `predictor` score it, `shap` explains it and
  `describe` prints it.
"""
