"""The first stage's boxes as regions of interest (RoIs), and which of them to train on."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import nms

from dw2d3d.ops import pairwise_iou_3d, rotated_nms

_NMS_TRAIN, _NMS_TEST = 0.8, 0.7
POSITIVE_IOU, _HARD_IOU = 0.55, 0.1
_POSITIVE_SHARE, _HARD_SHARE = 0.55, 0.8


class Rois(NamedTuple):
    boxes: Tensor  # (R, 7)
    probs: Tensor  # (R, C) the first stage's; the largest gives the RoI its class


class Targets(NamedTuple):
    """For each of R RoIs, the true box of its class that it overlaps most."""

    boxes: Tensor  # (R, 7), which mean nothing where the IoU is 0
    ious: Tensor  # (R,)


def propose(candidates: Rois, count: int, *, training: bool) -> Rois:
    """The best `count` that NMS over all classes leaves. Training ignores headings, for speed."""
    boxes, probs = candidates
    if training:
        rectangles = [boxes[:, :2] - boxes[:, 3:5] / 2, boxes[:, :2] + boxes[:, 3:5] / 2]
        keep = nms(torch.cat(rectangles, 1), probs.amax(1), _NMS_TRAIN)
    else:
        keep = rotated_nms(boxes, probs.amax(1), _NMS_TEST)
    return Rois(boxes[keep[:count]], probs[keep[:count]])


def sample(rois: Rois, boxes: Tensor, labels: Tensor, count: int) -> tuple[Rois, Targets]:
    """Draw `count` RoIs of a frame with (M, 7) boxes and (M,) labels; fewer if none is negative."""
    ious = pairwise_iou_3d(rois.boxes, boxes) * (rois.probs.argmax(1)[:, None] == labels)
    # A last, empty box gives a frame with no object something to match.
    best, matches = torch.nn.functional.pad(ious, (0, 1)).max(1)
    matched = torch.nn.functional.pad(boxes, (0, 0, 0, 1))[matches]
    order = torch.randperm(len(best), device=best.device)
    drawn = best[order]
    positive = order[drawn >= POSITIVE_IOU][: int(count * _POSITIVE_SHARE)]
    wanted = count - len(positive)
    hard = order[(drawn >= _HARD_IOU) & (drawn < POSITIVE_IOU)][: math.ceil(wanted * _HARD_SHARE)]
    negative = torch.cat([hard, order[drawn < _HARD_IOU]])
    chosen = torch.cat([positive, negative.repeat(wanted // max(len(negative), 1) + 1)[:wanted]])
    return Rois(rois.boxes[chosen], rois.probs[chosen]), Targets(matched[chosen], best[chosen])
