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


def _conv(design: Any, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layer_class = _layer("Conv", design.shape)
    return layer_class(inputs, outputs, design.kernel, stride, padding=design.kernel // 2)


def conv(design: Any, outputs: int) -> nn.Module:
    """Build a convolutional network whose blocks each halve every axis, with a dense head."""
    layers, (channels, *sizes) = [], design.shape
    for block in range(design.blocks):
        out_channels = design.channels << block
        pool = _layer("MaxPool", design.shape)(2, ceil_mode=True)
        layers += [_conv(design, channels, out_channels), pool, nn.ReLU()]
        channels, sizes = out_channels, [math.ceil(size / 2) for size in sizes]
    if math.prod(sizes) > _MAX_POSITIONS:
        sizes = [min(size, round(_MAX_POSITIONS ** (1 / len(sizes)))) for size in sizes]
        layers.append(_layer("AdaptiveMaxPool", design.shape)(sizes))
    hidden = 4 * design.channels
    head = [nn.Linear(channels * math.prod(sizes), hidden), nn.ReLU(), nn.Dropout(design.dropout)]
    return nn.Sequential(*layers, nn.Flatten(), *head, nn.Linear(hidden, outputs))


class _ResidualBlock(nn.Module):
    """A residual block halves every axis.

    It normalises within each row, so that a row's result does not depend on its batch.
    """

    def __init__(self, design: Any, inputs: int, outputs: int) -> None:
        super().__init__()
        first = nn.GroupNorm(1, inputs), nn.ReLU(), _conv(design, inputs, outputs, 2)
        self.branch = nn.Sequential(
            *first, nn.GroupNorm(1, outputs), nn.ReLU(), _conv(design, outputs, outputs)
        )
        self.shortcut = _layer("Conv", design.shape)(inputs, outputs, 1, 2)

    def forward(self, x: Any) -> Any:
        return self.shortcut(x) + self.branch(x)


def resnet(design: Any, outputs: int) -> nn.Module:
    """Build a residual network that ends in global average pooling and a linear layer."""
    widths = [design.channels, *(design.channels << block for block in range(design.blocks))]
    stem = _conv(design, design.shape[0], widths[0])
    blocks = [_ResidualBlock(design, *widths[block : block + 2]) for block in range(design.blocks)]
    pool = nn.ReLU(), _layer("AdaptiveAvgPool", design.shape)(1), nn.Flatten()
    head = nn.Dropout(design.dropout), nn.Linear(widths[-1], outputs)
    return nn.Sequential(stem, *blocks, *pool, *head)


class _UNetLevel(nn.Module):
    """A U-Net level works at one resolution, and contains the coarser levels."""

    def __init__(self, design: Any, inputs: int, level: int) -> None:
        super().__init__()
        width = design.channels << level
        self.down = nn.Sequential(
            _conv(design, inputs, width), nn.ReLU(), _conv(design, width, width), nn.ReLU()
        )
        self.up: Any = nn.Dropout(design.dropout)
        self.inner = None
        if level < design.blocks:
            pool = _layer("MaxPool", design.shape)(2, ceil_mode=True)
            self.inner = nn.Sequential(pool, _UNetLevel(design, width, level + 1))
            self.up = nn.Sequential(_conv(design, 3 * width, width), nn.ReLU())

    def forward(self, x: Any) -> Any:
        x = self.down(x)
        if self.inner is not None:
            x = torch.cat([x, functional.interpolate(self.inner(x), x.shape[2:])], dim=1)
        return self.up(x)


def unet(design: Any, outputs: int) -> nn.Module:
    """Build a U-Net, which gives one or more output channels at every input position."""
    head = _layer("Conv", design.shape)(design.channels, outputs // math.prod(design.shape[1:]), 1)
    return nn.Sequential(_UNetLevel(design, design.shape[0], 0), head, nn.Flatten())


class _Recurrent(nn.Module):
    """A recurrent network, an RNN or an LSTM, predicts from its last step's hidden state."""

    def __init__(self, design: Any, outputs: int) -> None:
        super().__init__()
        layer_class = nn.LSTM if design.architecture == "lstm" else nn.RNN
        self.cells = layer_class(design.shape[0], design.channels, design.blocks, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(design.dropout), nn.Linear(design.channels, outputs))
        # An open forget gate, or orthogonal recurrent weights, preserves the state at first.
        for name, values in self.cells.named_parameters():
            if name.startswith("bias_ih") and layer_class is nn.LSTM:
                nn.init.ones_(values[design.channels : 2 * design.channels])
            elif name.startswith("weight_hh") and layer_class is nn.RNN:
                nn.init.orthogonal_(values)

    def forward(self, x: Any) -> Any:
        return self.head(self.cells(x.transpose(1, 2))[0][:, -1])


class _Transformer(nn.Module):
    """A transformer encodes the steps with learnt positions, and predicts from their mean."""

    def __init__(self, design: Any, outputs: int) -> None:
        super().__init__()
        (channels, steps), width = design.shape, design.channels
        options = {"dropout": design.dropout, "batch_first": True, "norm_first": True}
        self.embed = nn.Linear(channels, width)
        self.positions = nn.Parameter(torch.randn(steps, width) / 3)
        layers = (
            nn.TransformerEncoderLayer(width, design.heads, 2 * width, **options)
            for _ in range(design.blocks)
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
