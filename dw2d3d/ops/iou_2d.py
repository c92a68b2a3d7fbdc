"""IoU of axis-aligned image boxes."""

import torch
from torch import Tensor


def paired_iou_2d(a: Tensor, b: Tensor) -> Tensor:
    """(..., 4) and (..., 4) as left, top, right, bottom, which broadcast → (...,).

    The result is float32, or float64 for float64 boxes; it is 0 for an empty or non-finite box.
    """
    a, b = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (a, b))
    shared = shared_area_2d(a, b)
    union = _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - shared
    proper = union > 0
    return torch.where(proper, shared, 0.0) / torch.where(proper, union, 1.0)


def shared_area_2d(a: Tensor, b: Tensor) -> Tensor:
    """(..., 4) and (..., 4), which broadcast → (...,)."""
    return _area(torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:]))


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height
