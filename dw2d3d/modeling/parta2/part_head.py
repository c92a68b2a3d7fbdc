"""Whether each voxel is part of an object, and which part."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.modeling.losses import FocalLoss
from dw2d3d.ops import points_in_boxes, to_box_frame

_IGNORED_MARGIN = 0.2
_LEAST_FOREGROUND = 0.3


class PartHead(nn.Linear):
    """(N, width) → (N, 4) logits: where along a box's l, w and h a voxel is, then whether."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 4)


def part_features(logits: Tensor) -> Tensor:
    """(N, 4) for the second stage: the parts of likely foreground, and its probability."""
    parts, foreground = logits.detach().float().sigmoid().split([3, 1], 1)
    return torch.cat([parts * (foreground > _LEAST_FOREGROUND), foreground], 1)


def part_losses(logits: Tensor, centres: list[Tensor], boxes: list[Tensor]) -> dict[str, Tensor]:
    """Losses of all frames' (N, 4) logits, from each frame's voxel centres and (M, 7) boxes."""
    targets = zip(*map(_targets, centres, boxes))
    is_foreground, is_background, parts = (torch.cat(target) for target in targets)
    logits, focal = logits.float(), FocalLoss()
    own = logits[is_foreground]
    segmentation = focal.of_positives(own[:, 3:], own.new_zeros(len(own))).sum()
    segmentation = segmentation + focal.of_background(logits[:, 3:], is_background)
    part = F.binary_cross_entropy_with_logits(own[:, :3], parts, reduction="sum")
    count = max(len(own), 1)
    return {"loss_seg": segmentation / count, "loss_part": part / (3 * count)}


def _targets(centres: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(N,) foreground and background masks, and the (F, 3) parts of the foreground, in [0, 1]."""
    grown = torch.cat([boxes[:, :3], boxes[:, 3:6] + 2 * _IGNORED_MARGIN, boxes[:, 6:]], 1)
    inside = points_in_boxes(centres, boxes)
    is_foreground = inside.any(0)
    first = inside[:, is_foreground].cumsum(0).eq(0).sum(0)
    parts = to_box_frame(centres[is_foreground], boxes[first]) / boxes[first, 3:6] + 0.5
    return is_foreground, ~points_in_boxes(centres, grown).any(0), parts.clamp(0, 1)
