"""This package holds decision trees, forests and gradient boosting."""
