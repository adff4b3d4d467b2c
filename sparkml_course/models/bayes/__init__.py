"""Naive Bayes, and linear and quadratic discriminant analysis."""
