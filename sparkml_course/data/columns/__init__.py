"""These modules read users' columns, as Arrow arrays or Python values, into raw blocks."""
