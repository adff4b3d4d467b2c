"""These modules turn DataFrame columns into arrays, and append computed columns.

- `columns.py` reads a schema off a DataFrame, and selects the arrays that go to Python.
- `scoring.py` appends a model's outputs, and `vectors.py` turns matrices into Arrow arrays.
- `row_keys.py` gives each row a key that stays the same when the DataFrame is read again.
- `derived_columns.py` appends keys, folds and other functions of a row.
- `sql_metrics.py` holds the parts of metrics that are computed in SQL.
"""
