"""The saved format: its names, its encoding and its migrations. Nothing here imports Spark."""
