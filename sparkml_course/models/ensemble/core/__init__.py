"""These are the ensembles' algorithms and fitted states. They do not depend on Spark."""
