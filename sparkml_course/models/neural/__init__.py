"""Multilayer perceptrons, and deep networks on PyTorch."""
