"""The first stage's boxes as regions of interest (RoIs), and which of them to train on."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.ops import paired_iou_3d, rotated_nms
from dw2d3d.ops.boxes import is_proper
from dw2d3d.ops.fixed_shapes import decisive, draw_like
from dw2d3d.ops.nms_2d import ranked_nms
from dw2d3d.ops.point_sampling import group

_NMS_TRAIN, _NMS_TEST = 0.8, 0.7
POSITIVE_IOU, _HARD_IOU = 0.55, 0.1
_POSITIVE_SHARE, _HARD_PERCENT = 0.55, 80


class Rois(NamedTuple):
    """R regions of interest in each of B frames."""

    boxes: Tensor  # (B, R, 7), proper on padding too
    probs: Tensor  # (B, R, C) the first stage's; the largest gives the RoI its class
    valid: Tensor  # (B, R) False on padding

    def take(self, index: Tensor) -> Rois:
        """The RoIs at the (B, K) index, where −1 gives padding."""
        valid, index = index >= 0, index.clamp(min=0)
        boxes = torch.where(valid[..., None], group(self.boxes, index), 1.0)
        return Rois(boxes, group(self.probs, index), valid)


class Targets(NamedTuple):
    """For each RoI, the ground truth of its class that it overlaps most."""

    boxes: Tensor  # (B, R, 7), which mean nothing where the IoU is 0
    ious: Tensor  # (B, R), 0 on padding
    objects: Tensor  # (B, R) the number of that box in the batch


def propose(boxes: Tensor, probs: Tensor, count: int, *, training: bool) -> Rois:
    """The best `count` of (B, N, 7) boxes, best first, that NMS over all classes leaves.

    Training ignores yaw, for speed.
    """
    candidates = Rois(boxes, probs, is_proper(boxes))
    if training:
        centres, reach = boxes[..., :2], boxes[..., 3:5] / 2
        rectangles = decisive(torch.cat([centres - reach, centres + reach], 2))
        return candidates.take(ranked_nms(rectangles, candidates.valid, _NMS_TRAIN, count))
    kept = torch.full((len(boxes), count), -1, device=boxes.device)
    for own, frame, scores, proper in zip(kept, boxes, probs.amax(2), candidates.valid):
        rows = proper.nonzero()[:, 0]
        rows = rows[rotated_nms(frame[rows], scores[rows], _NMS_TEST)[:count]]
        own[: len(rows)] = rows
    return candidates.take(kept)


def sample(rois: Rois, boxes: Tensor, labels: Tensor, count: int) -> tuple[Rois, Targets]:
    """Draw `count` RoIs of each frame, or fewer if none is negative.

    Args:
        boxes: (B, M, 7) ground truth, whose (B, M) `labels` are −1 on padding.
    """
    # A last, empty box gives a frame with no object something to match.
    boxes, labels = F.pad(boxes, (0, 0, 0, 1)), F.pad(labels, (0, 1), value=-1)
    same_class = rois.probs.argmax(2)[..., None] == labels[:, None]
    best, matches = (paired_iou_3d(rois.boxes[:, :, None], boxes[:, None]) * same_class).max(2)
    best = decisive(best)
    chosen = _draw(best, rois.valid, count)
    match = matches.gather(1, chosen.clamp(min=0))
    frame = torch.arange(len(labels), device=labels.device)[:, None]
    ious = best.gather(1, chosen.clamp(min=0)) * (chosen >= 0)
    return rois.take(chosen), Targets(group(boxes, match), ious, match + frame * labels.shape[1])


def _draw(ious: Tensor, valid: Tensor, count: int) -> Tensor:
    """(B, count) of (B, R) RoIs: positives, and then negatives, which repeat as need be, or −1."""
    order = draw_like(ious).argsort(dim=1, stable=True)
    ious, valid = ious.gather(1, order), valid.gather(1, order)
    positive, easy = valid & (ious >= POSITIVE_IOU), valid & (ious < _HARD_IOU)
    hard = valid & ~positive & ~easy
    positive = positive & (positive.cumsum(1) <= int(count * _POSITIVE_SHARE))
    positives = positive.sum(1, keepdim=True)
    hard = hard & (hard.cumsum(1) <= ((count - positives) * _HARD_PERCENT + 99) // 100)
    negatives = (hard | easy).sum(1, keepdim=True)
    listed = (3 * positive + 2 * hard + easy).argsort(dim=1, descending=True, stable=True)
    slot = torch.arange(count, device=ious.device)
    place = slot.where(slot < positives, positives + (slot - positives) % negatives.clamp(min=1))
    chosen = order.gather(1, listed.gather(1, place.clamp(max=ious.shape[1] - 1)))
    return chosen.where((slot < positives) | (negatives > 0), -1)
