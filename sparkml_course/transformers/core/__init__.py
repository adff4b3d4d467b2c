"""The transformers' arithmetic, which serving shares. Nothing here imports Spark."""
