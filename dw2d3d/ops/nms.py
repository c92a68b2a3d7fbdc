"""Non-maximum suppression of rotated boxes."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor

from dw2d3d.ops.boxes import is_proper
from dw2d3d.ops.iou import near_pairs, paired_iou_3d, paired_iou_bev

_BOXES_AT_ONCE = 256
_HAS_NUMBA = find_spec("numba") is not None  # `ops` must work with PyTorch alone

Iou = Callable[[Tensor, Tensor], Tensor]


def rotated_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    classes: Tensor | None = None,
    iou: Iou = paired_iou_bev,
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
    if scores.ndim != 1 or boxes.shape != (len(scores), 7):
        raise ValueError(
            "boxes and scores must have shapes (N, 7) and (N,), "
            f"not {tuple(boxes.shape)} and {tuple(scores.shape)}"
        )
    order = scores.argsort(descending=True, stable=True)
    ranked = boxes.detach()[order]
    kind = torch.zeros_like(order) if classes is None else classes[order]
    compiled = _HAS_NUMBA and iou in (paired_iou_bev, paired_iou_3d)
    return order[(_one_by_one if compiled else _in_blocks)(ranked, kind, iou_threshold, iou)]


def _one_by_one(ranked: Tensor, kind: Tensor, iou_threshold: float, iou: Iou) -> Tensor:
    """(K,) the ranks that are kept, by a loop in Numba, which beats a GPU's many small launches."""
    from dw2d3d.ops.kernels.numba_nms import greedy  # Numba is slow to import

    boxes = ranked.cpu()
    arrays = (x.contiguous().numpy() for x in (boxes.double(), is_proper(boxes), kind.cpu().long()))
    kept = greedy(*arrays, float(iou_threshold), iou is paired_iou_3d)
    return torch.from_numpy(kept).to(ranked.device)


def _in_blocks(ranked: Tensor, kind: Tensor, iou_threshold: float, iou: Iou) -> Tensor:
    """(K,) the ranks that are kept, by tensor operations on any device."""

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

    waiting = torch.arange(len(ranked), device=ranked.device)
    kept = [waiting[:0]]
    # The best few boxes suppress most of the rest, which are then never compared with each other.
    while len(waiting):
        best, waiting = waiting[:_BOXES_AT_ONCE], waiting[_BOXES_AT_ONCE:]
        kept.append(best[_survivors(len(best), *clashes(best, best))])
        if len(waiting):
            waiting = waiting[_all_but(len(waiting), clashes(kept[-1], waiting)[1])]
    return torch.cat(kept)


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
