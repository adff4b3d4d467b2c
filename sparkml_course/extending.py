"""The one stable import for adding a loss, a penalty or an estimator."""
