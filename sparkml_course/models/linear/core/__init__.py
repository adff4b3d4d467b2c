"""Linear models: minimise `sum(w * loss(y, x @ B + b)) / sum(w) + penalty(B)`.

`classifier` and `regressor` are the ways in. Executors return sums over their rows; the division,
the penalty and every decision happen once, on the driver.
"""
