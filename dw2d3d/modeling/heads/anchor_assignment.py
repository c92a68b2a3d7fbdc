"""Which anchors learn which boxes, in fixed shapes."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dw2d3d.modeling.heads.anchors import YAWS, AnchorGrid
from dw2d3d.ops import wrap_angle
from dw2d3d.ops.fixed_shapes import select

_TIE = 1e-6  # IoUs this close are equal but for rounding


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

    That is the IoU of the footprints once each is turned to the nearest axis. It is 0 for padding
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
