"""The batches of the indoor detectors, which loading and testing prepare in the same way."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from dw2d3d.errors import UserError
from dw2d3d.ops.point_sampling import Pyramid, PyramidShape
from dw2d3d.structures.cameras import Cameras

if TYPE_CHECKING:
    from detectron2.config import CfgNode


class Rooms(NamedTuple):
    """B clouds of P points each, and their objects."""

    points: Tensor  # (B, P, 3)
    pyramid: Pyramid
    boxes: Tensor  # (B, M, 7)
    labels: Tensor  # (B, M) classes; −1 on padding
    cameras: Cameras | None = None
    frames: Tensor | None = None  # (B,) numbers in the training set


def sample_points(cloud: Tensor, count: int, seed: int) -> Tensor:
    """(N, 3) → (count, 3) in random order. Too few points are repeated; none give the origin."""
    if not len(cloud):
        return cloud.new_zeros(count, 3)
    order = torch.randperm(len(cloud), generator=torch.Generator().manual_seed(seed))
    return cloud.index_select(0, order.repeat(-(-count // len(cloud)))[:count])


def pyramid_shape(pointnet: CfgNode) -> PyramidShape:
    """From MODEL.POINTNET."""
    levels = [pointnet[key] for key in ("CENTRES", "RADII", "NEIGHBOURS", "WIDTHS")]
    if len(set(map(len, levels))) > 1 or len(pointnet.UP_WIDTHS) >= len(pointnet.WIDTHS):
        raise UserError(
            "MODEL.POINTNET.CENTRES, RADII, NEIGHBOURS and WIDTHS need one entry for every level, "
            "and UP_WIDTHS fewer"
        )
    counts = [pointnet.POINTS, *pointnet.CENTRES]
    if counts != sorted(counts, reverse=True) or counts[-1] < 3:
        raise UserError("MODEL.POINTNET.POINTS and CENTRES must not grow, nor end below 3")
    return PyramidShape._make([*levels[:3], len(pointnet.UP_WIDTHS)])
