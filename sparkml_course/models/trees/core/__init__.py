"""This package fits trees, forests and boosted trees on histograms of integers, without Spark.

A node's split is chosen in `splitting`. The files, in the order in which a fit uses them, are:

- Fitting: each of the `learners` takes the user's `settings`, and hands them to `forest` (which
  also grows a single tree), the package `boosting` (gradient boosting) or `adaboost`.
- Binning: `dataset` reads the `features`, makes a `sketch` of them and calls `binning` to choose
  the bins. `binned` holds the binned rows, and `targets` quantises their labels.
- Finding a split: `partitioner` groups the rows by node, `histograms` adds them up, and `splitting`
  searches the sums for the largest gain, as measured by `criteria`.
- Growing: `level_wise_grower` works across shards. `depth_first_grower` grows a forest's trees in
  one task, and `best_first_grower` grows boosted trees on the threads of one process. They fill a
  `growing_tree`, which `tree_builder` starts and finalises unless it is fitted to gradients.
- Forests: `forest` divides the work between its two growers. `out_of_bag` and `pruning` follow it.
- Boosting across shards: `boosting_loop` runs the rounds and recovers lost scores. `loss_history`
  decides when any boosting stops.
- The fitted model: `trees` stores it, `state` and `predictor` score it, `shap` explains it and
  `describe` prints it.
"""
