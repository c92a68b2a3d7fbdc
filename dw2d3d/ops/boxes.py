"""Angles, corners and membership of 3D boxes."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from dw2d3d.ops.fixed_shapes import has_fixed_shapes

_PAIRS_IN_CACHE = 2**17


def wrap_angle(angle: Tensor, start: float = -math.pi, period: float = 2 * math.pi) -> Tensor:
    """The equivalent angle in [start, start + period)."""
    wrapped = angle - period * torch.floor((angle - start) / period)
    # Rounding can leave the range at either end, and both ends are the same angle.
    return torch.where((wrapped < start) | (wrapped >= start + period), start, wrapped)


def rotate(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate (x, y) counter-clockwise about the origin. All three broadcast."""
    cos, sin = angle.cos(), angle.sin()
    return cos * x - sin * y, sin * x + cos * y


def box_corners(boxes: Tensor) -> Tensor:
    """(..., 7) → (..., 8, 3): the bottom face counter-clockwise from rear right, then the top."""
    face = [(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)]
    unit = boxes.new_tensor([(x, y, z) for z in (-0.5, 0.5) for x, y in face])
    return from_box_frame(boxes[..., None, 3:6] * unit, boxes[..., None, :])


def to_box_frame(points: Tensor, boxes: Tensor) -> Tensor:
    """(..., 3) points as their (..., 7) boxes see them: from the centre, with x to the front."""
    x, y, z = (points - boxes[..., :3]).unbind(-1)
    return torch.stack([*rotate(x, y, -boxes[..., 6]), z], -1)


def from_box_frame(points: Tensor, boxes: Tensor) -> Tensor:
    """The inverse of `to_box_frame`."""
    x, y, z = points.unbind(-1)
    x, y = rotate(x, y, boxes[..., 6])
    return torch.stack([x, y, z.expand_as(x)], -1) + boxes[..., :3]


def points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """(..., P, 3 or more) points, (..., M, 7) boxes → (..., M, P) bool. Faces count as inside."""
    px, py, pz = points[..., None, :, :3].movedim(-1, 0).contiguous().unbind(0)

    def inside(boxes: Tensor) -> Tensor:
        x, y, z, length, width, height, yaw = boxes[..., None].unbind(-2)
        along, across = rotate(px - x, py - y, -yaw)
        in_footprint = (along.abs() <= length / 2) & (across.abs() <= width / 2)
        return in_footprint & ((pz - z).abs() <= height / 2)

    if not points.is_cpu or has_fixed_shapes():
        return inside(boxes)
    parts = boxes.split(max(_PAIRS_IN_CACHE // max(px.numel(), 1), 1), -2)
    return torch.cat([inside(part) for part in parts], -2)


def first_box_holding(points: Tensor, boxes: Tensor) -> Tensor:
    """(..., P, 3 or more) points, (..., M, 7) boxes → (..., P) box numbers, or −1 for none."""
    count = boxes.shape[-2]
    if not count:
        return torch.full_like(points[..., 0], -1, dtype=torch.long)
    dtype = torch.uint8 if count < 256 else torch.int32  # the table is large
    countdown = torch.arange(count, 0, -1, device=boxes.device).to(dtype)[:, None]
    first = count - (points_in_boxes(points, boxes) * countdown).amax(-2).long()
    return first.where(first < count, -1)


def is_proper(boxes: Tensor) -> Tensor:
    """(..., 7) → (...,) bool: finite, with three positive sizes."""
    return boxes.isfinite().all(-1) & (boxes[..., 3:6] > 0).all(-1)
