"""This package finds exact nearest neighbours (`index`) and predicts from them (`state`)."""
