"""This package holds naive Bayes, and linear and quadratic discriminant analysis."""
