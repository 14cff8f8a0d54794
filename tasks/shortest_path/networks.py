"""From a map's image to one number a cell."""

from typing import Literal

from torch import Tensor, nn

from ..core.data import Schema
from ..core.networks import Standardise

MapEncoder = Literal["small", "resnet18"]


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, padding, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (_convolution(channels, channels, 3, padding=1) for _ in range(2))
        self.residual = nn.Sequential(*first, *second[:-1])

    def forward(self, features: Tensor) -> Tensor:
        summed: Tensor = features + self.residual(features)
        return summed.relu()


class _MeanOfChannels(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features.mean(1)


def map_network(kind: MapEncoder, schema: Schema) -> nn.Sequential:
    """The papers' "resnet18" ends after its first stage and is pooled to the grid. Its output is never negative."""
    grid = tuple(schema["grid"])
    if kind == "resnet18":
        stem = [*_convolution(3, 64, 7, 2, 3), nn.MaxPool2d(3, 2, 1)]
        layers = [*stem, _ResidualBlock(64), _ResidualBlock(64), nn.AdaptiveMaxPool2d(grid)]
    else:
        patches = [*_convolution(3, 16, 4, 4), *_convolution(16, 32, 2, 2), nn.AdaptiveAvgPool2d(grid)]
        layers = [*patches, *_convolution(32, 32, 1), nn.Conv2d(32, 1, 1)]
    return nn.Sequential(Standardise(schema, images=True), *layers, _MeanOfChannels())


def with_context(network: nn.Sequential, channels: int = 32, depth: int = 6) -> nn.Sequential:
    """For predicting a path with no solver, which needs a view of the whole map and an output of either sign."""
    context = [*_convolution(1, channels, 3, padding=1), *(_ResidualBlock(channels) for _ in range(depth // 2))]
    return nn.Sequential(network, nn.Unflatten(1, (1, -1)), *context, nn.Conv2d(channels, 1, 1), _MeanOfChannels())
