"""This package trains neural networks. `training` sees each of them only as a `Network`."""
