"""These modules turn DataFrame columns into arrays, and append computed columns."""
