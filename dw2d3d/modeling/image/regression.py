"""What every 2D head needs to know of its positives' boxes."""

from __future__ import annotations

import math

from detectron2.layers import ciou_loss, diou_loss
from detectron2.modeling.box_regression import Box2BoxTransform
from fvcore.nn import giou_loss, smooth_l1_loss
from torch import Tensor

from dw2d3d.errors import UserError
from dw2d3d.ops import paired_iou_2d

_IOU_LOSSES = {"giou": giou_loss, "diou": diou_loss, "ciou": ciou_loss}


def regress(
    transform: Box2BoxTransform,
    deltas: Tensor,
    sources: Tensor,
    targets: Tensor,
    loss_type: str,
    smooth_l1_beta: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """(N, 4) deltas, their anchors or proposals, and true boxes → (N,) losses and (N,) IoUs."""
    decoded = transform.apply_deltas(deltas, sources) if len(deltas) else deltas
    if loss_type == "smooth_l1":
        wanted = transform.get_deltas(sources, targets)
        losses = smooth_l1_loss(deltas, wanted, smooth_l1_beta).sum(1)
    elif loss_type in _IOU_LOSSES:
        # These assert on NaN. A NaN loss lets the trainer say which term has diverged.
        finite = decoded.isfinite().all(1)
        losses = _IOU_LOSSES[loss_type](decoded.where(finite[:, None], targets), targets)
        losses = losses.where(finite, math.nan)
    else:
        known = ", ".join(["smooth_l1", *_IOU_LOSSES])
        raise UserError(f"BBOX_REG_LOSS_TYPE must be one of {known}, not {loss_type!r}")
    return losses, paired_iou_2d(decoded.detach(), targets)
