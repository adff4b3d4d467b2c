"""This package adapts PyTorch modules to the training loop in `neural.core.training`.

Only `architectures` and `runner` import torch, so the rest can be imported without it.
"""
