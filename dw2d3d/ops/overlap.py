"""The exact area shared by two rotated rectangles, with no sorting and no branches."""

from __future__ import annotations

import torch
from torch import Tensor

from dw2d3d.ops.boxes import rotate

_TINY = 1e-12


def footprint_overlap(a: Tensor, b: Tensor) -> Tensor:
    """The area that proper (..., 7) boxes share as seen from above. The two broadcast.

    In b's frame, b is |x| ≤ p, |y| ≤ q. By Green's theorem the shared area is the sum, over a's
    counter-clockwise edges, of ∫ clamp(x, −p, p) dy along the part of the edge with |y| ≤ q.
    """
    p, q = b[..., 3] / 2, b[..., 4] / 2
    cx, cy = rotate(a[..., 0] - b[..., 0], a[..., 1] - b[..., 1], -b[..., 6])
    turn = a[..., 6] - b[..., 6]
    cos, sin = turn.cos(), turn.sin()
    half_length, half_width = a[..., 3] / 2, a[..., 4] / 2
    ux, uy, vx, vy = half_length * cos, half_length * sin, -half_width * sin, half_width * cos

    # The corners lead the shape, (4, ...), so that eager kernels vectorise over the boxes.
    x0 = cx + torch.stack([ux + vx, vx - ux, -ux - vx, ux - vx])
    y0 = cy + torch.stack([uy + vy, vy - uy, -uy - vy, uy - vy])
    x1, y1 = x0.roll(-1, 0), y0.roll(-1, 0)
    run, rise = x1 - x0, y1 - y0
    rise = torch.where(rise.abs() > _TINY, rise, 1.0)  # a level edge has dy = 0 anyway
    y_start = y0.clamp(-q, q)
    y_end = y_start.roll(-1, 0)
    # Each end is cut from its own corner, so that a level edge keeps its length for the gradient.
    x_start = x0 + run * ((y_start - y0) / rise).clamp(0, 1)
    x_end = x1 - run * ((y1 - y_end) / rise).clamp(0, 1)
    area = ((y_end - y_start) * _mean_clamped(x_start, x_end, p)).sum(0)

    # Disjoint boxes sum to 0 only up to rounding. A separating axis makes that exact.
    meet = (
        (cx.abs() < p + ux.abs() + vx.abs())
        & (cy.abs() < q + uy.abs() + vy.abs())
        & ((cx * cos + cy * sin).abs() < half_length + p * cos.abs() + q * sin.abs())
        & ((cy * cos - cx * sin).abs() < half_width + p * sin.abs() + q * cos.abs())
    )
    return torch.where(meet, area.clamp(min=0), 0.0)


def _mean_clamped(start: Tensor, end: Tensor, limit: Tensor) -> Tensor:
    """The mean of clamp(x, −limit, limit) as x runs from start to end.

    It is the length-weighted mean of the pieces below, between and above the limits, a form that
    loses no digits on short edges.
    """
    low, high = torch.minimum(start, end), torch.maximum(start, end)
    inner_low, inner_high = low.clamp(-limit, limit), high.clamp(-limit, limit)
    below = high.clamp(max=-limit) - low.clamp(max=-limit)
    above = high.clamp(min=limit) - low.clamp(min=limit)
    middle = (inner_low + inner_high) / 2
    pull = above * (limit - middle) - below * (limit + middle)
    return middle + pull / (high - low).clamp(min=_TINY)
