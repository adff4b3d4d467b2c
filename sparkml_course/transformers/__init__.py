"""Feature stages that learn nothing: lags, products of features and hashed words."""
