"""This package holds losses, penalties and the solvers that minimise their sum.

A point is an array of outputs x parameters. Solvers run on the driver, and reach the rows only
through `solver.Objective`. `minimize.minimize` runs a solver until it converges. Nothing here
imports Spark.
"""
