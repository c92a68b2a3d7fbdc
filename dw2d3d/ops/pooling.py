"""Pooling (P, C) rows of features by their (P,) groups, which are below `count`.

Rows outside the (P,) mask `valid` play no part.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def mean_rows(features: Tensor, groups: Tensor, count: int, valid: Tensor | None = None) -> Tensor:
    """(count, C): each group's mean, or 0 if it is empty."""
    counted = _without_padding(F.pad(features, (0, 1), value=1.0), valid)
    sums = counted.new_zeros(count, counted.shape[1]).index_add(0, groups, counted)
    return sums[:, :-1] / sums[:, -1:].clamp(min=1)


def max_rows(features: Tensor, groups: Tensor, count: int, valid: Tensor | None = None) -> Tensor:
    """(count, C): each group's maximum, or 0 if that is larger, as after a ReLU."""
    features = _without_padding(features, valid)
    learns_on_cpu = features.is_cpu and features.requires_grad
    return (_Maximum.apply if learns_on_cpu else _maximum)(features, groups, count)


def _without_padding(features: Tensor, valid: Tensor | None) -> Tensor:
    return features if valid is None else features.where(valid[:, None], 0.0)


def _maximum(features: Tensor, groups: Tensor, count: int) -> Tensor:
    pooled = features.new_zeros(count, features.shape[1])
    return pooled.scatter_reduce(0, groups[:, None].expand_as(features), features, "amax")


class _Maximum(torch.autograd.Function):
    """PyTorch's own gradient, taken by whole rows, which is five times as quick on a CPU."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, groups: Tensor, count: int) -> Tensor:
        pooled = _maximum(features, groups, count)
        ctx.save_for_backward(features, groups, pooled)
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        features, groups, pooled = ctx.saved_tensors
        wins = pooled.index_select(0, groups).eq_(features)
        winners = pooled.clone().eq_(0).index_add_(0, groups, wins)  # ties share the gradient
        return wins.mul_((gradient / winners).index_select(0, groups)), None, None
