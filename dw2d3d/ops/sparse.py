"""Convolution and pooling on the active cells of sparse 3D grids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from dw2d3d.ops.convolution import matmul
from dw2d3d.ops.custom import operator
from dw2d3d.ops.fixed_shapes import spread_padding
from dw2d3d.ops.sites import Neighbours

# How many numbers to gather at once: what a CPU's cache holds, or enough to keep a GPU busy.
_CPU_BLOCK, _GPU_BLOCK = 2**20, 2**28
_INPUTS = "Tensor features, Tensor weight, Tensor table"


def sparse_conv(features: Tensor, weight: Tensor, neighbours: Neighbours) -> Tensor:
    """(N, C) features, (K, C, D) weight → (M, D), in the features' dtype.

    The neighbours make it submanifold, strided or inverse.
    """
    return _Convolution.apply(features, weight, neighbours.inputs, neighbours.outputs)


def sparse_max_pool(features: Tensor, neighbours: Neighbours) -> Tensor:
    """(N, C) → (M, C): the maximum over the active cells of each window."""
    rows = neighbours.inputs.flatten()
    present = rows < len(features)
    windows = features.index_select(0, spread_padding(rows, present, max(len(features), 1)))
    windows = windows.where(present[:, None], -torch.inf)
    pooled = windows.unflatten(0, neighbours.inputs.shape).max(1).values
    valid = neighbours.valid_outputs
    return pooled if valid is None else pooled.where(valid[:, None], 0.0)


class _Convolution(torch.autograd.Function):
    """Both directions gather and multiply, so nothing is scattered and no window is kept."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, inputs: Tensor, outputs: Tensor
    ) -> Tensor:
        weight = weight.to(features.dtype)
        ctx.save_for_backward(features, weight, outputs)
        return _sparse_conv(features, weight, inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        # A second derivative must raise. As a decorator, the guard would stop torch.compile.
        if torch.is_grad_enabled():
            return once_differentiable(_gradients)(ctx, gradient)
        return _gradients(ctx, gradient)


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
    to_features, to_weight = _sparse_conv_backward(gradient, *ctx.saved_tensors)
    return to_features, to_weight, None, None


def _empty_output(features: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    return features.new_empty(table.shape[0], weight.shape[2])


def _empty_gradients(
    gradient: Tensor, features: Tensor, weight: Tensor, table: Tensor
) -> tuple[Tensor, Tensor]:
    sums = torch.promote_types(weight.dtype, torch.float32)
    return features.new_empty(features.shape), weight.new_empty(weight.shape, dtype=sums)


@operator(f"({_INPUTS}) -> Tensor", _empty_output, "triton_sparse")
def _sparse_conv(features: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    forwards = weight.flatten(0, 1).T.contiguous().T  # laid out as a convolution reads it
    output = _empty_output(features, weight, table)
    for rows, windows in _windows(features, table):
        output[rows] = matmul(windows, forwards)
    return output


@operator(f"(Tensor gradient, {_INPUTS}) -> (Tensor, Tensor)", _empty_gradients, "triton_sparse")
def _sparse_conv_backward(
    gradient: Tensor, features: Tensor, weight: Tensor, table: Tensor
) -> tuple[Tensor, Tensor]:
    backwards = weight.transpose(1, 2).flatten(0, 1)
    to_features, to_weight = _empty_gradients(gradient, features, weight, table)
    sums = to_weight.new_zeros(backwards.T.shape)
    for rows, windows in _windows(gradient, table):
        to_features[rows] = matmul(windows, backwards)
        sums += features[rows].T @ windows
    return to_features, to_weight.copy_(sums.unflatten(1, (len(weight), -1)).transpose(0, 1))


def _windows(features: Tensor, table: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Blocks of an (M, K) table's rows, each with the (rows, K · C) features that it names."""
    padded = F.pad(features, (0, 0, 0, 1))
    width = table.shape[1] * features.shape[1]
    step = max((_CPU_BLOCK if features.is_cpu else _GPU_BLOCK) // width, 1)
    for start in range(0, len(table), step):
        rows = slice(start, start + step)
        yield rows, padded.index_select(0, table[rows].flatten()).view(-1, width)
