"""The network of handcast.tracking.finder. It takes RGB from 0 to 255, channels last."""

import torch
from torch import Tensor, nn


def _convolution(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width, width), _convolution(width, width)
        nn.init.constant_(self.second[1].weight, 0.2)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x).relu())).relu()


def _stages(before: int, *stages: tuple[int, int]) -> nn.Sequential:
    """Each halves the picture, and has a width and a number of blocks. Plain convolutions suit a CPU best."""
    layers: list[nn.Module] = []
    for width, blocks in stages:
        layers += [_convolution(before, width, 2), nn.ReLU(), *(_Residual(width) for _ in range(blocks))]
        before = width
    return nn.Sequential(*layers)


def _standardised(pixels: Tensor) -> Tensor:
    """So that neither the exposure nor the light's colour matters."""
    planes = pixels.permute(0, 3, 1, 2)
    sample = planes[..., ::2, ::2].contiguous()
    mean = sample.mean((2, 3), keepdim=True)
    return (planes - mean) / ((sample - mean).abs().mean((1, 2, 3), keepdim=True) + 1)


class Finder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = _stages(3, (16, 0), (24, 0), (48, 1), (80, 1)), _stages(80, (80, 2))
        self.head = nn.Sequential(_convolution(80, 80), nn.ReLU(), nn.Conv2d(80, 2 * 6, 1))
        self.head[2].bias.data = torch.tensor([-4.0, 0, 0, 0.5, 0, 0] * 2)

    def forward(self, pixels: Tensor) -> Tensor:
        fine = self.fine(_standardised(pixels))
        # The arms tell the sides apart, and only the coarse stage sees that far.
        cells = self.head(fine + nn.functional.interpolate(self.coarse(fine), scale_factor=2.0))
        return cells.float().unflatten(1, (2, 6))
