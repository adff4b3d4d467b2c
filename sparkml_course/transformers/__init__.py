"""This package holds the feature stages that need no fitting. Import them from `feature`.

- `lags`: `LagFeatures`, which gives each row of a time series its past values.
- `polynomial`: `PolynomialFeatures`, which multiplies features together.
- `text`: `WordHasher`, which counts hashed words.
- `core`: the arithmetic of the last two, which `serving` shares. It imports no Spark.
"""
