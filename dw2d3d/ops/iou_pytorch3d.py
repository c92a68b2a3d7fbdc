"""Paired 3D IoU through `pytorch3d.ops.box3d_overlap`."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from dw2d3d.ops.boxes import box_corners, is_proper

# box3d_overlap raises on a triangle of area under 1e-4, and on a face that is 1e-4 from flat.
# Rounding the corners alone brings the first about on thin boxes, and the second on long ones.
_SMALLEST_FACE = 2.5e-4
_SHORTEST_SIDE, _LONGEST_SIDE = 1e-3, 200.0
_LONGEST_TARGET_SIDE = 20.0


def import_box3d_overlap() -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    try:
        from pytorch3d.ops import box3d_overlap
    except ImportError as error:
        raise ImportError(
            f"the 'pytorch3d' IoU backend needs PyTorch3D ({error}). Build it from source:\n"
            "  pip install --no-build-isolation git+https://github.com/facebookresearch/pytorch3d\n"
            "or use the 'exact' backend, which needs nothing more."
        ) from error
    return box3d_overlap


@torch.no_grad()
def pytorch3d_iou(boxes: Tensor, targets: Tensor) -> Tensor:
    """(..., 7) twice → (...,), with 0 for the pairs that PyTorch3D would refuse."""
    box3d_overlap = import_box3d_overlap()
    pairs = torch.stack([boxes, targets]).reshape(2, -1, 7)
    identities = pairs[1].clone()
    # IoU is the same after moving a pair to the origin and shrinking it.
    pairs[..., :3] -= identities[:, :3]
    pairs[..., :6] /= (identities[:, 3:6].amax(1, keepdim=True) / _LONGEST_TARGET_SIDE).clamp(min=1)
    short, middle, long = pairs[..., 3:6].sort(-1).values.unbind(-1)
    accepted = is_proper(pairs) & (short * middle > _SMALLEST_FACE)
    accepted &= (short > _SHORTEST_SIDE) & (long < _LONGEST_SIDE)
    within_reach = pairs[0, :, :3].norm(dim=1) < pairs[..., 3:6].norm(dim=2).mean(0)
    rows = (accepted.all(0) & within_reach).nonzero().squeeze(1)

    ious = pairs.new_zeros(pairs.shape[1], dtype=torch.float32)
    if len(rows):
        corners = box_corners(pairs).float()
        _, target, counts = identities[rows].unique(dim=0, return_inverse=True, return_counts=True)
        # box3d_overlap compares all with all, so each call gets a single target.
        with torch.autocast(pairs.device.type, enabled=False):
            for group in rows[target.argsort()].split(counts.tolist()):
                ious[group] = box3d_overlap(corners[0, group], corners[1, group[:1]])[1][:, 0]
    return ious.nan_to_num(0, 0, 0).clamp(0, 1).to(pairs.dtype).reshape(boxes.shape[:-1])
