"""The box losses and IoUs of a 2D head's positive samples.

Detectron2's own versions of these losses check and index by values, which makes the host wait.
"""

from __future__ import annotations

import math

import torch
from detectron2.modeling.box_regression import Box2BoxTransform
from fvcore.nn import smooth_l1_loss
from torch import Tensor

from dw2d3d.errors import UserError
from dw2d3d.ops import paired_iou_2d
from dw2d3d.ops.iou import shared_area_2d

_IOU_LOSSES = ("giou", "diou", "ciou")
_TINY = 1e-7


def regress(
    transform: Box2BoxTransform,
    deltas: Tensor,
    sources: Tensor,
    targets: Tensor,
    loss_type: str,
    smooth_l1_beta: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """(N, 4) deltas, their anchors or proposals, and ground truth → (N,) losses and (N,) IoUs."""
    decoded = transform.apply_deltas(deltas, sources) if len(deltas) else deltas
    if loss_type == "smooth_l1":
        losses = smooth_l1_loss(deltas, _encode(transform, sources, targets), smooth_l1_beta).sum(1)
    elif loss_type in _IOU_LOSSES:
        losses = _iou_loss(decoded, targets, loss_type)
    else:
        known = ", ".join(["smooth_l1", *_IOU_LOSSES])
        raise UserError(f"BBOX_REG_LOSS_TYPE must be one of {known}, not {loss_type!r}")
    return losses, paired_iou_2d(decoded.detach(), targets)


def _encode(transform: Box2BoxTransform, sources: Tensor, targets: Tensor) -> Tensor:
    if type(transform) is not Box2BoxTransform:
        return transform.get_deltas(sources, targets)
    shift = (_centres(targets) - _centres(sources)) / _sides(sources)
    deltas = torch.cat([shift, (_sides(targets) / _sides(sources)).log()], 1)
    return torch.stack([deltas[:, i] * transform.weights[i] for i in range(4)], 1)


def _iou_loss(boxes: Tensor, targets: Tensor, kind: str) -> Tensor:
    """The GIoU (Rezatofighi et al., CVPR 2019), DIoU or CIoU (Zheng et al., AAAI 2020) loss."""
    (width, height), (gt_width, gt_height) = _sides(boxes).T, _sides(targets).T
    shared = shared_area_2d(boxes, targets)
    union = width * height + gt_width * gt_height - shared
    miss = 1 - shared / (union + _TINY)
    hull = boxes[:, 2:].maximum(targets[:, 2:]) - boxes[:, :2].minimum(targets[:, :2])
    if kind == "giou":
        hull_area = hull[:, 0] * hull[:, 1]
        return miss + (hull_area - union) / (hull_area + _TINY)
    offset = (_centres(boxes) - _centres(targets)).square().sum(1) / (hull.square().sum(1) + _TINY)
    if kind == "diou":
        return miss + offset
    skew = (2 / math.pi * ((gt_width / gt_height).atan() - (width / height).atan())).square()
    return miss + offset + (skew / (miss + skew + _TINY)).detach() * skew


def _sides(boxes: Tensor) -> Tensor:
    return boxes[:, 2:] - boxes[:, :2]


def _centres(boxes: Tensor) -> Tensor:
    return boxes[:, :2] + 0.5 * _sides(boxes)
