"""Gaussian peaks about objects' centres, as in CornerNet (Law and Deng, ECCV 2018)."""

from __future__ import annotations

import torch
from torch import Tensor

from dw2d3d.ops.fixed_shapes import select

_OVERLAP, _LEAST_RADIUS = 0.1, 2


def gaussian_radius(length: Tensor, width: Tensor) -> Tensor:
    """(N,) whole radii for boxes of these (N,) sides, all in cells.

    CornerNet takes the least of three roots, which is always this one.
    """
    reach = _OVERLAP * (length + width)
    radius = (reach**2 + 4 * _OVERLAP * (1 - _OVERLAP) * length * width).sqrt() - reach
    return radius.long().clamp(min=_LEAST_RADIUS)


def draw_heatmaps(
    shape: tuple[int, int, int],
    maps: Tensor,
    rows: Tensor,
    columns: Tensor,
    radii: Tensor,
    valid: Tensor,
) -> Tensor:
    """(maps, height, width), in which each cell has the highest of the N peaks that reach it.

    The other arguments are (N,). Only the lines that a peak reaches are drawn, so the work does
    not grow as objects times cells.
    """
    count, height, width = shape
    down = torch.arange(height, device=rows.device) - rows[:, None]
    lines = select((down.abs() <= radii[:, None]) & valid[:, None], headroom=2)
    peak = lines.index // height
    across, radius = (
        torch.arange(width, device=rows.device) - columns[peak, None],
        radii[peak, None],
    )
    squared, sigma = across**2 + down.flatten()[lines.index, None] ** 2, (2 * radius + 1) / 6
    values = (-squared / (2 * sigma**2)).exp() * ((across.abs() <= radius) & lines.mask()[:, None])
    places = (maps[peak] * height + lines.index % height)[:, None].expand_as(values)
    blank = values.new_zeros(count * height, width)
    return blank.scatter_reduce(0, places, values, "amax").view(shape)
