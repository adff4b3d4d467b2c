"""Small modules from (rows, channels, ...) to (rows, outputs). Saved weights follow their order."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_MAX_POSITIONS = 64  # that reach a convolutional network's dense layer


def _layer(name: str, shape: tuple[int, ...]) -> Any:
    return getattr(nn, f"{name}{len(shape) - 1}d")


def _conv(design: Any, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    kind = _layer("Conv", design.shape)
    return kind(inputs, outputs, design.kernel, stride, padding=design.kernel // 2)


def conv(design: Any, outputs: int) -> nn.Module:
    layers, (channels, *sizes) = [], design.shape
    for block in range(design.blocks):
        wider = design.channels << block
        pool = _layer("MaxPool", design.shape)(2, ceil_mode=True)
        layers += [_conv(design, channels, wider), pool, nn.ReLU()]
        channels, sizes = wider, [math.ceil(size / 2) for size in sizes]
    if math.prod(sizes) > _MAX_POSITIONS:
        sizes = [min(size, round(_MAX_POSITIONS ** (1 / len(sizes)))) for size in sizes]
        layers.append(_layer("AdaptiveMaxPool", design.shape)(sizes))
    hidden = 4 * design.channels
    head = [nn.Linear(channels * math.prod(sizes), hidden), nn.ReLU(), nn.Dropout(design.dropout)]
    return nn.Sequential(*layers, nn.Flatten(), *head, nn.Linear(hidden, outputs))


class _Residual(nn.Module):
    """Normalised within each row, so that a row's result does not depend on its batch."""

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
    widths = [design.channels, *(design.channels << block for block in range(design.blocks))]
    stem = _conv(design, design.shape[0], widths[0])
    blocks = [_Residual(design, *widths[place : place + 2]) for place in range(design.blocks)]
    pool = nn.ReLU(), _layer("AdaptiveAvgPool", design.shape)(1), nn.Flatten()
    return nn.Sequential(
        stem, *blocks, *pool, nn.Dropout(design.dropout), nn.Linear(widths[-1], outputs)
    )


class _Level(nn.Module):
    """One scale of a U-Net, with the coarser ones inside it."""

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
            self.inner = nn.Sequential(pool, _Level(design, width, level + 1))
            self.up = nn.Sequential(_conv(design, 3 * width, width), nn.ReLU())

    def forward(self, x: Any) -> Any:
        x = self.down(x)
        if self.inner is not None:
            x = torch.cat([x, functional.interpolate(self.inner(x), x.shape[2:])], dim=1)
        return self.up(x)


def unet(design: Any, outputs: int) -> nn.Module:
    head = _layer("Conv", design.shape)(design.channels, outputs // math.prod(design.shape[1:]), 1)
    return nn.Sequential(_Level(design, design.shape[0], 0), head, nn.Flatten())


class _Recurrent(nn.Module):
    def __init__(self, design: Any, outputs: int) -> None:
        super().__init__()
        kind = nn.LSTM if design.architecture == "lstm" else nn.RNN
        self.cells = kind(design.shape[0], design.channels, design.blocks, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(design.dropout), nn.Linear(design.channels, outputs))
        for name, values in self.cells.named_parameters():  # start by remembering
            if name.startswith("bias_ih") and kind is nn.LSTM:
                nn.init.ones_(values[design.channels : 2 * design.channels])
            elif name.startswith("weight_hh") and kind is nn.RNN:
                nn.init.orthogonal_(values)

    def forward(self, x: Any) -> Any:
        return self.head(self.cells(x.transpose(1, 2))[0][:, -1])


class _Transformer(nn.Module):
    def __init__(self, design: Any, outputs: int) -> None:
        super().__init__()
        (channels, steps), width = design.shape, design.channels
        how = {"dropout": design.dropout, "batch_first": True, "norm_first": True}
        self.embed, self.positions = (
            nn.Linear(channels, width),
            nn.Parameter(torch.randn(steps, width) / 3),
        )
        layers = (
            nn.TransformerEncoderLayer(width, design.heads, 2 * width, **how)
            for _ in range(design.blocks)
        )
        self.layers, self.head = (
            nn.Sequential(*layers, nn.LayerNorm(width)),
            nn.Linear(width, outputs),
        )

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
