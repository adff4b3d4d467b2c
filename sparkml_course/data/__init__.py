"""This package turns users' columns into features and gives algorithms their rows, without Spark.

A row becomes features in three steps:

- `columns/` reads its columns into raw features: a numeric matrix, and categorical codes.
- `feature_encoding.py` imputes missing values and one-hot encodes the categories. Trees skip this
  step, and bin the raw features instead.
- `feature_scaling.py` centres and scales the result, for neighbours, kernels and networks.

An algorithm is given a `TrainingData` (`training.py`), which holds:

- `rows/`: the interface through which it runs tasks on the rows, wherever they are.
- `statistics.py`: the counts, moments and levels that the first pass over the rows computed.
- `sample.py`: a uniform sample of the rows, held on the driver.

The other modules each answer one question about the training data:

- `labels.py`: what the classes are, and how they are numbered and weighted.
- `folds.py` and `fold_statistics.py`: which fold a row is in, and what each fold's statistics are.
- `validation_split.py`: which rows are held out for early stopping.
- `outliers.py`: what the columns' means and variances are without their outliers.
- `constant_columns.py`: which columns vary only by rounding error.
- `ids.py`: whether an id column tells the rows apart.
"""
