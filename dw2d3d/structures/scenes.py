"""Padded batches of 3D frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dw2d3d.structures.images import PAD_MULTIPLE, pad_images


class Cameras(NamedTuple):
    """One image of each of B scenes, and where the scene's points fall on it."""

    images: Tensor  # (B, 3, H, W) uint8, padded on the right and below
    sizes: Tensor  # (B, 2) height and width without the padding
    projections: Tensor  # (B, 3, 4)

    @classmethod
    def stack(cls, frames: Sequence[Mapping[str, Any]], least: Sequence[int] = (0, 0)) -> Cameras:
        """Stack each (3, H, W) "image", padded to at least `least`, and (3, 4) "projection"."""
        images = [frame["image"] for frame in frames]
        padded, sizes = pad_images(images, PAD_MULTIPLE, least, torch.channels_last)
        return cls(padded, sizes, torch.stack([frame["projection"] for frame in frames]).float())

    def project(self, points: Tensor) -> Tensor:
        """(B or 1, P, 3) points → (B, P, 3) homogeneous pixels: u · depth, v · depth, depth."""
        x, y, z, shift = self.projections[:, None].unbind(3)
        return x * points[..., :1] + y * points[..., 1:2] + z * points[..., 2:] + shift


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
