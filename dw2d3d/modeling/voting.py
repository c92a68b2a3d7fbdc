"""Box voting's geometry, for 2D and 3D boxes."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dw2d3d.core import DetectedScore
from dw2d3d.modeling.detections import Detections
from dw2d3d.ops import paired_iou_2d, pairwise_iou_bev

_KEPT_AT_ONCE = 128  # a crowded image has thousands, and ten times as many candidates


def vote(score: DetectedScore, kept: Detections, candidates: Detections) -> Detections:
    """Move each box that NMS kept to the weighted mean of its class's candidates that agree."""
    if not score.votes:
        return kept
    parts = zip(kept.boxes.split(_KEPT_AT_ONCE), kept.labels.split(_KEPT_AT_ONCE))
    return kept._replace(boxes=torch.cat([voted_boxes(score, *part, candidates) for part in parts]))


def voted_boxes(
    score: DetectedScore,
    boxes: Tensor,
    labels: Tensor,
    candidates: Detections,
    iou_3d: Callable[[Tensor, Tensor], Tensor] = pairwise_iou_bev,
) -> Tensor:
    """The same for (K, 4) or (K, 7) boxes and their (K,) labels, in one go."""
    others, is_3d = candidates.boxes, boxes.shape[1] == 7
    ious = iou_3d(boxes, others) if is_3d else paired_iou_2d(boxes[:, None], others)
    offsets = [others[:, column] - boxes[:, column, None] for column in range(boxes.shape[1])]
    if is_3d:  # a box that faces the other way is the same box
        offsets[6] = offsets[6] - math.pi * (offsets[6] / math.pi).round()
    ious = ious * (labels[:, None] == candidates.labels)
    return boxes + score.vote(ious, candidates.scores, offsets)
