"""Whether each voxel is part of an object, and which part.

A voxel has four logits: where it lies along its box's l, w and h, and whether it is in a box.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.core.weight import masked_mean
from dw2d3d.modeling.losses import FocalLoss
from dw2d3d.ops import points_in_boxes, to_box_frame
from dw2d3d.ops.boxes import first_box_holding
from dw2d3d.ops.fixed_shapes import select
from dw2d3d.ops.point_sampling import group

_IGNORED_MARGIN = 0.2
_LEAST_FOREGROUND = 0.3


def part_features(logits: Tensor) -> Tensor:
    """(N, 4) logits → the second stage's (N, 4) inputs, with zero parts on likely background."""
    parts, foreground = logits.detach().float().sigmoid().split([3, 1], 1)
    return torch.cat([parts * (foreground > _LEAST_FOREGROUND), foreground], 1)


class VoxelCentres(NamedTuple):
    """V voxels in each of B frames."""

    centres: Tensor  # (B, V, 3), NaN on padding, which is thus in no box
    rows: Tensor  # (B, V) each one's row among the features of the N sites


def part_losses(
    logits: Tensor, voxels: VoxelCentres, boxes: Tensor, labels: Tensor
) -> dict[str, Tensor]:
    """Losses of (N, 4) logits, against (B, M, 7) boxes whose (B, M) labels are −1 on padding."""
    centres, focal = voxels.centres, FocalLoss()
    boxes = torch.where(labels[..., None] >= 0, boxes, torch.nan)
    grown = torch.cat([boxes[..., :3], boxes[..., 3:6] + 2 * _IGNORED_MARGIN, boxes[..., 6:]], 2)
    is_background = centres[..., 0].isfinite() & ~points_in_boxes(centres, grown).any(1)
    owners = first_box_holding(centres, boxes)
    inside = select(owners >= 0, headroom=2)
    valid = inside.mask()

    own_boxes = group(boxes, owners.clamp(min=0)).flatten(0, 1)[inside.index]
    parts = to_box_frame(centres.flatten(0, 1)[inside.index], own_boxes) / own_boxes[:, 3:6] + 0.5
    parts = parts.clamp(0, 1).where(valid[:, None], 0.0)
    logits = F.pad(logits.float(), (0, 0, 0, 1))[voxels.rows.flatten()]  # a row even if N is 0
    own = logits[inside.index]
    part = F.binary_cross_entropy_with_logits(own[:, :3], parts, reduction="none").mean(1)
    foreground = focal.of_positives(own[:, 3:], own.new_zeros(len(own)))
    background = focal.of_background(logits[:, 3:], is_background.flatten())
    segmentation = masked_mean(foreground, valid) + background / valid.sum().clamp(min=1)
    return {"loss_seg": segmentation, "loss_part": masked_mean(part, valid)}
