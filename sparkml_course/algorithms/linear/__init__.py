"""Linear models: minimise `sum(w * loss(y, x @ B + b)) / sum(w) + penalty(B)`.

`fit` is the way in. Executors return sums over their rows; the division, the penalty and every
decision happen once, on the driver.
"""
