"""3D anchors, and the coding of boxes against them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dw2d3d.ops import wrap_angle

YAWS = (0.0, 1.57)
_DIRECTION_OFFSET = -math.pi / 2
_LARGEST_LOG_SCALE = 10.0


class AnchorClass(NamedTuple):
    size: Sequence[float]  # l, w, h
    z: float  # of the centre
    negative_iou: float  # an anchor below this is background
    positive_iou: float


class AnchorGrid(nn.Module):
    """Each class's anchor at both YAWS in every cell, numbered by (row, column, class, yaw).

    Args:
        origin: the (x, y) of the first cell's anchors.
        spacing: the (x, y) step between cells.
        shape: (columns, rows), along x and y.
    """

    sizes: Tensor  # (C, 3)
    heights: Tensor  # (C,)
    thresholds: Tensor  # (C, 2) negative and positive IoU

    def __init__(
        self,
        classes: Sequence[AnchorClass],
        origin: Sequence[float],
        spacing: Sequence[float],
        shape: Sequence[int],
    ) -> None:
        super().__init__()
        self.origin, self.spacing, self.shape = tuple(origin), tuple(spacing), tuple(shape)
        self.num_classes = len(classes)
        self.per_cell = len(classes) * len(YAWS)
        self.count = shape[0] * shape[1] * self.per_cell
        # How many cells from a box's own, along x and y, an anchor can be and not be background.
        reach = max(_reach(max(c.size[:2]), c.negative_iou) for c in classes)
        self.reach = tuple(min(int(reach / spacing[i] + 0.501), shape[i]) for i in range(2))
        tables = {
            "sizes": [list(c.size) for c in classes],
            "heights": [c.z for c in classes],
            "thresholds": [[c.negative_iou, c.positive_iou] for c in classes],
        }
        for name, rows in tables.items():
            self.register_buffer(name, torch.tensor(rows, dtype=torch.float32), persistent=False)

    def forward(self, index: Tensor) -> Tensor:
        """(...,) anchor numbers → (..., 7) boxes."""
        cell, label = index // self.per_cell, index % self.per_cell // len(YAWS)
        x = self.origin[0] + cell % self.shape[0] * self.spacing[0]
        y = self.origin[1] + cell // self.shape[0] * self.spacing[1]
        yaw = index % len(YAWS) * YAWS[1]
        return torch.stack([x, y, self.heights[label], *self.sizes[label].unbind(-1), yaw], -1)


def _reach(side: float, iou: float) -> float:
    """How far apart, along one axis, the centres of an anchor and a box can be at this IoU.

    They overlap by at least iou × the longer side, so the box's side is at most side / iou.
    """
    return side * max(1 - iou, (1 / iou - 1) / 2)


def encode(boxes: Tensor, anchors: Tensor) -> Tensor:
    """(..., 7) twice → (..., 7) residuals."""
    shift = (boxes[..., :3] - anchors[..., :3]) / _shift_units(anchors)
    scale = (boxes[..., 3:6] / anchors[..., 3:6]).log()
    return torch.cat([shift, scale, boxes[..., 6:] - anchors[..., 6:]], -1)


def decode(residuals: Tensor, anchors: Tensor) -> Tensor:
    """The inverse of `encode`."""
    centre = anchors[..., :3] + residuals[..., :3] * _shift_units(anchors)
    size = anchors[..., 3:6] * residuals[..., 3:6].clamp(max=_LARGEST_LOG_SCALE).exp()
    return torch.cat([centre, size, anchors[..., 6:] + residuals[..., 6:]], -1)


def direction_of(yaw: Tensor) -> Tensor:
    """0 for a box that faces forward, 1 for one that faces back. The box loss cannot tell."""
    return (wrap_angle(yaw - _DIRECTION_OFFSET, 0.0) >= math.pi).long()


def with_direction(yaw: Tensor, direction: Tensor) -> Tensor:
    """`yaw` or its opposite, whichever has this direction, in [−π, π)."""
    return wrap_angle(wrap_angle(yaw, _DIRECTION_OFFSET, math.pi) + math.pi * direction)


def _shift_units(anchors: Tensor) -> Tensor:
    diagonal = anchors[..., 3].hypot(anchors[..., 4])
    return torch.stack([diagonal, diagonal, anchors[..., 5]], -1)
