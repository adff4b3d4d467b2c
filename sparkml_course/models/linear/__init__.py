"""This package holds the linear classifiers and regressors, under any loss and penalty."""
