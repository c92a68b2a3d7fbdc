from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from dw2d3d.structures.cameras import Cameras


class Scenes(NamedTuple):
    """A batch of B point clouds and their objects, padded to fixed shapes."""

    points: Tensor  # (B, P, 4) x, y, z, reflectance
    point_mask: Tensor  # (B, P) False on padding
    boxes: Tensor  # (B, M, 7)
    labels: Tensor  # (B, M) classes; −1 on padding
    cameras: Cameras | None = None
