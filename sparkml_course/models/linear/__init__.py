"""Linear classifiers and regressors, under any loss and penalty."""
