"""This package holds multilayer perceptrons, and deep networks that run on PyTorch."""
