"""Learners, written against the `Rows` seam, and the states that they fit. No Spark."""
