"""From users' columns, as Arrow arrays, to blocks that an algorithm can use. No Spark."""
