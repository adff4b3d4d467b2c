"""What a family's classifier and regressor share: Params, bases and model attributes."""
