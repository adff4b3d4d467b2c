"""Losses, penalties and the solvers that minimise their sum. Nothing here imports Spark."""
