"""Layers on (N, C) rows of features, where N may be anything from 0 up."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.ops import Neighbours, sparse_conv


class RowNorm(nn.BatchNorm1d):
    """Batch norm that falls back on its running statistics where the rows have none."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-3, momentum=0.01)

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        statistics = (self.running_mean, self.running_var)
        return F.batch_norm(rows, *statistics, self.weight, self.bias, eps=self.eps)


class SparseLayer(nn.Module):
    """A sparse convolution with a kernel of `taps` cells, batch norm and ReLU."""

    def __init__(self, before: int, after: int, taps: int = 27, *, relu: bool = True) -> None:
        super().__init__()
        bound = (taps * before) ** -0.5  # as nn.Conv3d starts
        self.weight = nn.Parameter(torch.empty(taps, before, after).uniform_(-bound, bound))
        self.norm, self.relu = RowNorm(after), relu

    def forward(self, features: Tensor, neighbours: Neighbours) -> Tensor:
        features = self.norm(sparse_conv(features, self.weight, neighbours))
        features = features.to(compute_dtype(features))
        return features.relu_() if self.relu else features


class SparseStack(nn.ModuleList):
    """Submanifold layers from the first width through the others."""

    def __init__(self, *widths: int) -> None:
        super().__init__(map(SparseLayer, widths, widths[1:]))

    def forward(self, features: Tensor, neighbours: Neighbours) -> Tensor:
        for layer in self:
            features = layer(features, neighbours)
        return features


def linear_layer(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(before, after, bias=False), RowNorm(after), nn.ReLU(inplace=True)
    )


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """Autocast's dtype where that is on, and otherwise the tensor's own."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype
