"""This package holds what all estimators and models share: Params, fitting and persistence."""
