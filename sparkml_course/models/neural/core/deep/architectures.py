"""This module builds the built-in architectures, from (rows, channels, ...) to (rows, outputs).

Saved weights follow the order in which each module registers its parameters, so that order must not
change.
"""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_MAX_POSITIONS = 64  # a convolutional network pools to this many before its dense layer


def _layer(name: str, shape: tuple[int, ...]) -> Any:
    """Return the PyTorch layer class for this input shape, such as `nn.Conv2d` for "Conv"."""
    return getattr(nn, f"{name}{len(shape) - 1}d")


def _conv(config: Any, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layer_class = _layer("Conv", config.shape)
    return layer_class(inputs, outputs, config.kernel_size, stride, padding=config.kernel_size // 2)


def conv(config: Any, outputs: int) -> nn.Module:
    """Build a convolutional network whose blocks each halve every axis, with a dense head."""
    layers, (channels, *sizes) = [], config.shape
    for block in range(config.blocks):
        out_channels = config.channels << block
        pool = _layer("MaxPool", config.shape)(2, ceil_mode=True)
        layers += [_conv(config, channels, out_channels), pool, nn.ReLU()]
        channels, sizes = out_channels, [math.ceil(size / 2) for size in sizes]
    if math.prod(sizes) > _MAX_POSITIONS:
        sizes = [min(size, round(_MAX_POSITIONS ** (1 / len(sizes)))) for size in sizes]
        layers.append(_layer("AdaptiveMaxPool", config.shape)(sizes))
    hidden = 4 * config.channels
    head = [nn.Linear(channels * math.prod(sizes), hidden), nn.ReLU(), nn.Dropout(config.dropout)]
    return nn.Sequential(*layers, nn.Flatten(), *head, nn.Linear(hidden, outputs))


class _ResidualBlock(nn.Module):
    """A residual block halves every axis.

    It normalises within each row, so that a row's result does not depend on its batch.
    """

    def __init__(self, config: Any, inputs: int, outputs: int) -> None:
        super().__init__()
        first = nn.GroupNorm(1, inputs), nn.ReLU(), _conv(config, inputs, outputs, 2)
        self.branch = nn.Sequential(
            *first, nn.GroupNorm(1, outputs), nn.ReLU(), _conv(config, outputs, outputs)
        )
        self.shortcut = _layer("Conv", config.shape)(inputs, outputs, 1, 2)

    def forward(self, x: Any) -> Any:
        return self.shortcut(x) + self.branch(x)


def resnet(config: Any, outputs: int) -> nn.Module:
    """Build a residual network that ends in global average pooling and a linear layer."""
    widths = [config.channels, *(config.channels << block for block in range(config.blocks))]
    stem = _conv(config, config.shape[0], widths[0])
    blocks = [_ResidualBlock(config, *widths[block : block + 2]) for block in range(config.blocks)]
    pool = nn.ReLU(), _layer("AdaptiveAvgPool", config.shape)(1), nn.Flatten()
    head = nn.Dropout(config.dropout), nn.Linear(widths[-1], outputs)
    return nn.Sequential(stem, *blocks, *pool, *head)


class _UNetLevel(nn.Module):
    """A U-Net level works at one resolution, and contains the coarser levels."""

    def __init__(self, config: Any, inputs: int, level: int) -> None:
        super().__init__()
        width = config.channels << level
        self.down = nn.Sequential(
            _conv(config, inputs, width), nn.ReLU(), _conv(config, width, width), nn.ReLU()
        )
        self.up: Any = nn.Dropout(config.dropout)
        self.inner = None
        if level < config.blocks:
            pool = _layer("MaxPool", config.shape)(2, ceil_mode=True)
            self.inner = nn.Sequential(pool, _UNetLevel(config, width, level + 1))
            self.up = nn.Sequential(_conv(config, 3 * width, width), nn.ReLU())

    def forward(self, x: Any) -> Any:
        x = self.down(x)
        if self.inner is not None:
            x = torch.cat([x, functional.interpolate(self.inner(x), x.shape[2:])], dim=1)
        return self.up(x)


def unet(config: Any, outputs: int) -> nn.Module:
    """Build a U-Net, which gives one or more output channels at every input position."""
    head = _layer("Conv", config.shape)(config.channels, outputs // math.prod(config.shape[1:]), 1)
    return nn.Sequential(_UNetLevel(config, config.shape[0], 0), head, nn.Flatten())


class _Recurrent(nn.Module):
    """A recurrent network, an RNN or an LSTM, predicts from its last step's hidden state."""

    def __init__(self, config: Any, outputs: int) -> None:
        super().__init__()
        layer_class = nn.LSTM if config.architecture == "lstm" else nn.RNN
        self.cells = layer_class(config.shape[0], config.channels, config.blocks, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(config.channels, outputs))
        # An open forget gate, or orthogonal recurrent weights, preserves the state at first.
        for name, values in self.cells.named_parameters():
            if name.startswith("bias_ih") and layer_class is nn.LSTM:
                nn.init.ones_(values[config.channels : 2 * config.channels])
            elif name.startswith("weight_hh") and layer_class is nn.RNN:
                nn.init.orthogonal_(values)

    def forward(self, x: Any) -> Any:
        return self.head(self.cells(x.transpose(1, 2))[0][:, -1])


class _Transformer(nn.Module):
    """A transformer encodes the steps with learnt positions, and predicts from their mean."""

    def __init__(self, config: Any, outputs: int) -> None:
        super().__init__()
        (channels, steps), width = config.shape, config.channels
        options = {"dropout": config.dropout, "batch_first": True, "norm_first": True}
        self.embed = nn.Linear(channels, width)
        self.positions = nn.Parameter(torch.randn(steps, width) / 3)
        layers = (
            nn.TransformerEncoderLayer(width, config.heads, 2 * width, **options)
            for _ in range(config.blocks)
        )
        self.layers = nn.Sequential(*layers, nn.LayerNorm(width))
        self.head = nn.Linear(width, outputs)

    def forward(self, x: Any) -> Any:
        return self.head(self.layers(self.embed(x.transpose(1, 2)) + self.positions).mean(dim=1))


BUILDERS: dict[str, Any] = {
    "conv": conv,
    "resnet": resnet,
    "unet": unet,
    "rnn": _Recurrent,
    "lstm": _Recurrent,
    "transformer": _Transformer,
}
