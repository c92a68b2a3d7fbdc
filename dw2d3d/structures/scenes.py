"""Padded batches of 3D frames."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from dw2d3d.structures.cameras import Cameras


class Boxes2D(NamedTuple):
    """K ≥ 3 detections in each of B images."""

    corners: Tensor  # (B, K, 4) x1, y1, x2, y2
    scores: Tensor  # (B, K, C) a box's score in its class's column; all 0 on padding


class Scenes(NamedTuple):
    """A batch of B point clouds and their ground truth, padded to fixed shapes."""

    points: Tensor  # (B, P, 4) x, y, z and intensity; (B, P, 3) from a depth camera
    point_mask: Tensor  # (B, P) False on padding
    boxes: Tensor  # (B, M, 7)
    labels: Tensor  # (B, M) classes; −1 on padding
    cameras: Cameras | None = None
    frames: Tensor | None = None  # (B,) numbers in the training set
    boxes_2d: Boxes2D | None = None  # which ImVoteNet adds
