"""PyTorch modules as networks for `networks.training`. Only two files here import torch."""
