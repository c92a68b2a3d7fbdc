"""IoU of axis-aligned image boxes."""

import torch
from torch import Tensor


def paired_iou_2d(a: Tensor, b: Tensor) -> Tensor:
    """(..., 4) and (..., 4) as left, top, right, bottom, which broadcast → (...,)."""
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    return torch.where(shared > 0, shared / union, 0.0)
