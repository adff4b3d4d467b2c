"""This package fits Bayes classifiers from sufficient statistics.

Executors gather statistics by class in one pass, and the driver turns them into a model. A model
keeps its statistics, so more rows can be merged in without the old ones.
"""
