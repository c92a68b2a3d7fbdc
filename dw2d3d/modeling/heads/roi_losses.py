"""How the second stage codes a box against its RoI, and its losses."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from dw2d3d.core import Positives, Term, Weighting
from dw2d3d.core.weight import masked_mean
from dw2d3d.modeling.heads.anchors import decode, encode
from dw2d3d.modeling.heads.roi_proposals import POSITIVE_IOU, Rois, Targets
from dw2d3d.ops import box_corners, from_box_frame, paired_iou_3d, to_box_frame, wrap_angle


def encode_in_roi(boxes: Tensor, rois: Tensor) -> Tensor:
    """(R, 7) twice → (R, 7) residuals in each RoI's frame. A box never turns more than π/2."""
    yaw = wrap_angle(boxes[:, 6:] - rois[:, 6:], -math.pi / 2, math.pi)
    local = torch.cat([to_box_frame(boxes[:, :3], rois), boxes[:, 3:6], yaw], 1)
    return encode(local, _at_origin(rois))


def decode_in_roi(residuals: Tensor, rois: Tensor) -> Tensor:
    """The inverse of `encode_in_roi`."""
    local = decode(residuals, _at_origin(rois))
    yaw = wrap_angle(local[:, 6:] + rois[:, 6:])
    return torch.cat([from_box_frame(local[:, :3], rois), local[:, 3:6], yaw], 1)


def roi_losses(
    logits: Tensor,
    residuals: Tensor,
    rois: Rois,
    targets: Targets,
    weighting: Weighting,
    iou_backend: str,
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Losses and statistics of all B · R RoIs' score logits and 7 residuals."""
    quality = (2 * targets.ious.flatten() - 0.5).clamp(0, 1)
    scores = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")

    valid = targets.ious.flatten() >= POSITIVE_IOU
    regions, probs = rois.boxes.flatten(0, 1), rois.probs.flatten(0, 1)
    truth = torch.where(valid[:, None], targets.boxes.flatten(0, 1), regions)
    box = F.smooth_l1_loss(residuals, encode_in_roi(truth, regions), reduction="none", beta=1 / 9)
    refined = decode_in_roi(residuals, regions)
    count = valid.sum().clamp(min=1)
    terms = {
        "loss_roi_box": Term("box", box.sum(1), count),
        "loss_roi_corner": Term("box", _corner_loss(refined, truth), count),
    }
    # The others become empty boxes, on which the PyTorch3D backend spends no call.
    ious = paired_iou_3d(refined.detach() * valid[:, None], truth, iou_backend)
    positives = Positives(probs, probs.argmax(1), ious, targets.objects.flatten(), valid)
    losses, statistics = weighting(positives, terms)
    return {"loss_roi_score": masked_mean(scores, rois.valid.flatten()), **losses}, statistics


def _corner_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    """(R,) from each corner's distance to the true one, with the truth facing either way."""
    corners, true_corners = box_corners(boxes), box_corners(truth)
    turned = true_corners.unflatten(1, (2, 4)).roll(2, 2).flatten(1, 2)
    distance = (corners - torch.stack([true_corners, turned])).norm(dim=3).amin(0)
    return F.smooth_l1_loss(distance, torch.zeros_like(distance), reduction="none").mean(1)


def _at_origin(rois: Tensor) -> Tensor:
    return F.pad(rois[:, 3:6], (3, 1))
