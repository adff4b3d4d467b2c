"""This package reads users' columns into raw features: a numeric matrix, and categorical codes.

- `schema.py`: which columns a model reads, and as what.
- `raw.py`: `RawFeatures` and `RawBlock`, which are what the readers produce.
- `features_from_arrow.py`: the reader of Spark's Arrow batches, for `fit` and `transform`.
- `features_from_python.py`: the reader of dicts, lists and pandas, for `predict` and serving.
- `times.py`: how a date or timestamp becomes a position in time and parts of the calendar.
- `selection.py`: a subset of the columns, for a model that reads only some of them.
- `name_order.py`: checks that slots and levels come in the same order as in training.
- `spelling.py`: which texts in a file are spellings of the same level.
"""
