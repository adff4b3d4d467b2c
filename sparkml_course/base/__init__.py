"""What all estimators and models share: Params, the input contract and persistence."""
