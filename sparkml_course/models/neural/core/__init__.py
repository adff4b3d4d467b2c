"""Neural networks. `training` knows them only as a `Network`, of which `perceptron` is one."""
