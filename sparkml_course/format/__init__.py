"""This package defines the format of a saved model. Nothing here imports Spark.

- `names.py`: the names of the saved types and fields, which never change.
- `codec.py`: a fitted model as JSON and flat arrays, and the migrations from older formats.
- `archive.py`: those bytes with their checksum, and the metadata that describes a save.
- `folders.py`: the reader that serving uses, with Arrow in place of Spark.
- `trust.py`: the check that a saved model imports only code that the caller trusts.

`base/persistence.py` writes and reads the files with Spark.
"""
