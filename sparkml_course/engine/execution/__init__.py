"""These modules keep a fit's rows on the executors, run its passes and recover from failures."""
