"""Our estimators beside their peers, in one Spark application. Run it with scripts/benchmark."""
