"""The exact IoU of two rotated boxes, with no sorting and no branches.

Everything here works element by element, so `numba_nms` compiles the same code for single numbers.
It lists the tensor operations that may be used.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from dw2d3d.ops.boxes import rotate

_TINY = 1e-12


class Columns(NamedTuple):
    """Proper boxes, as seven tensors of one shape. Those of two arguments broadcast."""

    x: Tensor
    y: Tensor
    z: Tensor
    length: Tensor
    width: Tensor
    height: Tensor
    yaw: Tensor


def iou_3d(a: Columns, b: Columns) -> Tensor:
    height = (a.height + b.height) / 2 - (a.z - b.z).abs()
    height = torch.minimum(height, torch.minimum(a.height, b.height)).clamp_min(0)
    shared = _shared_area(a, b) * height
    return _iou(shared, a.length * a.width * a.height, b.length * b.width * b.height)


def iou_bev(a: Columns, b: Columns) -> Tensor:
    return _iou(_shared_area(a, b), a.length * a.width, b.length * b.width)


def _iou(shared: Tensor, size_a: Tensor, size_b: Tensor) -> Tensor:
    shared = torch.minimum(shared, torch.minimum(size_a, size_b))
    return (shared / (size_a + size_b - shared)).clamp_max(1)


def _shared_area(a: Columns, b: Columns) -> Tensor:
    """The area that the boxes share as seen from above.

    In b's frame, b is |x| ≤ p, |y| ≤ q. By Green's theorem the shared area is the sum, over a's
    counter-clockwise edges, of ∫ clamp(x, −p, p) dy along the part of the edge with |y| ≤ q.
    """
    p, q = b.length / 2, b.width / 2
    cx, cy = rotate(a.x - b.x, a.y - b.y, -b.yaw)
    yaw = a.yaw - b.yaw
    cos, sin = yaw.cos(), yaw.sin()
    half_length, half_width = a.length / 2, a.width / 2
    ux, uy, vx, vy = half_length * cos, half_length * sin, -half_width * sin, half_width * cos
    xs, ys = (ux + vx, vx - ux, -ux - vx, ux - vx), (uy + vy, vy - uy, -uy - vy, uy - vy)
    area = sum_over_edges(cx, cy, xs, ys, p, q)

    # Disjoint boxes sum to 0 only up to rounding. A separating axis makes that exact.
    meet = (
        (cx.abs() < p + ux.abs() + vx.abs())
        & (cy.abs() < q + uy.abs() + vy.abs())
        & ((cx * cos + cy * sin).abs() < half_length + p * cos.abs() + q * sin.abs())
        & ((cy * cos - cx * sin).abs() < half_width + p * sin.abs() + q * cos.abs())
    )
    return torch.where(meet, area.clamp_min(0), 0.0)


def sum_over_edges(
    cx: Tensor, cy: Tensor, xs: tuple[Tensor, ...], ys: tuple[Tensor, ...], p: Tensor, q: Tensor
) -> Tensor:
    """Sum `edge_integral` round the corners that lie at (xs, ys) from the centre (cx, cy)."""
    # The corners lead the shape, (4, ...), so that eager kernels vectorise over the boxes.
    x, y = cx + torch.stack(xs), cy + torch.stack(ys)
    return edge_integral(x, y, x.roll(-1, 0), y.roll(-1, 0), p, q).sum(0)


def edge_integral(x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor, p: Tensor, q: Tensor) -> Tensor:
    """∫ clamp(x, −p, p) dy from (x0, y0) to (x1, y1), where |y| ≤ q."""
    run, rise = x1 - x0, y1 - y0
    rise = torch.where(rise.abs() > _TINY, rise, 1.0)  # a level edge has dy = 0 anyway
    y_start, y_end = y0.clamp(-q, q), y1.clamp(-q, q)
    # Each end is cut from its own corner, so that a level edge keeps its length for the gradient.
    x_start = x0 + run * ((y_start - y0) / rise).clamp(0, 1)
    x_end = x1 - run * ((y1 - y_end) / rise).clamp(0, 1)
    return (y_end - y_start) * _mean_clamped(x_start, x_end, p)


def _mean_clamped(start: Tensor, end: Tensor, limit: Tensor) -> Tensor:
    """The mean of clamp(x, −limit, limit) as x runs from start to end.

    It is the length-weighted mean of the pieces below, between and above the limits, a form that
    loses no digits on short edges.
    """
    low, high = torch.minimum(start, end), torch.maximum(start, end)
    inner_low, inner_high = low.clamp(-limit, limit), high.clamp(-limit, limit)
    below = high.clamp_max(-limit) - low.clamp_max(-limit)
    above = high.clamp_min(limit) - low.clamp_min(limit)
    middle = (inner_low + inner_high) / 2
    pull = above * (limit - middle) - below * (limit + middle)
    return middle + pull / (high - low).clamp_min(_TINY)
