"""Non-maximum suppression of rotated boxes."""

from __future__ import annotations

import torch
from torch import Tensor

from dw2d3d.ops.iou import near_pairs, paired_iou_bev


@torch.no_grad()
def rotated_nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, classes: Tensor | None = None
) -> Tensor:
    """Greedy NMS on BEV IoU.

    Args:
        boxes: (N, 7).
        scores: (N,). Of equal scores the earlier wins.
        iou_threshold: a box goes if its IoU with a better, kept box is above this.
        classes: (N,). If given, boxes suppress only their own class.

    Returns:
        (K,) indices of the kept boxes, best first.
    """
    order = scores.argsort(descending=True, stable=True)
    boxes = boxes[order]
    clashes = []
    for better, worse in near_pairs(boxes, boxes):
        rivals = better < worse
        if classes is not None:
            rivals &= classes[order[better]] == classes[order[worse]]
        pairs = torch.stack([better, worse])[:, rivals]
        clashes.append(pairs[:, paired_iou_bev(boxes[pairs[0]], boxes[pairs[1]]) > iou_threshold])
    better, worse = torch.cat(clashes, 1)

    # Greedy NMS is the one fixed point of "keep what no kept box suppresses". Each round settles
    # another link in every chain of clashes, so a few rounds replace a loop over the boxes.
    keep = torch.ones_like(order, dtype=torch.bool)
    while True:
        survivors = torch.ones_like(keep).index_fill_(0, worse[keep[better]], False)
        if survivors.equal(keep):
            return order[keep]
        keep = survivors
