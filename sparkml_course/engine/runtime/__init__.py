"""These modules deal with Spark itself: its versions, workers, slots, broadcasts and files."""
