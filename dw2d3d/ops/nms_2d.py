"""Non-maximum suppression of axis-aligned boxes, in fixed shapes. Its twin is torchvision's."""

from __future__ import annotations

import torch
from torch import Tensor
from torchvision.ops import nms

from dw2d3d.ops.custom import operator


def ranked_nms(boxes: Tensor, valid: Tensor, iou_threshold: float, count: int) -> Tensor:
    """Greedy NMS within each of G groups.

    Args:
        boxes: (G, N, 4) left, top, right and bottom, best first.
        valid: (G, N) the boxes that take part.

    Returns:
        (G, count) ranks of the first boxes that are kept, padded with −1.
    """
    return _ranked_nms(boxes.detach().float(), valid, float(iou_threshold), count)


@operator(
    "(Tensor boxes, Tensor valid, float iou_threshold, int count) -> Tensor",
    lambda boxes, valid, _, count: boxes.new_empty(boxes.shape[0], count, dtype=torch.int64),
    "triton_nms",
)
def _ranked_nms(boxes: Tensor, valid: Tensor, iou_threshold: float, count: int) -> Tensor:
    kept = boxes.new_full((len(boxes), count), -1, dtype=torch.int64)
    for own, group, mask in zip(kept, boxes, valid):
        ranks = mask.nonzero()[:, 0]
        ranks = ranks[nms(group[ranks], -ranks.float(), iou_threshold)[:count]]
        own[: len(ranks)] = ranks
    return kept
