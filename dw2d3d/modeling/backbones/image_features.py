"""Sampling an image backbone's features at the pixels that 3D points project to."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.structures import Cameras
from dw2d3d.structures.images import normalize_images

_NEAREST_DEPTH = 1e-3
_OUTSIDE = 9.0  # where −1 and 1 are the image's edges


class Normalizer(nn.Module):
    """Cameras → (B, 3, H, W) for a backbone, with zeros on the padding."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def forward(self, cameras: Cameras) -> Tensor:
        return normalize_images(cameras.images, cameras.sizes, self.mean, self.std)


def locate(points: Tensor, cameras: Cameras, *, also_behind: bool = False) -> Tensor:
    """(B or 1, P, 3) points → (B, P, 2) places, from −1 to 1 across the padded images.

    Points behind the camera are put outside, unless `also_behind`.
    """
    u, v, depth = cameras.project(points).unbind(2)
    height, width = cameras.images.shape[2:]
    places = torch.stack([u / depth / width, v / depth / height], 2) * 2 - 1
    seen = (depth.abs() if also_behind else depth) > _NEAREST_DEPTH
    return torch.where(seen[..., None], places, _OUTSIDE)


def sample(features: Tensor, places: Tensor, mode: str, align_corners: bool = False) -> Tensor:
    """(B, C, H, W) features at (B, P, 2) places → (B, C, P), with zeros outside."""
    return F.grid_sample(features, places[:, None], mode, align_corners=align_corners)[:, :, 0]
