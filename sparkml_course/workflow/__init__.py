"""The spark-submit jobs: read files, fit, measure and write."""
