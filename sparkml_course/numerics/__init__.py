"""Blocks, losses, penalties, moments and optimisers. No Spark."""
