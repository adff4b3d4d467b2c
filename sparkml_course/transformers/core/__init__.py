"""This package holds the transformers' arithmetic, which serving shares. It needs no Spark."""
