"""Dense products by the quickest of PyTorch's routes.

On a CPU, PyTorch gives float32 matrix products to BLAS, and on one thread 1×1 convolutions too.
On AMD's processors its convolution library does the same work in half the time.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.ops.fixed_shapes import has_fixed_shapes


def conv2d(images: Tensor, weight: Tensor, bias: Tensor | None = None, **options: Any) -> Tensor:
    """`F.conv2d`, with a 1×1 kernel kept away from BLAS on a CPU."""
    if images.is_cpu and weight.shape[2:] == (1, 1) and not (has_fixed_shapes() or _is_exporting()):
        options["dilation"] = 2  # which changes nothing but the route
    return F.conv2d(images, weight, bias, **options)


def _is_exporting() -> bool:
    return torch.jit.is_tracing() or torch.onnx.is_in_onnx_export()


def matmul(rows: Tensor, weight: Tensor) -> Tensor:
    """(N, C) @ (C, D)."""
    if not (rows.is_cpu and rows.dtype == torch.float32 and len(rows)):
        return rows @ weight
    strip = rows[None, None].permute(0, 3, 1, 2)
    return conv2d(strip, weight.T[..., None, None])[0, :, 0].T


def fold_norm(
    weight: Tensor, bias: Tensor | None, norm: Any, outputs_axis: int = 0
) -> tuple[Tensor, Tensor]:
    """The weight and bias of one convolution that equals this one and its norm in eval mode.

    That saves two passes over the feature map, and one over its gradient.
    """
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    mean = norm.running_mean if bias is None else norm.running_mean - bias
    along = scale.view([-1 if axis == outputs_axis else 1 for axis in range(weight.ndim)])
    return weight * along, norm.bias - mean * scale
