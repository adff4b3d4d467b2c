"""Supervised learning on Apache Spark. Executors import this file, so it imports nothing."""
