"""This package fits linear models, which minimise a weighted mean loss plus a penalty.

    sum(w * loss(y, x @ B + b)) / sum(w) + penalty(B)

`B` is features x outputs, and the code calls it `weights`; the rows' weights are always `w`.
Executors return sums over their rows. The division, the penalty and every decision happen once, on
the driver.

Start at `classifier` or `regressor`. The squared loss takes one pass (`least_squares`), and any
other loss takes a pass or so for each solver step (`iterative`).
"""
