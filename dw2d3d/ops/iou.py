"""IoU of rotated boxes, in 3D and in the bird's-eye view (BEV), and of image boxes.

Results are float32, or float64 for float64 boxes. A box that is not finite, or has a size that
is not positive, has IoU 0 with everything.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dw2d3d.ops.boxes import is_proper
from dw2d3d.ops.iou_pytorch3d import import_box3d_overlap, pytorch3d_iou
from dw2d3d.ops.overlap import Columns, iou_3d, iou_bev

_PAIRS_AT_ONCE = 2**20
_PAIRS_IN_CACHE = 2**13  # for each CPU thread


def paired_iou_3d(a: Tensor, b: Tensor, backend: str = "exact") -> Tensor:
    """(..., 7) and (..., 7), which broadcast → (...,).

    The `exact` backend is differentiable and has fixed shapes. `pytorch3d` makes one call for each
    distinct box of `b`, so pass the targets there.
    """
    if backend != "exact":
        check_iou_backend(backend)
        return pytorch3d_iou(*torch.broadcast_tensors(_as_float(a), _as_float(b)))
    return _paired(a, b, iou_3d)


def paired_iou_bev(a: Tensor, b: Tensor) -> Tensor:
    """(..., 7) and (..., 7), which broadcast → (...,) IoU of the footprints."""
    return _paired(a, b, iou_bev)


def pairwise_iou_3d(a: Tensor, b: Tensor, backend: str = "exact") -> Tensor:
    """(N, 7) and (M, 7) → (N, M)."""
    check_iou_backend(backend)
    return _pairwise(a, b, lambda first, second: paired_iou_3d(first, second, backend))


def pairwise_iou_bev(a: Tensor, b: Tensor) -> Tensor:
    """(N, 7) and (M, 7) → (N, M) IoU of the footprints."""
    return _pairwise(a, b, paired_iou_bev)


def check_iou_backend(backend: str) -> None:
    """Raise ValueError for an unknown backend, and ImportError for one that is not installed."""
    if backend == "pytorch3d":
        import_box3d_overlap()
    elif backend != "exact":
        raise ValueError(f"the IoU backend must be 'exact' or 'pytorch3d', not {backend!r}")


def near_pairs(a: Tensor, b: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Rows of (N, 7) `a` and (M, 7) `b` whose enclosing circles meet, in chunks of bounded size."""
    a, b = _as_float(a).detach(), _as_float(b).detach()
    radius_a, radius_b = a[:, 3].hypot(a[:, 4]) / 2, b[:, 3].hypot(b[:, 4]) / 2
    x, y = b[:, :2].T.contiguous()
    step = max(_PAIRS_AT_ONCE // max(len(b), 1), 1)
    for start in range(0, max(len(a), 1), step):
        chunk = slice(start, start + step)
        squared = (a[chunk, :1] - x).square_().add_((a[chunk, 1:2] - y).square_())
        near = squared <= (radius_a[chunk, None] + radius_b).square_()
        rows, columns = near.nonzero(as_tuple=True)
        yield rows + start, columns


def _paired(a: Tensor, b: Tensor, iou: Callable[[Columns, Columns], Tensor]) -> Tensor:
    (first, proper_first), (second, proper_second) = _sanitize(a), _sanitize(b)
    ious = iou(first, second)
    proper = proper_first & proper_second & ious.isfinite()  # finite sizes can still overflow
    return torch.where(proper, ious, 0.0)


def _sanitize(boxes: Tensor) -> tuple[Columns, Tensor]:
    """Replace improper boxes, to keep gradients finite. Also returns the mask of proper ones."""
    boxes = _as_float(boxes)
    proper = is_proper(boxes)
    return Columns(*torch.where(proper[..., None], boxes, 1.0).unbind(-1)), proper


def _pairwise(a: Tensor, b: Tensor, paired: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"boxes must have shape (N, 7), not {tuple(a.shape)} and {tuple(b.shape)}")
    a, b = _as_float(a), _as_float(b)
    ious = a.new_zeros(len(a), len(b), dtype=torch.promote_types(a.dtype, b.dtype))
    # On a CPU, the formula takes several times as long once its steps leave the cache.
    size = _PAIRS_IN_CACHE * torch.get_num_threads() if a.is_cpu else _PAIRS_AT_ONCE
    for rows, columns in near_pairs(a, b):
        parts = zip(rows.split(size), columns.split(size))
        ious[rows, columns] = torch.cat([paired(a[i], b[j]) for i, j in parts])
    return ious


def _as_float(boxes: Tensor) -> Tensor:
    if boxes.shape[-1:] != (7,):
        raise ValueError(f"boxes must have shape (..., 7), not {tuple(boxes.shape)}")
    return boxes.to(torch.promote_types(boxes.dtype, torch.float32))


def paired_iou_2d(a: Tensor, b: Tensor) -> Tensor:
    """(..., 4) and (..., 4) as left, top, right, bottom, which broadcast → (...,)."""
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
