"""3D anchors: where they lie, which boxes they learn, and the coding of boxes against them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dw2d3d.ops import wrap_angle
from dw2d3d.ops.fixed_shapes import select

YAWS = (0.0, 1.57)
_DIRECTION_OFFSET = -math.pi / 2
_LARGEST_LOG_SCALE = 10.0
_TIE = 1e-6  # IoUs this close are equal but for rounding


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
    """Return 0 if a box faces forward and 1 if back, which the box loss cannot tell apart."""
    return (wrap_angle(yaw - _DIRECTION_OFFSET, 0.0) >= math.pi).long()


def with_direction(yaw: Tensor, direction: Tensor) -> Tensor:
    """`yaw` or its opposite, whichever has this direction, in [−π, π)."""
    return wrap_angle(wrap_angle(yaw, _DIRECTION_OFFSET, math.pi) + math.pi * direction)


def _shift_units(anchors: Tensor) -> Tensor:
    diagonal = anchors[..., 3].hypot(anchors[..., 4])
    return torch.stack([diagonal, diagonal, anchors[..., 5]], -1)


class Assignment(NamedTuple):
    """The N positives among the A anchors of B frames."""

    frames: Tensor  # (N,)
    anchors: Tensor  # (N,) anchor numbers
    boxes: Tensor  # (N,) which of the frame's boxes
    valid: Tensor  # (N,) False on padding
    is_background: Tensor  # (B, A)


@torch.no_grad()
def assign(grid: AnchorGrid, boxes: Tensor, labels: Tensor, any_class: bool = False) -> Assignment:
    """Match (B, M, 7) boxes, whose (B, M) labels are −1 on padding, to anchors of their class.

    An anchor is positive for its best box from the positive IoU upwards, and background below the
    negative IoU. A box also takes all its best anchors if they reach the negative IoU, the later
    box winning. With `any_class`, it does so with each class's anchors in turn.
    """
    if any_class:
        classes = torch.arange(grid.num_classes, device=labels.device)
        as_each = torch.where(labels[..., None] >= 0, classes, -1).flatten(1)
        match = assign(grid, boxes.repeat_interleave(len(classes), 1), as_each)
        return match._replace(boxes=match.boxes // len(classes))
    frames, count = labels.shape
    index, ious = _nearby_anchors(grid, boxes, labels)
    window = index.shape[2]
    negative_iou, positive_iou = grid.thresholds[labels.clamp(min=0), :, None].unbind(2)
    rescued = (ious >= ious.amax(2, keepdim=True) - _TIE) & (ious >= negative_iou)

    # Each box bids for its anchors, and the highest bid takes one. Bids are the IoU, or more for a
    # rescue, then the box's number so that none are equal. 0 only says "not background".
    number = torch.arange(count, device=boxes.device)[:, None]
    strength = torch.where(rescued, 2.0, ious).mul(2**24).long()
    bids = torch.where(ious >= negative_iou, 0, -1)
    bids = torch.where(rescued | (ious >= positive_iou), strength * count + number, bids)
    index, bids = index.flatten(1), bids.flatten(1)
    best = bids.new_full((frames, grid.count), -1).scatter_reduce(1, index, bids, "amax")
    won = select((bids > 0) & (bids == best.gather(1, index)), headroom=2)
    box = won.index // window
    return Assignment(box // count, index.flatten()[won.index], box % count, won.mask(), best < 0)


def _nearby_anchors(grid: AnchorGrid, boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """(B, M, W) numbers of the anchors within reach of each box, and their nearest-BEV IoU.

    That is the IoU of the footprints once each is rotated to the nearest axis. It is 0 for padding
    and off the grid.
    """
    label = labels.clamp(min=0)
    crosswise = wrap_angle(boxes[..., 6:], -math.pi / 2, math.pi).abs() > math.pi / 4
    box_sides = torch.where(crosswise, boxes[..., 3:5].flip(-1), boxes[..., 3:5])
    anchor_sides = grid.sizes[label, :2]
    cells, overlaps = [], []
    for axis in range(2):  # the overlap is a product of one length for each axis
        position = (boxes[..., axis, None] - grid.origin[axis]) / grid.spacing[axis]
        steps = torch.arange(-grid.reach[axis], grid.reach[axis] + 1, device=boxes.device)
        cell = position.round().long() + steps
        distance = ((cell - position).abs() * grid.spacing[axis])[..., None]
        box_side = box_sides[..., axis, None, None]
        anchor_side = (anchor_sides.flip(-1) if axis else anchor_sides)[..., None, :]  # by yaw
        overlap = ((box_side + anchor_side) / 2 - distance).clamp(min=0)
        overlap = torch.minimum(overlap, torch.minimum(box_side, anchor_side))
        usable = (cell >= 0) & (cell < grid.shape[axis]) & (labels[..., None] >= 0)
        overlaps.append(overlap * usable[..., None])
        cells.append(cell.clamp(0, grid.shape[axis] - 1))

    shared = (overlaps[1][:, :, :, None] * overlaps[0][:, :, None]).flatten(2)
    areas = box_sides.prod(-1, keepdim=True) + anchor_sides.prod(-1, keepdim=True)
    cell = cells[1][..., None] * grid.shape[0] + cells[0][:, :, None]
    first = cell * grid.per_cell + label[..., None, None] * len(YAWS)
    index = first[..., None] + torch.arange(len(YAWS), device=boxes.device)
    return index.flatten(2), shared / (areas - shared)
