"""Layers on (N, C) rows of features, where N may be anything from 0 up.

An (N,) mask `valid` keeps padding out of the batch statistics.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.ops import Neighbours, sparse_conv


class RowNorm(nn.BatchNorm1d):
    """Batch norm that falls back on its running statistics where the rows have none."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-3, momentum=0.01)

    def forward(self, rows: Tensor, valid: Tensor | None = None) -> Tensor:
        if self.training and valid is not None:
            mean, variance = self._statistics(rows.float(), valid[:, None])
            scale = self.weight * (variance + self.eps).rsqrt()
            return ((rows - mean) * scale + self.bias).where(valid[:, None], 0.0).to(rows.dtype)
        if len(rows) > 1:
            return super().forward(rows)
        statistics = (self.running_mean, self.running_var)
        return F.batch_norm(rows, *statistics, self.weight, self.bias, eps=self.eps)

    def _statistics(self, rows: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        assert self.running_mean is not None and self.running_var is not None
        count = valid.sum()
        mean = rows.where(valid, 0.0).sum(0) / count.clamp(min=1)
        variance = (rows - mean).where(valid, 0.0).square().sum(0) / count.clamp(min=1)
        track_statistics(self, mean, variance, count)
        return mean.where(count > 1, self.running_mean), variance.where(count > 1, self.running_var)


@torch.no_grad()
def track_statistics(norm: Any, mean: Tensor, variance: Tensor, count: Tensor) -> None:
    """Move a batch norm's running statistics towards those of `count` rows, if that is over 1."""
    momentum = (count > 1).float() * (norm.momentum or 0.0)
    norm.running_mean.lerp_(mean, momentum)
    norm.running_var.lerp_(variance * count / (count - 1).clamp(min=1), momentum)
    norm.num_batches_tracked.add_(count > 1)


class RowLayers(nn.Sequential):
    """A sequence of layers that hands the mask on to its norms."""

    def forward(self, rows: Tensor, valid: Tensor | None = None) -> Tensor:
        for layer in self:
            rows = layer(rows, valid) if isinstance(layer, (RowNorm, RowLayers)) else layer(rows)
        return rows


class SparseLayer(nn.Module):
    """A sparse convolution with a kernel of `taps` cells, batch norm and ReLU."""

    def __init__(self, before: int, after: int, taps: int = 27, *, relu: bool = True) -> None:
        super().__init__()
        bound = (taps * before) ** -0.5  # as nn.Conv3d starts
        self.weight = nn.Parameter(torch.empty(taps, before, after).uniform_(-bound, bound))
        self.norm, self.relu = RowNorm(after), relu

    def forward(self, features: Tensor, neighbours: Neighbours) -> Tensor:
        features = self.norm(
            sparse_conv(features, self.weight, neighbours), neighbours.valid_outputs
        )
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


def linear_layer(before: int, after: int) -> RowLayers:
    return RowLayers(nn.Linear(before, after, bias=False), RowNorm(after), nn.ReLU(inplace=True))


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """Autocast's dtype where that is on, and otherwise the tensor's own."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype
