"""The two networks, in PyTorch. Their weights are random, so nothing has to be fetched."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

Tensor = Any

_VOCABULARY, _LENGTH, _WIDTH, _HEADS, _LAYERS = 30522, 128, 384, 12, 6


def _convolution(channels: int, filters: int, size: int, stride: int = 1) -> Any:
    convolve = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolve, nn.BatchNorm2d(filters))


class _Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *(_convolution(channels, width, 1), nn.ReLU(inplace=True)),
            *(_convolution(width, width, 3, stride), nn.ReLU(inplace=True)),
            _convolution(width, 4 * width, 1),
        )
        keeps_shape = channels == 4 * width
        self.skip = nn.Identity() if keeps_shape else _convolution(channels, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.skip(x)).relu_()


def resnet50() -> Any:
    layers, channels = [_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            layers.append(_Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
            channels = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class _Layer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in "qkv")
        self.mix = nn.Linear(_WIDTH, _WIDTH)
        self.feed = nn.Sequential(
            nn.Linear(_WIDTH, 4 * _WIDTH), nn.GELU(), nn.Linear(4 * _WIDTH, _WIDTH)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        split = (-1, _LENGTH, _HEADS, _WIDTH // _HEADS)
        heads = (project(x).view(split).transpose(1, 2) for project in self.projections)
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2)
        x = self.norms[0](x + self.mix(attended.reshape(-1, _LENGTH, _WIDTH)))
        return self.norms[1](x + self.feed(x))


class Encoder(nn.Module):  # type: ignore[misc]
    """Of the size of MiniLM-L6."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(_VOCABULARY, _WIDTH)
        self.positions = nn.Parameter(torch.randn(_LENGTH, _WIDTH))
        self.layers = nn.Sequential(nn.LayerNorm(_WIDTH), *(_Layer() for _ in range(_LAYERS)))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.words(tokens) + self.positions)


class Network(NamedTuple):
    module: Callable[[], Any]
    input: Callable[[int, Any], Tensor]
    """From the batch size and the dtype."""


NETWORKS = {
    "resnet50": Network(resnet50, lambda batch, dtype: torch.randn(batch, 3, 224, 224).to(dtype)),
    "encoder": Network(Encoder, lambda batch, dtype: torch.randint(_VOCABULARY, (batch, _LENGTH))),
}
