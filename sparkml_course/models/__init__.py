"""The estimators, one folder for each family. A family's `core` does not import Spark."""
