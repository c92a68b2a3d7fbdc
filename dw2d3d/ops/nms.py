"""Non-maximum suppression of rotated boxes."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from dw2d3d.ops.iou import near_pairs, paired_iou_bev

_BOXES_AT_ONCE = 256


@torch.no_grad()
def rotated_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    classes: Tensor | None = None,
    iou: Callable[[Tensor, Tensor], Tensor] = paired_iou_bev,
) -> Tensor:
    """Greedy NMS.

    Args:
        boxes: (N, 7).
        scores: (N,). Of equal scores the earlier wins.
        iou_threshold: a box goes if its IoU with a better, kept box is above this.
        classes: (N,). If given, boxes suppress only their own class.
        iou: `paired_iou_bev` or `paired_iou_3d`.

    Returns:
        (K,) indices of the kept boxes, best first.
    """

    def clashes(first: Tensor, second: Tensor) -> Tensor:
        """(2, K) places in two lists of ranks where the first box would suppress the second."""
        found = []
        for rows, columns in near_pairs(ranked[first], ranked[second]):
            better, worse = first[rows], second[columns]
            rivals = (better < worse) & (kind[better] == kind[worse])
            pairs = torch.stack([rows, columns])[:, rivals]
            ious = iou(ranked[first[pairs[0]]], ranked[second[pairs[1]]])
            found.append(pairs[:, ious > iou_threshold])
        return torch.cat(found, 1)

    order = scores.argsort(descending=True, stable=True)
    ranked, kind = boxes[order], torch.zeros_like(order) if classes is None else classes[order]
    waiting = torch.arange(len(order), device=order.device)
    kept = [waiting[:0]]
    # The best few boxes suppress most of the rest, which are then never compared with each other.
    while len(waiting):
        best, waiting = waiting[:_BOXES_AT_ONCE], waiting[_BOXES_AT_ONCE:]
        kept.append(best[_survivors(len(best), *clashes(best, best))])
        if len(waiting):
            waiting = waiting[_all_but(len(waiting), clashes(kept[-1], waiting)[1])]
    return order[torch.cat(kept)]


def _survivors(count: int, better: Tensor, worse: Tensor) -> Tensor:
    """(count,) bool: the boxes that greedy NMS keeps, given the (K,) pairs that clash."""
    # That is the one fixed point of "keep what no kept box suppresses". Each round settles
    # another link in every chain of clashes, so a few rounds replace a loop over the boxes.
    keep = _all_but(count, worse)
    while not keep.equal(settled := _all_but(count, worse[keep[better]])):
        keep = settled
    return keep


def _all_but(count: int, indices: Tensor) -> Tensor:
    return indices.new_ones(count, dtype=torch.bool).index_fill_(0, indices, False)
